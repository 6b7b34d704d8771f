"""The cost of a simulation, against NumPy filling and comparing the same bytes.

python -m benchmarks.simulate [--runs N]

Both allocate an arena. NumPy is given each tensor as a ready-made array of its element size, and
fills and compares them in the simulator's order. The simulator's time includes working out that
order from the uses, and finding each tensor's bytes. Planning is left out of both.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import memplan
from memplan.core.units import format_bytes
from memplan.spec.tensors import TensorRequest
from memplan.workflows.simulate.script import CHECK, WRITE, Script

EXAMPLES = Path(__file__).parent.parent / "examples"


def chain(count: int, size: int) -> memplan.Spec:
    """Each tensor is written once and read twice."""
    tensors = [
        TensorRequest(f"t{i}", (size // 4,), orders=(i, i + 1, i + 2 + i % 3)) for i in range(count)
    ]
    return memplan.Spec(f"{count:,} tensors of {format_bytes(size)}", tensors)


def specs() -> Iterator[memplan.Spec]:
    yield memplan.load(EXAMPLES / "mlp-training.yaml", symbols={"batch": 256})
    yield memplan.load(EXAMPLES / "resnet18.yaml")
    yield memplan.load(EXAMPLES / "transformer.yaml")
    yield memplan.load(EXAMPLES / "concat.yaml", symbols={"batch": 64})
    yield from (chain(20, 16 << 20), chain(2_000, 64 << 10), chain(20_000, 256))


def numpy_seconds(analysis: memplan.Analysis) -> tuple[float, int]:
    """The time taken, and the bytes filled."""
    layout = analysis.layout
    script = Script(layout.schedule)
    actions = script.opening + script.body + (script.body + script.closing) * bool(script.opening)
    began = time.process_time()
    arena, arrays = np.zeros(layout.peak_bytes, np.uint8), {}
    allocating = time.process_time() - began
    for i in {tensor for _, _, tensor, _ in actions}:
        request, row = layout.schedule.requests[i], layout.tensors[i]
        dtype = f"u{request.element.alignment}"
        arrays[i] = np.ndarray(request.shape, dtype, arena, row.offset, row.strides)
    work, just_written = [], None
    values = layout.schedule.groups.per_tensor("value")
    for step, turn, tensor, kind in actions:
        if not turn and values[tensor] in script.piecemeal and kind == CHECK:
            continue  # a view that has yet to be written
        if kind == WRITE or (kind == CHECK and just_written != (tensor, step)):
            work.append((kind == WRITE, arrays[tensor]))
        if kind == WRITE:
            just_written = tensor, step
    began = time.process_time()
    for is_write, array in work:
        if is_write:
            array.fill(1)
        else:
            (array == 1).all()
    taken = allocating + time.process_time() - began
    return taken, sum(array.nbytes for is_write, array in work if is_write)


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the least time of these is taken")
    runs, worst = parser.parse_args().runs, 0.0
    print(f"{'input':<26}{'written':>11}{'checked':>11}{'NumPy':>10}{'simulate':>10}{'ratio':>7}")
    for spec in specs():
        analysis = memplan.analyze(spec, effort=0)
        run = partial(memplan.simulate, analysis)
        result = run()
        rounds = [(*numpy_seconds(analysis), seconds(run)) for _ in range(runs)]
        plain, filled, ours = map(min, zip(*rounds, strict=True))
        assert result.clean
        assert filled == result.bytes_written
        worst = max(worst, ours / plain)
        print(
            f"{spec.name:<26}{format_bytes(filled):>11}{format_bytes(result.bytes_checked):>11}"
            f"{plain * 1000:>7.1f} ms{ours * 1000:>7.1f} ms{ours / plain:>7.2f}"
        )
    return 0 if worst <= 3 else 1


if __name__ == "__main__":
    raise SystemExit(main())
