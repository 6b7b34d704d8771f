"""memplan's planners beside OmniMalloc's (pip install omnimalloc==1.0.0), on the same problems.

python -m benchmarks.planners [FOLDER] [--tables exact large greedy] [--variants N] [--no-peer]
python -m benchmarks.planners --crowded SEED [SEED ...]

FOLDER holds CSV traces with the columns id, lower, upper and size. Without it, problems with
known optima are generated. Variants shuffle the rows, and every other one mirrors time. The
two directions are compared with the peer separately.
--crowded runs `best` alone, on problems made from a layout, and shows how far above that it ends.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from benchmarks.contenders import Result, measure, memplan, omnimalloc
from benchmarks.families import CAPACITY, cuts, nested, read_trace, tiling, variant
from memplan.planning.problem import Problem

LARGE = 5000
"""Problems of this many buffers or more are left to heuristics by the peer."""

TABLES = {
    "exact": [(memplan, "best"), (omnimalloc, "supermalloc")],
    "large": [(memplan, "skyline"), (memplan, "best"), (omnimalloc, "omni")],
    "greedy": [(memplan, "greedy-by-size"), (memplan, "onert-wic"), (omnimalloc, "by-size")],
}
ROW = "{:<13}{:<23}{:>16}{:>8}{:>7}{:>9}{:>9}{:>6}"
CROWDED = [
    *(
        (name, count, partial(cuts, **options))
        for name, options in {
            "all": {},
            "dropped": {"holes": 0.1},
            "coarse": {"holes": 0.1, "grain": 1024},
            "aligned": {"holes": 0.1, "aligned": True},
            "pinned": {"holes": 0.1, "pinned": 0.1},
        }.items()
        for count in (300, 1000, 2000, 4000)
    ),
    *(("tiling", count, lambda *case: (tiling(*case), CAPACITY)) for count in (2000, 4000)),
    ("nested", 10_000, partial(nested, pinned=0.3)),
]


def generated() -> dict[str, Problem]:
    return {
        "tiling-200": tiling(200, 1),
        "tiling-400": tiling(400, 2),
        "dense-400": tiling(400, 3, live=30),
        "holes-200": tiling(200, 4, holes=0.1),
        "holes-400": tiling(400, 5, holes=0.3),
        "sparse-10000": tiling(20_000, 6, live=100, holes=0.5),
        "sparse-25000": tiling(50_000, 7, live=200, holes=0.5),
    }


def print_table(problems: dict[str, Problem], contenders: Sequence[tuple], variants: int) -> None:
    """A row has the worst peak and the mean costs over the variants."""
    print(ROW.format("input", "planner", "peak", "above", "proved", "CPU s", "wall s", "MiB"))
    results: dict[str, dict[str, list[Result]]] = {}
    for name, problem in problems.items():
        for tool, *settings in contenders:
            runs = [measure(tool, variant(problem, k), *settings) for k in range(variants)]
            label = f"{tool.__name__} {settings[0]}"
            results.setdefault(label, {})[name] = runs
            print(_row(name, label, runs, problem.live_bytes), flush=True)
    *ours, peer = results
    if peer.startswith("omnimalloc"):
        for label in ours:
            for first, direction in enumerate(("as given", "mirrored")[:variants]):
                runs = (
                    [run for each in results[who].values() for run in each[first::2]]
                    for who in (label, peer)
                )
                _compare(f"{label}, {direction}", list(zip(*runs, strict=True)))
    print()


def _row(name: str, label: str, runs: list[Result], live_bytes: int) -> str:
    peak = max(run.peak for run in runs)
    return ROW.format(
        name[:14],
        label,
        f"{peak:,}",
        f"{peak / live_bytes - 1:.3%}",
        f"{sum(run.optimal for run in runs)}/{len(runs)}",
        f"{fmean(run.cpu_seconds for run in runs):.4f}",
        f"{fmean(run.seconds for run in runs):.4f}",
        f"{max(run.mebibytes for run in runs):.0f}",
    )


def _compare(label: str, pairs: list[tuple[Result, Result]]) -> None:
    """Each pair has a run of ours and the peer's on the same problem."""
    proved = [(a, b) for a, b in pairs if a.optimal and b.optimal]
    smaller, larger = sum(a.peak < b.peak for a, b in pairs), sum(a.peak > b.peak for a, b in pairs)
    print(f"{label}: smaller than the peer in {smaller} of {len(pairs)} runs, larger in {larger}")
    for which, chosen in (("all runs", pairs), (f"the {len(proved)} that both proved", proved)):
        if chosen:
            cpu = sum(b.cpu_seconds for _, b in chosen) / sum(a.cpu_seconds for a, _ in chosen)
            wall = sum(b.seconds for _, b in chosen) / sum(a.seconds for a, _ in chosen)
            print(f"  over {which}, the peer took {cpu:.1f}x the CPU time, {wall:.1f}x the wall")


def print_crowded(seeds: Sequence[int], time_limit: float | None) -> None:
    row = "{:<9}{:>8}{:>9}{:>9}{:>8}{:>12}"
    print(row.format("family", "buffers", "mean", "worst", "proved", "most CPU s"))
    for name, count, family in CROWDED:
        cases = [family(count, seed) for seed in seeds]
        runs = [measure(memplan, problem, "best", time_limit) for problem, _ in cases]
        excess = [run.peak / known - 1 for run, (_, known) in zip(runs, cases, strict=True)]
        proved = f"{sum(run.optimal for run in runs)}/{len(runs)}"
        seconds = f"{max(run.cpu_seconds for run in runs):.2f}"
        figures = f"{fmean(excess):.2%}", f"{max(excess):.2%}", proved, seconds
        print(row.format(name, f"{count:,}", *figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run just these inputs")
    parser.add_argument("--variants", type=int, default=1, metavar="N")
    parser.add_argument("--time-limit", type=float, metavar="S", help="for memplan's search")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--crowded", nargs="+", type=int, metavar="SEED")
    options = parser.parse_args()

    if options.crowded:
        print_crowded(options.crowded, options.time_limit)
        return
    if options.folder:
        paths = sorted(options.folder.glob("*.csv"))
        problems = {path.stem.removesuffix(".1048576"): read_trace(path) for path in paths}
    else:
        problems = generated()
    problems = {name: each for name, each in problems.items() if name in (options.only or problems)}
    if not problems or options.variants < 1:
        parser.error("nothing to run: check FOLDER, --only and --variants")
    with_peer = not options.no_peer and find_spec("omnimalloc")
    if not with_peer and not options.no_peer:
        print("OmniMalloc is not installed, so memplan runs alone.\n")
    for table in options.tables:
        contenders = [
            (tool, name, options.time_limit) if tool is memplan else (tool, name)
            for tool, name in TABLES[table]
            if with_peer or tool is memplan
        ]
        chosen = {k: p for k, p in problems.items() if (len(p) < LARGE) == (table == "exact")}
        if chosen:
            print_table(chosen, contenders, options.variants)


if __name__ == "__main__":
    main()
