"""From gaps to pieces and from trails to distances, and which distances are of any use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memplan.core.errors import InputError
from memplan.planning.problem import (
    NO_LIMIT,
    Distances,
    Pieces,
    Problem,
    buffer_numbers,
    whole_numbers,
)
from memplan.planning.sections import Ints

Rows = Sequence[Sequence[int]] | NDArray[np.integer[Any]]


def pieces_around_gaps(first: Ints, last: Ints, size: Ints, gaps: Rows) -> Pieces | None:
    """What the buffers that have gaps still hold.

    A gap is a row (buffer, first, last), both steps included, or (buffer, first, last, start,
    stop) if the buffer keeps its bytes [start, stop) meanwhile.
    """
    form = "(buffer, first, last) or (buffer, first, last, start, stop)"
    columns = _columns("gaps", gaps, (3, 5), form)
    if not columns:
        return None
    given = Pieces(
        buffer_numbers("the buffer of gaps", columns[0], None, len(size)),
        *(
            whole_numbers(f"the {name} of gaps", column, None, 0)
            for name, column in zip(Pieces._fields[1:], columns[1:], strict=True)
        ),
    )
    _check_gaps(given, first, last, size)
    gap = given.select(np.lexsort((given.first, given.buffer)))
    buffer, none = gap.buffer, np.zeros_like(gap.buffer)
    opens = np.diff(buffer, prepend=-1) > 0
    resumes = np.where(opens, first[buffer], np.roll(gap.last, 1) + 1)
    if (clash := gap.first < resumes).any():
        k = clash.argmax()
        raise InputError(
            f"buffer {buffer[k]} has two gaps at step {gap.first[k]}", "Join them into one."
        )
    before = Pieces(buffer, resumes, gap.first - 1, none, size[buffer])
    after = Pieces(buffer, gap.last + 1, last[buffer], none, size[buffer])
    stretches = zip(before, gap, after.select(np.roll(opens, -1)), strict=True)
    pieces = Pieces(*map(np.concatenate, stretches))
    pieces = pieces.select(pieces.first <= pieces.last)
    pieces = pieces.select(np.lexsort((pieces.first, pieces.buffer)))
    # A buffer that holds nothing keeps an empty piece, or it would count as whole.
    solid = pieces.stop > pieces.start
    holds = np.bincount(pieces.buffer[solid], minlength=len(size)) > 0
    return pieces.select(solid | ~holds[pieces.buffer])


def _check_gaps(gaps: Pieces, first: Ints, last: Ints, size: Ints) -> None:
    buffer = gaps.buffer
    outside = (gaps.first < first[buffer]) | (gaps.last < gaps.first) | (gaps.last > last[buffer])
    if outside.any():
        i = buffer[k := outside.argmax()]
        raise InputError(
            f"gaps[{k}] is from step {gaps.first[k]} to {gaps.last[k]}",
            f"Give its first and then its last step, within buffer {i}'s {first[i]} to {last[i]}.",
        )
    if (outside := (gaps.stop < gaps.start) | (gaps.stop > size[buffer])).any():
        i = buffer[k := outside.argmax()]
        raise InputError(
            f"gaps[{k}] holds bytes [{gaps.start[k]}, {gaps.stop[k]})",
            f"Give their start and then their stop, within buffer {i}'s {size[i]} bytes.",
        )


def trailing(trails: Rows, buffers: int) -> Distances | None:
    """For rows (output, input, distance): the output may trail by that distance or any greater."""
    columns = _columns("trails", trails, (3,), "(output, input, distance)")
    if not columns:
        return None
    least = whole_numbers("the distance of trails", columns[2], None, -NO_LIMIT)
    return Distances(
        buffer_numbers("the output of trails", columns[0], None, buffers),
        buffer_numbers("the input of trails", columns[1], None, buffers),
        least,
        np.full_like(least, NO_LIMIT),
        np.ones_like(least),
    )


def _columns(name: str, rows: Rows, widths: tuple[int, ...], form: str) -> list[tuple[int, ...]]:
    """The columns of rows that have one of these widths. Zeros fill up the short ones."""
    remedy = f"Give a list of rows, each {form}."
    try:
        table = [tuple(row) for row in (rows.tolist() if isinstance(rows, np.ndarray) else rows)]
    except TypeError:
        raise InputError(f"'{name}' is not a list of rows", remedy) from None
    for k, row in enumerate(table):
        if len(row) not in widths:
            raise InputError(f"{name}[{k}] has a length of {len(row)}", remedy)
    return list(zip(*(row + (0,) * (widths[-1] - len(row)) for row in table), strict=True))


def overlapping_distances(problem: Problem) -> Distances:
    """The distances, narrowed to those that alignment allows and that make a pair overlap.

    `least` and `most` are then such distances themselves. Entries that have none are left out.
    """
    if problem.distances is None:
        return Distances(*np.empty((5, 0), dtype=np.int64))
    output, source, least, most, multiple = problem.distances
    grain = np.gcd(problem.grain[output], problem.grain[source])
    factor = multiple // np.gcd(multiple, grain)
    multiple = np.where(factor > NO_LIMIT // grain, NO_LIMIT, factor * grain)
    least = np.maximum(least, 1 - problem.size[source])
    most = np.minimum(most, problem.size[output] - 1)
    distances = Distances(
        output, source, least + -least % multiple, most - most % multiple, multiple
    )
    first, last = problem.first, problem.last
    together = (first[output] <= last[source]) & (first[source] <= last[output])
    return distances.select(together & (distances.least <= distances.most))
