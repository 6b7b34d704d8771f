"""The cells of a trace's `gaps` and `trail` columns. Each is a list, with spaces between."""

import re
from collections.abc import Iterator, Sequence

from memplan.core.errors import InputError
from memplan.core.limits import NO_LIMIT
from memplan.core.text import quoted
from memplan.core.units import parse_integer
from memplan.formats.text.table import cell_name, name_cell
from memplan.pool.boxes import Box, gaps_around
from memplan.spec.tensors import Gap, Trail

_GAP = re.compile(r"(\w+)-(\w+)(?:@(\w+):(\w+))?")
_TRAIL = re.compile(r"(.+)@(-?\w+)(?::(-?\w+))?(?:\*(\w+))?")


def parse_gaps(cell: str, whole: Box, includes_end: bool) -> tuple[Gap, ...]:
    """`2-4` is steps 2 and 3, or 2 to 4 beside an `end` column. `@0:128` holds those bytes."""
    gaps = []
    for words in re.sub(r"\s*([-@:])\s*", r"\1", re.sub("[,;]", " ", cell)).split():
        if not (match := _GAP.fullmatch(words)):
            raise InputError(
                f"{quoted(words)} is not a gap",
                "Write steps as 2-4, or as 2-4@0:128 to hold those bytes meanwhile. A spreadsheet "
                "takes 2-4 for a date unless the column is text.",
            )
        first, stop, *held = (parse_integer(number) for number in match.groups("0"))
        gap = Gap(first, stop - (not includes_end), *held)
        if not whole.first <= first <= gap.last + 1 <= whole.last + 1:
            life = f"{whole.first}-{whole.last + (not includes_end)}"
            raise InputError(
                f"the gap {quoted(words)} is not a range within the buffer's life, {life}",
                f"Give its first step, then {'its last' if includes_end else 'the step after it'}.",
            )
        if not gap.start <= gap.stop <= whole.stop:
            raise InputError(
                f"the gap {quoted(words)} holds bytes that are not within the buffer's size",
                f"Give the first byte held and the byte after the last, from 0 to {whole.stop}.",
            )
        gaps += [gap] if first <= gap.last else []
    return tuple(gaps)


def gaps_cell(whole: Box, pieces: Sequence[Box]) -> str:
    return " ".join(
        f"{first}-{last + 1}" + (f"@{start}:{stop}" if stop else "")
        for first, last, start, stop in gaps_around(whole, pieces)
    )


def parse_trails(cell: str) -> tuple[Trail, ...]:
    return tuple(_trails(cell))


def _trails(cell: str) -> Iterator[Trail]:
    for words in cell.split():
        if match := _TRAIL.fullmatch(words):
            name, least, most, multiple = match.groups()
            trail = Trail(
                cell_name(name),
                parse_integer(least),
                parse_integer(most) if most else NO_LIMIT,
                parse_integer(multiple or "1"),
            )
            if trail.least <= trail.most and trail.multiple:
                yield trail
                continue
        raise InputError(
            f"{quoted(words)} is not a trail",
            "Write the input and the least distance, as in x@48. The form x@0:64*16 allows "
            "distances from 0 to 64 that are multiples of 16.",
        )


def trails_cell(trails: Sequence[Trail]) -> str:
    return " ".join(
        name_cell(name).replace(" ", r"\u{20}")
        + f"@{least}"
        + (f":{most}" if most != NO_LIMIT else "")
        + (f"*{multiple}" if multiple != 1 else "")
        for name, least, most, multiple in trails
    )
