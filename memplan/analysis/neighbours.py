"""Which tensors are live together, and which use the same bytes at different times."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from memplan.analysis.result import Analysis
from memplan.analysis.wording import why_live
from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.planning.sections import Ints
from memplan.pool.layout import PlacedTensor, PoolLayout


class Pair(NamedTuple):
    """Two buffers of one pool that are both live from step `first` through `last`."""

    a: str
    b: str
    first: int
    last: int
    smaller_bytes: int
    """What the two could share if they were not."""
    pool: str


class TensorStory(NamedTuple):
    """One tensor explained. The lists hold roots, the largest or nearest in time first."""

    tensor: PlacedTensor
    why: str
    group: list[PlacedTensor]
    """The others that share its buffer."""
    live_with: list[PlacedTensor]
    before: list[PlacedTensor]
    """Those that had some of its bytes before it."""
    after: list[PlacedTensor]


class StepStory(NamedTuple):
    step: int
    live_bytes: int
    live: list[tuple[PlacedTensor, str]]
    """Each live buffer, largest first, with why it is live."""


def overlapping_pairs(analysis: Analysis) -> Iterator[Pair]:
    """Every pair of buffers that are live together, pool by pool and in order of time."""
    for pool in analysis.layout.pools:
        problem = pool.layout.problem
        order = np.argsort(problem.first, kind="stable")
        stops = np.searchsorted(problem.first[order], problem.last[order], side="right").tolist()
        names = [analysis.tensors[pool.buffers[i].root].name for i in order.tolist()]
        first, last, size = (c[order].tolist() for c in (problem.first, problem.last, problem.size))
        for i, stop in enumerate(stops):
            for j in range(i + 1, stop):
                until, smaller = min(last[i], last[j]), min(size[i], size[j])
                yield Pair(names[i], names[j], first[j], until, smaller, pool.spec.name)


def previous_holders(analysis: Analysis, tensors: Collection[int]) -> dict[int, int]:
    """For each of these tensors that reuses bytes, the one that took any of them last."""
    holders = {}
    for pool in analysis.layout.pools:
        problem, offsets, count = pool.layout.problem, pool.layout.offsets, len(pool.buffers)
        order = np.argsort(problem.first, kind="stable")
        edges = np.concatenate([offsets[order], (offsets + problem.size)[order]])
        addresses, ranks = np.unique(edges, return_inverse=True)
        painted = np.full(len(addresses), -1, dtype=np.int32)
        roots = [pool.buffers[i].root for i in order.tolist()]
        for turn, (lo, hi) in enumerate(
            zip(ranks[:count].tolist(), ranks[count:].tolist(), strict=True)
        ):
            if roots[turn] in tensors and (previous := painted[lo:hi].max(initial=-1)) >= 0:
                holders[roots[turn]] = roots[previous]
            painted[lo:hi] = turn
    return holders


def explain_tensor(analysis: Analysis, name: str) -> TensorStory:
    layout = analysis.layout
    if name not in layout.index:
        remedy = suggest(name, layout.index, "List the names with --all.")
        raise InputError(f"--tensor {quoted(name)} matches no tensor", remedy)
    index = layout.index[name]
    root = layout.groups.root_of(index)
    row, whole = analysis.tensors[index], analysis.tensors[root]
    group = [analysis.tensors[i] for i in layout.groups.members.get(root, ()) if i != index]
    story = TensorStory(row, why_live(analysis, index), group, [], [], [])
    if row.offset is None or whole.first is None or whole.last is None:
        return story
    pool = next(pool for pool in layout.pools if pool.spec.name == row.pool)
    problem, offsets = pool.layout.problem, pool.layout.offsets
    shared = np.minimum(offsets + problem.size, row.offset + row.extent) > np.maximum(
        offsets, row.offset
    )
    earlier, later = problem.last < whole.first, problem.first > whole.last
    together = _rows(analysis, pool, np.flatnonzero(~earlier & ~later), -problem.size)
    return story._replace(
        live_with=[other for other in together if other is not whole],
        before=_rows(analysis, pool, np.flatnonzero(shared & earlier), -problem.last),
        after=_rows(analysis, pool, np.flatnonzero(shared & later), problem.first),
    )


def _rows(analysis: Analysis, pool: PoolLayout, buffers: Ints, key: Ints) -> list[PlacedTensor]:
    ordered = buffers[np.argsort(key[buffers], kind="stable")]
    return [analysis.tensors[pool.buffers[i].root] for i in ordered.tolist()]


def explain_step(analysis: Analysis, step: int) -> StepStory:
    start, end = analysis.window
    if not start <= step <= end:
        raise InputError(
            f"--step {step} is outside the window", f"Use a step from {start} to {end}."
        )
    live = [
        (row, why_live(analysis, i))
        for i, row in enumerate(analysis.tensors)
        if row.shares is None and row.first is not None and row.first <= step <= (row.last or 0)
    ]
    live.sort(key=lambda entry: -entry[0].extent)
    return StepStory(step, sum(row.extent for row, _ in live), live)


def find_step(analysis: Analysis, label: str) -> int:
    """The step that a number, an operator's name or a layer's step stands for."""
    if label.strip().isdecimal() and len(label) < 20:
        return int(label)
    steps = [step for step, name in analysis.step_names.items() if name == label]
    if len(steps) == 1:
        return steps[0]
    if steps:
        raise InputError(
            f"{len(steps)} steps are named {quoted(label)}", f"Use a number, such as {steps[0]}."
        )
    remedy = suggest(label, analysis.step_names.values(), "Give a step's number or name.")
    raise InputError(f"--step {quoted(label)} matches no step", remedy)
