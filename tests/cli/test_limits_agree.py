"""One budget rule: every format, target and kind of limit gets one answer from every command."""

import pytest

from tests.formats.tflite import models

SPEC = """
    symbols: {batch: 1}
    pools: [{name: fast}, {name: slow}]
    tensors:
      - {name: a, dims: [batch, 64], exec_order: [0, 1]}
      - {name: b, dims: [batch, 32], exec_order: [1, 2]}
      - {name: c, dims: [batch, 16], exec_order: [1, 2], pool: slow}
"""
TRACE = "id,lower,upper,size\na,0,2,256\nb,1,3,128\nc,2,4,64\n"
RUNTIME_SPEC = "runtime: tflm\ntensors: [{name: x, size: 256, exec_order: 0}]\n"
M4 = "--device cortex-m4"


def tflite():
    """A chain, so that no plan beats the runtime's own and every command has one figure."""
    pytest.importorskip("flatbuffers")
    return models.build(models.chain(64, 64, 64))


def onnx():
    pytest.importorskip("onnx")
    from onnx import parser

    text = (
        '<ir_version: 9, opset_import: ["" : 18]> g (float[64] x) => (float[64] y) { y = Relu(x) }'
    )
    return parser.parse_model(text).SerializeToString()


def pte():
    pytest.importorskip("flatbuffers")
    from tests.formats.programs import Method, T, kernel, pte

    return pte(Method([T(64, 0), T(128, 64)], [kernel("aten::mm.out", 0, out=1)], [0], [1], [192]))


INPUTS = {
    "trace.csv": lambda: TRACE,
    "spec.yaml": lambda: SPEC,
    "runtime.yaml": lambda: RUNTIME_SPEC,
    "model.onnx": onnx,
    "model.tflite": tflite,
    "program.pte": pte,
}
PEAK = "--budget {}", lambda report: report["peak_bytes"]
FAST = "--budget fast={}", lambda report: report["pools"][0]["peak_bytes"]
SLOW = "--budget slow={}", lambda report: report["pools"][1]["peak_bytes"]
ARENA = "--budget {}", lambda report: report["arena"]["needed_bytes"]
NAMED = "--budget default={}", ARENA[1]
HEAD = "--budget head={}", lambda report: report["arena"]["device"]["two_arenas"]["head_bytes"]
TAIL = "--budget tail={}", lambda report: report["arena"]["device"]["two_arenas"]["tail_bytes"]
FLASH = "--flash {}", lambda report: report["arena"]["device"]["flash_bytes"]

TABLE = [
    ("trace.csv", "", PEAK),
    ("spec.yaml", "", FAST),
    ("spec.yaml", "", SLOW),
    ("model.onnx", "", PEAK),
    ("runtime.yaml", "--reserve 100", ARENA),
    ("program.pte", "", ARENA),
    ("program.pte", "", NAMED),
    ("program.pte", "--reserve 100", ARENA),
    ("model.tflite", "--reserve 100", ARENA),
    ("model.tflite", "--reserve 100", NAMED),
    ("model.tflite", "--measure", ARENA),
    ("model.tflite", "--measure --reserve 100", ARENA),
    *(
        ("model.tflite", target, limit)
        for target in (M4, f"{M4} --reserve 100", "--device nrf52840")
        for limit in (ARENA, HEAD, TAIL, FLASH)
    ),
]


@pytest.mark.parametrize(
    ("name", "target", "limit"), TABLE, ids=[f"{n} {t} {limit[0]}" for n, t, limit in TABLE]
)
@pytest.mark.usefixtures("without_executorch")
def test_every_command_passes_at_the_limit_and_fails_a_byte_below(
    name, target, limit, run, report, write
):
    if "--measure" in target:
        pytest.importorskip("tflite_micro")
    file, (option, need_of) = write(INPUTS[name](), name), limit
    given = [file, *target.split()]
    need = need_of(report("analyze", *given))
    run("analyze", *given, "-o", "plain.json")
    for size, status in (need, 0), (need - 1, 1):
        limited = [*given, *option.format(size).split()]
        commands = [
            ["analyze", *limited, "-o", "limited.json"],
            ["diff", "limited.json", "limited.json"],
            ["check", *limited],
            ["compare", *limited, "--planner", "best", "--planner", "tflm"],
            ["diff", file, *limited],
            # A given layout would be written into the file, which then has another size.
            ["verify", *limited, *([] if limit is FLASH else ["--layout", "plain.json"])],
            ["simulate", *limited],
            ["export", *limited, "--to", "c-header"],
            ["shrink", *limited, *(f"--skip={step}" for step in SAVINGS)],
        ]
        if option.startswith("--budget"):
            commands.append(["diff", "plain.json", "plain.json", *option.format(size).split()])
        if file.suffix in (".tflite", ".pte"):
            commands.append(["export", *limited, "-o", f"out{file.suffix}"])
        if name == "spec.yaml":
            commands.append(["fit", *limited])
        assert {command[0]: run(*command).exit_code for command in commands[:2]} == {
            "analyze": status,
            "diff": status,
        }
        assert [command for command in commands[2:] if run(*command).exit_code != status] == []


SAVINGS = "reorder", "trim", "alias", "trail", "pointwise", "recompute", "offload"


def test_a_budget_does_not_lift_a_saved_reports_other_limits(run, write):
    run("analyze", write(tflite(), "m.tflite"), *M4.split(), "--flash", 100, "-o", "f.json")
    assert run("diff", "f.json", "f.json", "--budget", "1MiB").exit_code == 1


def test_a_chips_ram_limits_a_saved_report_whatever_the_budget(run, write):
    pytest.importorskip("flatbuffers")
    graph = models.Graph()
    graph.outputs = [graph.apply("TANH", "y", graph.input("x", (1, 8192)))]
    run("analyze", write(models.build(graph), "m.tflite"), "--device", "samd21", "-o", "f.json")
    assert run("diff", "f.json", "f.json", "--budget", "1MiB").exit_code == 1


@pytest.mark.parametrize("command", ["analyze", "check", "compare", "shrink", "verify"])
def test_a_model_that_does_not_run_fits_no_budget(command, run, report, write):
    pytest.importorskip("flatbuffers")
    graph = models.Graph()
    graph.outputs = [graph.apply("TILE", "y", graph.input("x", (1, 8)))]
    limited = write(models.build(graph), "m.tflite"), *M4.split(), "--budget", "1MiB"
    assert run(command, *limited).exit_code == 1
    assert report("analyze", *limited, status=1)["verdict"] == "does not run"
    run("analyze", *limited, "-o", "f.json")
    assert run("diff", "f.json", "f.json").exit_code == 1


@pytest.mark.parametrize("command", ["analyze", "check", "compare", "diff", "shrink"])
def test_an_unsafe_model_in_the_same_arena_fails_every_command(command, run, write):
    model = write(tflite(), "m.tflite")
    unsafe = write(models.build(models.loose(), plan=[0] * 7), "unsafe.tflite")
    given = [model, *M4.split(), "--with", unsafe, "--budget", "1MiB"]
    assert run(command, *[model][: command == "diff"], *given).exit_code == 1
    run("analyze", *given, "-o", "f.json")
    assert run("diff", "f.json", "f.json").exit_code == 1
