"""Spans: boxes of elements, given as [begin, end) along each dimension."""

from collections.abc import Iterable

from memplan.core.errors import InputError
from memplan.runtime.elements import Dims, dimension, entries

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
    """`inner`, which counts from the origin of `outer`, counted as `outer` is."""
    return tuple((at + b, at + e) for (b, e), (at, _) in zip(inner, outer, strict=True))
