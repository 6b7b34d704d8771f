"""The arenas of ExecuTorch programs before and after memplan, as a Markdown table.

    python -m benchmarks.executorch_arenas FOLDER [MODEL...]

Needs ExecuTorch and `transformers`. Programs are exported into FOLDER, with random weights, unless
they are there already. Each result is run against its original in the real runtime.
"""

import sys
import time
from pathlib import Path

import torch

import memplan
from tests.pytorch import networks


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def published(family, head="Model", **sizes):
    import transformers

    config = getattr(transformers, f"{family}Config")(use_cache=False, **sizes)
    return FirstOutput(getattr(transformers, family + head)(config))


def transformer(layers, width, heads, inner):
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": inner,
    }


def image():
    return (torch.randn(1, 3, 224, 224),)


def tokens(count):
    return (torch.randint(1000, (1, count)),)


MODELS = {
    "ViT": lambda: (published("ViT", **transformer(6, 192, 3, 768)), image()),
    "BERT": lambda: (
        published("Bert", vocab_size=1000, **transformer(4, 384, 6, 1536)),
        tokens(256),
    ),
    "MobileNetV2": lambda: (networks.MobileNetV2(), image()),
    "Llama": lambda: (
        published("Llama", "ForCausalLM", vocab_size=1000, **transformer(4, 256, 4, 704)),
        tokens(256),
    ),
    "KV-cache": lambda: (networks.Llama(4, 256, 4, cached=256), (*tokens(1), torch.arange(1))),
    "Quantized": lambda: (networks.ViT(2, 192, 3, 224), image()),
    "Control-flow": lambda: (networks.Branching(128), (torch.randn(256, 128),)),
}
# The portable kernels of the published runtime lack quantized operators, and XNNPACK's partitioner
# fails on a loop.
ONLY = {"Quantized": [True], "Control-flow": [False]}


def export(name, xnnpack, path):
    torch.manual_seed(0)
    make = networks.quantized if name == "Quantized" else networks.exported
    edge = networks.to_edge(make(*MODELS[name]()), xnnpack)
    path.write_bytes(networks.to_pte(edge))


def row(name, xnnpack, path):
    began = time.process_time()
    analysis = memplan.analyze(memplan.load(path))
    seconds = time.process_time() - began
    assert analysis.optimal
    before = analysis.arena.as_is.needed_bytes
    cells = [name.replace("-", " "), "XNNPACK" if xnnpack else "portable", f"{before:,}"]
    for skip in ("alias", "reorder"), ("reorder",), ():
        found = memplan.shrink(path, skip=skip)
        assert found.verified and found.analysis.optimal, found.checks
        saving = 1 - found.after_bytes / before
        cells.append(f"{found.after_bytes:,}" + (f" (-{saving:.1%})" if saving else ""))
    return f"| {' | '.join(cells)} | {seconds:.2f} |"


def main(folder, *names):
    print("| Model | Kernels | ExecuTorch | `plan` | and `alias` | and `reorder` | Seconds |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in names or MODELS:
        for xnnpack in ONLY.get(name, [False, True]):
            path = Path(folder, f"{name}{'-xnnpack' * xnnpack}.pte")
            if not path.exists():
                export(name, xnnpack, path)
            print(row(name, xnnpack, path), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
