"""Run one planner on one problem in a fresh process, and measure it.

A result is checked by memplan's verifier, outside the time measured. Time covers planning alone:
imports and building each tool's input are left out. Memory is the growth of the process's peak.
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from memplan.planning.layout import check_layout
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.planning.problem import Problem

PEER_SECONDS = 10
"""When the peer's exact solver gives up."""


class Result(NamedTuple):
    peak: int
    optimal: bool
    cpu_seconds: float
    seconds: float
    mebibytes: float


def memplan(problem: Problem, planner: str, time_limit: float | None = None) -> Callable:
    place = get_planner(planner).place
    get_planner("xla")  # `best` imports these late

    def run():
        offsets, bound, _ = place(problem, SearchOptions(time_limit=time_limit))
        return offsets, bound

    return run


def omnimalloc(problem: Problem, allocator: str) -> Callable:
    from omnimalloc import Allocation, allocators

    rows = zip(problem.size.tolist(), problem.first.tolist(), problem.last.tolist(), strict=True)
    buffers = tuple(Allocation(i, size, a, b + 1) for i, (size, a, b) in enumerate(rows))
    heuristics = {"omni": allocators.OmniAllocator, "by-size": allocators.GreedyBySizeAllocator}

    def run():
        if allocator in heuristics:
            placed, bound = heuristics[allocator]().allocate(buffers), 0
        else:
            solver = allocators.SupermallocAllocator(timeout=PEER_SECONDS, num_threads=12)
            result = solver.solve(buffers)
            placed, bound = result.allocations, result.peak * result.proved_optimal
        return [each.offset for each in sorted(placed, key=lambda each: each.id)], bound

    return run


def measure(tool: Callable, problem: Problem, *settings) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        columns = problem.first, problem.last, problem.size, problem.alignment, problem.pin
        return process.submit(_measure, tool, columns, settings).result()


def _measure(tool: Callable, columns: tuple, settings: tuple) -> Result:
    problem = Problem(*columns)
    run = tool(problem, *settings)
    mebibytes = _peak_mebibytes()  # reading this takes time, so it comes before the clocks
    before = time.process_time(), time.perf_counter(), mebibytes
    offsets, bound = run()
    after = time.process_time(), time.perf_counter(), _peak_mebibytes()
    layout = check_layout(problem, offsets, bound)
    if not layout.valid:
        raise SystemExit(f"{tool.__name__} {settings} gave an unsafe layout")
    costs = (end - start for start, end in zip(before, after, strict=True))
    return Result(layout.peak_bytes, layout.optimal, *costs)


def _peak_mebibytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage starts from the parent's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
