"""The cost of whole commands, as ratios of CPU time and peak memory within one run.

python -m benchmarks.commands [start-up] [reading] [growth] [--largest N] [--runs N]
"""

import argparse
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

SMALL_SPEC = Path(__file__).parent.parent / "examples" / "mlp-training.yaml"
ANALYZE = [sys.executable, "-m", "memplan", "analyze"]
IMPORTS = [sys.executable, "-c", "import click, numpy, rich.table, yaml"]
LOAD = [sys.executable, "-c", "import sys, yaml; yaml.load(open(sys.argv[1]), yaml.CSafeLoader)"]

LIFETIMES: dict[str, Callable[[int, int], tuple[int, int]]] = {
    "short": lambda i, count: (i, i + 1 + i % 3),
    "nested": lambda i, count: (i, 2 * count - i),
    "all overlapping": lambda i, count: (0, 1),
}


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def cost(command: Sequence[str]) -> Cost:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit)


def least_costs(runs: int, *commands: Sequence[str]) -> list[Cost]:
    """The commands take turns, so that a busy machine slows them alike."""
    rounds = [[cost(command) for command in commands] for _ in range(runs)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def shapes(count: int) -> Iterator[str]:
    chance = random.Random(count)
    for _ in range(count):
        side, dtype = chance.randint(1, 64), chance.choice(["float32", "float16", "int8"])
        yield f"dims: [1, {chance.randint(1, 512)}, {side}, {side}], dtype: {dtype}"


def orders_form(count: int, lifetimes: str = "short") -> Iterator[str]:
    yield "tensors:\n"
    for i, shape in enumerate(shapes(count)):
        first, last = LIFETIMES[lifetimes](i, count)
        yield f"  - {{name: layer{i}/out, {shape}, exec_order: [{first}, {last}]}}\n"


def ops_form(count: int) -> Iterator[str]:
    yield f"inputs: [t0]\noutputs: [t{count - 1}]\ntensors:\n"
    yield from (f"  - {{name: t{i}, {shape}}}\n" for i, shape in enumerate(shapes(count)))
    yield "ops:\n"
    for i in range(1, count):
        residual = f", t{i - 3}" if i % 4 == 3 else ""
        yield f"  - {{name: op{i}, reads: [t{i - 1}{residual}], writes: [t{i}]}}\n"


def saved(path: Path, lines: Iterator[str]) -> str:
    with path.open("w") as file:
        file.writelines(lines)
    return str(path)


def show(work: str, ours: float, other: float, unit: str, target: float) -> None:
    ratio = ours / other
    verdict = "met" if ratio <= target else "MISSED"
    figures = f"{ours:8.2f} / {other:6.2f} {unit:3} = {ratio:5.2f}"
    print(f"{work:36} {figures} (at most {target}: {verdict})", flush=True)


def start_up(runs: int) -> None:
    ours, imports = least_costs(5 * runs, [*ANALYZE, str(SMALL_SPEC)], IMPORTS)
    show("small spec / imports", ours.seconds, imports.seconds, "s", 1.5)


def reading(folder: Path, runs: int) -> None:
    for form, lines in (("orders", orders_form(50_000)), ("ops", ops_form(50_000))):
        spec = saved(folder / "spec.yaml", lines)
        ours, load = least_costs(runs, [*ANALYZE, spec, "--planner", "skyline"], [*LOAD, spec])
        show(f"50,000 tensors, {form} / yaml.load", ours.seconds, load.seconds, "s", 0.6)


def growth(folder: Path, largest: int) -> None:
    for lifetimes in LIFETIMES:
        before = None
        for count in (largest // 100, largest // 10, largest):
            spec = saved(folder / "spec.yaml", orders_form(count, lifetimes))
            now = cost([*ANALYZE, spec, "--planner", "skyline"])
            if before:
                work = f"{lifetimes}, {count:,} / {count // 10:,}"
                show(work, now.seconds, before.seconds, "s", 15)
                show(work, now.mebibytes, before.mebibytes, "MiB", 15)
            before = now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="start-up, reading or growth; by default all")
    parser.add_argument("--largest", type=int, default=1_000_000, help="tensors, for growth")
    parser.add_argument("--runs", type=int, default=3, help="the quickest run counts")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        # An installed package has its bytecode, which a checkout may lack.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        least_costs(1, [*ANALYZE, str(SMALL_SPEC)], IMPORTS)
        parts = {
            "start-up": lambda: start_up(arguments.runs),
            "reading": lambda: reading(Path(folder), arguments.runs),
            "growth": lambda: growth(Path(folder), arguments.largest),
        }
        if unknown := set(arguments.parts) - parts.keys():
            parser.error(f"unknown part {unknown.pop()!r}")
        for part in arguments.parts or parts:
            parts[part]()


if __name__ == "__main__":
    main()
