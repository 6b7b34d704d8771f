"""Which tensors are live together, and which use the same bytes at different times."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.analysis.result import Analysis
from memplan.analysis.wording import why_live
from memplan.core.abbreviations import Abbreviations, ambiguity
from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.planning.sections import Ints
from memplan.pool.boxes import runs_without
from memplan.pool.layout import PlacedTensor, PoolLayout, TensorLayout

_FEW = 100
"""For this many tensors, a search for each is quicker than one walk through all the buffers."""
_RECENT = 1000
"""Bytes are mostly reused soon, so a search looks at this many buffers first."""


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
    during: Sequence[PlacedTensor] = ()
    """Those that have some of its bytes within its life, while it does not hold them."""
    trailed_by: Sequence[PlacedTensor] = ()
    """The outputs that lie over it."""
    clobbering: Sequence[PlacedTensor] = ()
    """Those of `group` that it overwrites too early, or that so overwrite it."""


class TopBuffer(NamedTuple):
    """The buffer that sets a pool's peak."""

    tensor: PlacedTensor
    rests_on: PlacedTensor | None
    """The highest buffer below it while it is live."""
    free_bytes: int
    """The largest hole below it: bytes in one stretch that are free at all of its steps."""


class StepStory(NamedTuple):
    step: int
    live_bytes: int
    live: list[tuple[PlacedTensor, str]]
    """Each live buffer, largest first, with why it is live."""
    held_bytes: Sequence[int] = ()
    """What each of them holds at this step."""
    trails: Sequence[tuple[PlacedTensor, PlacedTensor]] = ()
    """Each output that is written over an input at this step, with that input."""


def overlapping_pairs(analysis: Analysis) -> Iterator[Pair]:
    """Every pair of buffers that are live together, pool by pool and in order of time.

    Buffers that are not whole make a pair for each two of their pieces.
    """
    for pool in analysis.pools:
        boxes = pool.problem.rectangles
        boxes = boxes.select((boxes.start < boxes.stop) | (pool.problem.size[boxes.buffer] == 0))
        boxes = boxes.select(np.argsort(boxes.first, kind="stable"))
        stops = np.searchsorted(boxes.first, boxes.last, side="right").tolist()
        names = [analysis.schedule.names[root] for root in pool.roots[boxes.buffer].tolist()]
        first, last, size = (
            c.tolist() for c in (boxes.first, boxes.last, boxes.stop - boxes.start)
        )
        for i, stop in enumerate(stops):
            for j in range(i + 1, stop):
                until, smaller = min(last[i], last[j]), min(size[i], size[j])
                if names[i] != names[j]:
                    yield Pair(names[i], names[j], first[j], until, smaller, pool.name)


def previous_holders(analysis: Analysis, tensors: Collection[int]) -> dict[int, int]:
    """For each of these tensors that reuses bytes, the one that took any of them last."""
    holders, is_wanted = dict[int, int](), np.zeros(len(analysis.table), dtype=bool)
    is_wanted[list(tensors)] = True
    for pool in analysis.pools:
        boxes = pool.problem.rectangles
        buffer, _, _, start, stop = boxes.select(np.argsort(boxes.first, kind="stable"))
        roots, bottom, top = (
            pool.roots[buffer],
            pool.offsets[buffer] + start,
            pool.offsets[buffer] + stop,
        )
        turns = np.flatnonzero(is_wanted[roots])
        for turn, earlier in _latest_before(bottom, top, turns):
            if roots[turn] != roots[earlier]:
                holders.setdefault(roots.item(turn), roots.item(earlier))
    return holders


def _latest_before(bottom: Ints, top: Ints, wanted: Ints) -> Iterator[tuple[int, int]]:
    """Each wanted range of bytes that meets an earlier one, with the latest of those."""
    if len(wanted) <= _FEW:
        for i in wanted.tolist():
            for since in max(i - _RECENT, 0), 0:
                meets = np.minimum(top[since:i], top[i]) > np.maximum(bottom[since:i], bottom[i])
                if meets.any():
                    yield i, since + int(np.flatnonzero(meets)[-1])
                    break
        return
    addresses, ranks = np.unique([bottom, top], return_inverse=True)
    painted, asked = np.full(len(addresses), -1, dtype=np.int32), set(wanted.tolist())
    for i, (lo, hi) in enumerate(ranks.reshape(2, -1).T.tolist()):
        if i in asked and (latest := painted[lo:hi].max(initial=-1)) >= 0:
            yield i, int(latest)
        painted[lo:hi] = i


def top_buffer(layout: TensorLayout, pool: PoolLayout) -> TopBuffer:
    """Of the buffers that end highest, the largest. The pool must hold some bytes."""
    buffer, first, last, start, stop = pool.problem.rectangles
    bottom, top = pool.offsets[buffer] + start, pool.offsets[buffer] + stop
    i = np.lexsort((stop - start, top, stop > start))[-1]
    below = np.flatnonzero((first <= last[i]) & (first[i] <= last) & (bottom < bottom[i]))
    below = below[(buffer[below] != buffer[i]) & (start[below] < stop[below])]
    used = zip(bottom[below].tolist(), top[below].tolist(), strict=True)
    holes = runs_without([(0, bottom.item(i))], used)
    under = below[top[below].argmax()] if len(below) else None
    return TopBuffer(
        layout.table[pool.roots.item(buffer[i])],
        None if under is None else layout.table[pool.roots.item(buffer[under])],
        max((end - begin for begin, end in holes), default=0),
    )


def _find_tensor(analysis: Analysis, name: str) -> int:
    index = analysis.schedule.index
    found = [name] if name in index else Abbreviations(index).expand(name)
    if len(found) > 1:
        raise InputError(f"--tensor {quoted(name)} {ambiguity(found)}", "Give more of the name.")
    if not found:
        remedy = suggest(name, index, "List the names with --all.")
        raise InputError(f"--tensor {quoted(name)} matches no tensor", remedy)
    return index[found[0]]


def explain_tensor(analysis: Analysis, name: str) -> TensorStory:
    layout = analysis.layout
    index = _find_tensor(analysis, name)
    root = layout.schedule.groups.root_of(index)
    row, whole = analysis.table[index], analysis.table[root]
    group = [analysis.table[i] for i in layout.schedule.groups.members.get(root, ()) if i != index]
    story = TensorStory(row, why_live(analysis, index), group, [], [], [])
    if row.offset is None or whole.first is None or whole.last is None:
        return story
    pool = next(pool for pool in layout.pools if pool.name == row.pool)
    problem, offsets = pool.problem, pool.offsets
    shared = np.minimum(offsets + problem.size, row.offset + row.extent) > np.maximum(
        offsets, row.offset
    )
    earlier, later = problem.last < whole.first, problem.first > whole.last
    together = dict(entry for a, b in row.spells() for entry in pool.live.during(a, b - 1))
    visitors = np.flatnonzero(shared & ~earlier & ~later) if pool.pieces else np.array([], int)
    visitors = visitors[pool.roots[visitors] != root]
    outputs = (analysis.table[t.output] for t in pool.trails if t.input == index)
    pairs = [(clobber.writer, clobber.victim) for clobber in layout.clobbers]
    clobbering = dict.fromkeys(i for pair in pairs if index in pair for i in pair if i != index)
    return story._replace(
        clobbering=[analysis.table[i] for i in clobbering],
        live_with=[analysis.table[other] for other in together if other != root],
        during=[
            other
            for other in _rows(analysis, pool, visitors, problem.first)
            if all(a.within(b).is_empty for a in other.boxes() for b in whole.boxes())
        ],
        trailed_by=[output for output in outputs if output.lies_over(row)],
        before=_rows(analysis, pool, np.flatnonzero(shared & earlier), -problem.last),
        after=_rows(analysis, pool, np.flatnonzero(shared & later), problem.first),
    )


def _rows(analysis: Analysis, pool: PoolLayout, buffers: Ints, key: Ints) -> list[PlacedTensor]:
    ordered = buffers[np.argsort(key[buffers], kind="stable")]
    return [analysis.table[pool.roots.item(i)] for i in ordered.tolist()]


def explain_step(analysis: Analysis, step: int) -> StepStory:
    start, end = analysis.window
    if not start <= step <= end:
        raise InputError(
            f"--step {step} is outside the window", f"Use a step from {start} to {end}."
        )
    live = [entry for pool in analysis.pools for entry in pool.live.during(step, step)]
    live.sort(key=lambda entry: (-entry[1], entry[0]))
    rows = [(analysis.table[root], why_live(analysis, root)) for root, _ in live]
    held = [size for _, size in live]
    trails = [
        (analysis.table[each.output], analysis.table[each.input])
        for pool in analysis.pools
        for each in pool.trails
        if each.step == step
    ]
    overlapping = [(output, input) for output, input in trails if output.lies_over(input)]
    return StepStory(step, sum(held), rows, held, overlapping)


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
