"""What the formulas count with: the passes through a kernel's loops."""

from collections.abc import Callable
from typing import NamedTuple

from memplan.targets.tflm.kernels.base import Axis, Call

Terms = dict[str, int]
"""By name, how often a stretch of a kernel's code runs."""

_MOST_SAMPLED_TAPS = 256


class Work(NamedTuple):
    """What one operator does in one inference."""

    kernel: str
    """The path that it takes, as `coefficients.csv` names it."""
    terms: Terms


Formula = Callable[[Call], Work]


def by_kind(rows: dict[str, Formula]) -> dict[str, Formula]:
    return {kind: formula for kinds, formula in rows.items() for kind in kinds.split()}


def work(call: Call, path: str, terms: Terms, operand: int = 0) -> Work:
    """The work of the kernel that is named by the operator, this operand's type and the path."""
    return Work(f"{call.node.kind} {call.input(operand).type} {path}".rstrip(), terms)


def unrolled(name: str, times: int, length: int, *widths: int) -> Terms:
    """Counts consecutive loops. Each takes a fixed number of elements a pass, and leaves a rest."""
    terms = {name: times}
    for width in widths:
        passes, length = divmod(length, width)
        terms[f"{name}: pass of {width}"] = times * passes
    return terms


def vectors(name: str, times: int, length: int, lanes: int) -> Terms:
    """A loop of MVE, whose last pass may be partly empty."""
    return {name: times, f"{name}: vector": times * -(-length // lanes)}


def memcpy(name: str, times: int, size: int) -> Terms:
    """Counts newlib's `memcpy`. On Armv6-M it copies single bytes unless both ends are aligned."""
    unaligned = {f"{name}: unaligned byte": times * size if size % 4 and times > 1 else 0}
    return unrolled(name, times, size, 64, 16, 4, 1) | unaligned


def cmsis_copy(call: Call, name: str, times: int, size: int) -> Terms:
    """`arm_memcpy_s8`."""
    return vectors(name, times, size, 16) if call.variant == "mve" else memcpy(name, times, size)


def cmsis_fill(call: Call, name: str, times: int, size: int) -> Terms:
    """`arm_memset_s8`."""
    if call.variant == "mve":
        return vectors(name, times, size, 16)
    return unrolled(name, times, size, 16, 4, 1)


def added(*parts: Terms) -> Terms:
    total: Terms = {}
    for terms in parts:
        for name, count in terms.items():
            total[name] = total.get(name, 0) + count
    return total


def taps_inside(axis: Axis) -> int:
    """How many taps of all the windows along an axis lie in the input, and not in its padding."""
    taps, total = range(0, axis.filter, axis.filter // _MOST_SAMPLED_TAPS + 1), 0
    for tap in taps:
        offset = tap * axis.dilation - axis.padding
        first = max(-(offset // axis.stride), 0)
        last = min((axis.input - 1 - offset) // axis.stride, axis.output - 1)
        total += max(last - first + 1, 0)
    return total * axis.filter // len(taps)
