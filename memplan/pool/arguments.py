"""Checks on what a program passes to the pool."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from operator import index
from typing import SupportsIndex, TypeVar

from memplan.core.errors import InputError
from memplan.core.limits import INT_LIMIT, MAX_RANK, NO_LIMIT
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.planning.planner import SearchOptions
from memplan.spec.tensors import (
    END,
    Gap,
    Padding,
    PoolSpec,
    Steps,
    TensorRequest,
    Trail,
    Window,
    as_steps,
)

T = TypeVar("T")

Orders = int | Iterable[int | str]
"""One step or several; among several, "end" is the window's last."""


def whole(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, SupportsIndex) and not isinstance(value, bool | Iterable):
        number = index(value)
        if least <= number < INT_LIMIT:
            return number
    raise InputError(f"{name} is {value!r}", f"Give a whole number from {least} to below 2^62.")


def optional_whole(name: str, value: object, least: int = 0) -> int | None:
    return None if value is None else whole(name, value, least)


def _several(values: object) -> Iterable[object]:
    """The items of a collection; text, or a NumPy array without dimensions, is one item."""
    if isinstance(values, str | bytes) or getattr(values, "ndim", None) == 0:
        return [values]
    return values if isinstance(values, Iterable) else [values]


def dimensions(name: str, values: int | Iterable[int]) -> tuple[int, ...]:
    items = [values] if isinstance(values, Set | Mapping) else _several(values)  # no order
    dims = tuple(whole(f"an entry of {name}", value) for value in items)
    if len(dims) > MAX_RANK:
        raise InputError(f"{name} has rank {len(dims)}", f"Use at most {MAX_RANK} dimensions.")
    return dims


def names(name: str, values: object) -> tuple[str, ...]:
    """One name, several or None, without repeats."""
    found: dict[str, None] = {}
    for item in () if values is None else _several(values):
        if not isinstance(item, str):
            raise InputError(f"{name} is {values!r}", "Give a name, or a list of names.")
        found[item] = None
    return tuple(found)


def by_name(name: str, values: Mapping[str, T] | None) -> Mapping[str, T]:
    if values is None:
        return {}
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise InputError(f"{name} is not a mapping from names", "Give a dict with text keys.")
    return values


def search_options(options: object) -> SearchOptions:
    if options is None:
        return SearchOptions()
    if not isinstance(options, SearchOptions):
        raise InputError(f"options is {options!r}", "Give a memplan.SearchOptions.")
    return options


def steps(orders: Orders) -> Steps:
    items = _several(orders)
    return as_steps(END if order == "end" else whole("an exec_order", order) for order in items)


def padding(pairs: Iterable[Iterable[int]], request: TensorRequest) -> Padding:
    given = pairs if isinstance(pairs, Iterable) else [pairs]
    sides = [dimensions("padding", pair) for pair in given]
    if sides and [len(pair) for pair in sides] != [2] * len(request.dims or ()):
        raise InputError(
            f"padding is {sides}, and dims are {request.dims}",
            "Give dims, and one (before, after) pair of element counts for each.",
        )
    if not any(map(any, sides)):
        return ()
    if request.element.is_packed:
        raise InputError(
            f"{request.element} is packed, so it cannot be padded", "Use larger dims, or pad_to."
        )
    return tuple((before, after) for before, after in sides)


def gaps(given: object, request: TensorRequest) -> tuple[Gap, ...]:
    found = []
    for item in _several(given):
        numbers = [whole("an entry of a gap", value) for value in _several(item)]
        if len(numbers) not in (2, 4) or numbers[1] < numbers[0]:
            raise InputError(
                f"a gap of {quoted(request.name)} is {item!r}",
                "Give a list of (first, last), both included; or of (first, last, start, stop) "
                "to hold the bytes [start, stop) meanwhile.",
            )
        found.append(Gap(*numbers))
    return tuple(found)


def trails(distances: Mapping[str, int] | None) -> tuple[Trail, ...]:
    return tuple(
        Trail(name, whole(f"the distance from {quoted(name)}", distance, -NO_LIMIT))
        for name, distance in by_name("trail", distances).items()
    )


def layout(name: object, shape: Sequence[int]) -> str:
    """NHWC is also what tensors of other ranks report."""
    upper = str(name).upper()
    if upper not in ("NHWC", "NCHW"):
        raise InputError(f"layout is {name!r}", "Give 'NHWC' or 'NCHW'.")
    if upper == "NCHW" and len(shape) != 4:
        raise InputError(f"layout NCHW does not suit dims {shape}", "Use it with four dimensions.")
    return upper


def split_window(text: str) -> list[str]:
    """The steps in `0:2`, `0,2`, `0..2` or `0-2`, as text."""
    return re.split(r"[:,]|\.\.|(?<=[0-9])-", text)


def window(start: object, end: object) -> Window:
    first, last = whole("the window's start", start), whole("the window's end", end)
    if last < first:
        raise InputError(
            f"the window ends at step {last}, before its start at step {first}",
            "Give the first step, then the last; both are included.",
        )
    return first, last


def pool_specs(pools: Sequence[PoolSpec], alignment: int | None) -> list[PoolSpec]:
    """The pools, at least one, with `alignment` for those that name none."""
    is_list = isinstance(pools, Sequence) and all(isinstance(pool, PoolSpec) for pool in pools)
    if not is_list:
        raise InputError(f"pools is {pools!r}", "Give a list of memplan.PoolSpec.")
    if len({pool.name for pool in pools}) < len(pools):
        raise InputError("two pools have the same name", "Give each pool its own.")
    return [
        PoolSpec(
            pool.name,
            None if pool.capacity is None else parse_bytes(pool.capacity),
            optional_whole("alignment", alignment if pool.alignment is None else pool.alignment, 1),
            whole("pad_to", pool.pad_to, 1),
            whole("base", pool.base),
        )
        for pool in pools or [PoolSpec()]
    ]
