"""Partial shapes, the three rules of broadcasting, and spans: boxes of elements."""

from collections.abc import Iterable
from itertools import zip_longest

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.memory.elements import Dims, dimension, entries

Ranked = tuple[int | None, ...]
Shape = Ranked | None
"""None stands for an unknown dimension, or for a shape whose rank is unknown."""

_MODES = ("none", "numpy", "pdpd")


def parse_shape(shape: object) -> Shape:
    if shape is None:
        return None
    return tuple(None if entry is None else dimension(entry) for entry in entries(shape))


def static(shape: Shape) -> Dims | None:
    """The shape, if all of it is known."""
    return None if shape is None or None in shape else tuple(n for n in shape if n is not None)


def refines(new: Shape, old: Shape) -> bool:
    """Whether `new` keeps the rank and every dimension that `old` knows."""
    if new is None or old is None:
        return old is None
    return len(new) == len(old) and all(b in (None, a) for a, b in zip(new, old, strict=True))


def broadcast(first: Shape, second: Shape, mode: str, axis: int) -> Shape:
    """The shape of an element-wise result, as far as it can be known."""
    rule = str(mode).lower()
    if rule not in _MODES:
        raise InputError(f"unknown broadcast mode {quoted(rule)}", suggest(rule, _MODES))
    if axis != -1 and rule != "pdpd":
        raise InputError(f"mode {quoted(rule)} takes no axis", "Remove it, or use mode 'pdpd'.")
    if first is None or second is None:
        return {"none": second if first is None else first, "numpy": None, "pdpd": first}[rule]
    if rule == "none":
        result, remedy = _merged(first, second), "Give equal shapes."
    elif rule == "numpy":
        result = _stretched(first, second)
        remedy = "Counted from the last, each pair of dimensions must be equal or hold a 1."
    else:
        result = _anchored(first, second, axis)
        remedy = "The second shape, without any 1s at its end, must match the first from 'axis' on."
    if result is None:
        raise InputError(f"{first} and {second} do not broadcast in mode {quoted(rule)}", remedy)
    return result


def _merged(first: Ranked, second: Ranked) -> Ranked | None:
    merged = tuple(b if a is None else a for a, b in zip(first, second, strict=False))
    return merged if refines(merged, first) and refines(merged, second) else None


def _stretched(first: Ranked, second: Ranked) -> Ranked | None:
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))[::-1]
    return _merged(
        tuple(b if a == 1 else a for a, b in pairs), tuple(a if b == 1 else b for a, b in pairs)
    )


def _anchored(first: Ranked, second: Ranked, axis: int) -> Ranked | None:
    if _merged(first, second) is not None:
        return first
    start = len(first) - len(second) if axis == -1 else dimension(axis)
    while second and second[-1] == 1:
        second = second[:-1]
    fits = start >= 0 and _merged(first[start : start + len(second)], second) is not None
    return first if fits else None


Span = tuple[tuple[int, int], ...]
SpanLike = Iterable[tuple[int, int] | slice] | slice | None
"""A pair or a slice per dimension. Dimensions left out at the end are taken whole."""


def parse_span(span: SpanLike, dims: Dims) -> Span:
    """The span, checked to lie within `dims`."""
    given = [] if span is None else entries(span)
    if len(given) > len(dims):
        raise InputError(
            f"the span has {len(given)} dimensions, and what it lies in has {len(dims)}",
            "Give a list with one (begin, end) or slice per dimension.",
        )
    given += [slice(None)] * (len(dims) - len(given))
    parsed = tuple(_range(entry, limit) for entry, limit in zip(given, dims, strict=True))
    for axis, ((begin, end), limit) in enumerate(zip(parsed, dims, strict=True)):
        if not begin <= end <= limit:
            raise InputError(
                f"the span is out of bounds: on axis {axis} it covers {begin} to {end} of {limit}",
                f"Keep begin <= end <= {limit}.",
            )
    return parsed


def _range(entry: object, limit: int) -> tuple[int, int]:
    if isinstance(entry, slice) and entry.step in (None, 1):
        return dimension(entry.start or 0), dimension(limit if entry.stop is None else entry.stop)
    if len(pair := entries(entry)) == 2:
        return dimension(pair[0]), dimension(pair[1])
    raise InputError(
        f"{entry!r} is not a range of elements",
        "Give a list with one (begin, end) or slice per dimension; a slice has no step.",
    )


def lengths(span: Span) -> Dims:
    return tuple(end - begin for begin, end in span)


def nested(inner: Span, outer: Span) -> Span:
    """Converts `inner`, which is relative to `outer`, to the coordinates that `outer` is in."""
    return tuple((at + b, at + e) for (b, e), (at, _) in zip(inner, outer, strict=True))
