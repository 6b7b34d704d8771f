"""Peaks that no safe layout can go below."""

import numpy as np

from memplan.core.errors import LimitError
from memplan.planning.base import Shift
from memplan.planning.occupancy import overlapping_distances
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints, covering_max, covering_sum, distinct

_MOST_ALIGNMENTS = 8


def lower_bound(problem: Problem) -> int:
    """The most bytes live at one step with the padding they force, or the highest pinned top.

    Pieces count as buffers that are free to move apart, less the most that distances can save.
    """
    bound = problem.peak_of(problem.lowest)
    if not problem.live_bytes:
        return bound
    try:
        shift = Shift(problem if problem.is_plain else _loose(problem))
    except LimitError:  # pieces that are placed apart can add up to more than their buffers
        return bound
    heights = _heights(shift.problem)
    if problem.distances is not None:
        heights = _less_overlaps(problem, shift.problem, heights)
    return max(bound, int(heights.max()) + shift.lift)


def _loose(problem: Problem) -> Problem:
    """A plain problem with a buffer for each piece that holds bytes."""
    held = problem.rectangles
    buffer, first, last, start, stop = held.select(held.stop > held.start)
    alignment = np.gcd(problem.grain[buffer], start)
    return Problem(first, last, stop - start, alignment, base=problem.base)


def _heights(problem: Problem) -> Ints:
    """Per section of a plain problem, a height that its buffers cannot fit below."""
    heights = problem.sections.load
    uneven = (problem.size % problem.alignment != 0).any()
    if uneven or (problem.alignment != problem.alignment[:1]).any():
        for alignment in distinct(problem.alignment)[:_MOST_ALIGNMENTS].tolist():
            heights = np.maximum(heights, _padded_load(problem, alignment))
    return heights


def _less_overlaps(problem: Problem, loose: Problem, heights: Ints) -> Ints:
    """Lower the heights of the sections in which an output may lie over its inputs.

    Bytes are counted in whole units of the common alignment, of which only the topmost may be
    partly used. An output saves no more than its own size, however many inputs it has.
    """
    step, _, lo, hi = loose.sections
    unit = int(np.gcd.reduce(loose.alignment))
    size, distances = problem.size + -problem.size % unit, overlapping_distances(problem)
    output, source, shared = distances.output, distances.input, distances.shared_bytes(size)

    pairs, pair = np.unique(output * len(problem) + source, return_inverse=True)
    most_shared = np.zeros(len(pairs), dtype=np.int64)
    np.maximum.at(most_shared, pair, shared)
    saved, first, last = np.zeros_like(size), problem.last.copy(), problem.first.copy()
    np.add.at(saved, pairs // len(problem), most_shared)
    np.minimum.at(first, output, np.maximum(problem.first[output], problem.first[source]))
    np.maximum.at(last, output, np.minimum(problem.last[output], problem.last[source]))
    span = np.searchsorted(step, first), np.searchsorted(step, last, side="right") - 1
    saved = covering_sum(*span, np.minimum(saved, size), len(step))

    padding = -loose.size % unit
    padded = covering_sum(lo, hi, loose.size + padding, len(step))
    return np.where(saved > 0, padded - saved - covering_max(lo, hi, padding, len(step)), heights)


def _padded_load(problem: Problem, alignment: int) -> Ints:
    """Per section, the least height of a stack, given the buffers that start on `alignment`.

    Each of them leaves padding up to the next multiple. It is saved only by the topmost, and
    where one of the other buffers starts in it, which saves no more than that buffer's size.
    """
    step, load, lo, hi = problem.sections
    divisor = np.where(problem.pin == UNPINNED, problem.alignment, problem.pin)
    strict = (divisor % alignment == 0) & (problem.alignment >= alignment)
    padding = np.where(strict, -problem.size % alignment, 0)
    if not padding.any():
        return load
    widest = covering_max(lo, hi, padding, len(step))
    savings = np.where(strict, 0, np.minimum(problem.size, int(padding.max())))
    wasted = covering_sum(lo, hi, padding - savings, len(step)) - widest
    padded: Ints = load + np.maximum(wasted, 0)
    return padded
