"""IREE's log as a spec: pools for its transient memory, with IREE's offsets as the stored plan."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import lcm
from typing import NamedTuple

from memplan.core.errors import MAX_FAULTS, Fault, InputError, LimitError, Place
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT
from memplan.core.text import listed, quoted
from memplan.formats.base import Bounds, Reading, bound_remedy, modules_matching, set_options
from memplan.formats.iree.allocations import TRANSIENT, Allocation, Slice, find_allocations
from memplan.formats.iree.layout import offsets_of
from memplan.formats.iree.log import Function, find_functions
from memplan.planning.planners.frameworks import IREE
from memplan.spec.model import Note, ReadOptions, Spec
from memplan.spec.tensors import PoolSpec, TensorRequest, as_steps


class _Buffer(NamedTuple):
    """A slice, or an allocation that is no pack."""

    name: str
    slice: Slice


def read(source: Source, options: ReadOptions) -> Reading:
    functions = _chosen(source.parse(find_functions), options.module, Place(source.name))
    buffers: dict[Allocation, list[_Buffer]] = {}
    pools, symbols = [], set[str]()
    for name, function in zip(_names(functions), functions, strict=True):
        allocations, own_symbols = find_allocations(function, options.symbols)
        symbols.update(own_symbols)
        buffers |= _named_buffers(name, allocations)
        for number, pool in enumerate(_pools(allocations), 1):
            pools.append((name if number == 1 else f"{name}-{number}", pool))

    every = [buffer for own in buffers.values() for buffer in own]
    sizes, bounded = _sizes(every, options, Place(source.name))
    alignment = _alignment(source, options)
    tensors = [t for pool in pools for t in _transients(*pool, buffers, sizes, alignment)]
    tensors += (
        TensorRequest(name, size=sizes[name], lifespan=Lifespan.UNMANAGED, place=each.place)
        for allocation, own in buffers.items()
        if allocation.kind != TRANSIENT
        for name, each in own
    )
    spec = Spec(
        source.stem,
        tensors,
        pools=[PoolSpec(name, None, alignment, alignment) for name in dict(pools) or [TRANSIENT]],
        symbols={name: options.symbols[name] for name in sorted(symbols & options.symbols.keys())},
        notes=[_bounded_note(bounded)] if bounded else [],
        runtime="iree",
    )
    unmatched = set(Bounds(options.bounds).unmatched(bounded))
    return Reading(spec, bounds_used=options.bounds.keys() - unmatched)


def _chosen(functions: list[Function], pattern: str | None, place: Place) -> list[Function]:
    names = [function.name or "initializer" for function in functions]
    chosen = modules_matching(pattern, {i: [name] for i, name in enumerate(names)})
    if pattern is not None and not chosen:
        cause = f"--module {quoted(pattern)} matches no function that allocates memory"
        remedy = f"This log has {listed(list(dict.fromkeys(names)), 20) or 'none'}."
        raise InputError(cause, remedy, place)
    return [functions[i] for i in chosen]


def _names(functions: Sequence[Function]) -> Iterator[str]:
    """Initializers have no names, and come first."""
    for i, function in enumerate(functions):
        yield function.name or f"initializer{i or ''}"


def _named_buffers(
    function: str, allocations: Sequence[Allocation]
) -> dict[Allocation, list[_Buffer]]:
    """Slices have no names, so they are numbered, as in `main/transient0/slice3`."""
    seen, named = Counter[str](), {}
    for allocation in allocations:
        name = f"{function}/{allocation.kind}{seen[allocation.kind]}"
        seen[allocation.kind] += 1
        named[allocation] = [
            _Buffer(f"{name}/slice{i}" if allocation.is_pack else name, each)
            for i, each in enumerate(allocation.slices)
        ]
    return named


def _pools(allocations: Sequence[Allocation]) -> list[list[Allocation]]:
    """Each transient allocation has a pool, unless it can take over one that was released."""
    pools: list[list[Allocation]] = []
    for each in allocations:
        if each.kind == TRANSIENT:
            free = (p for p in pools if p[-1] in each.follows and p[-1].device == each.device)
            if pool := next(free, None):
                pool.append(each)
            else:
                pools.append([each])
    return pools


def _sizes(
    buffers: Sequence[_Buffer], options: ReadOptions, place: Place
) -> tuple[dict[str, int], list[str]]:
    """The bytes of each buffer, and the names of those whose size is a bound."""
    bounds, sizes, bounded = Bounds(options.bounds), {}, []
    unset, faults = set[str](), []
    for name, each in buffers:
        if each.size.value is not None and each.size.value >= 0:
            sizes[name] = each.size.value
        elif (bound := bounds.of(name)) is not None:
            sizes[name] = bound
            bounded.append(name)
        elif each.size.is_opaque or each.size.value is not None:
            cause = f"the size of {quoted(name)}, {each.size_name}, is only known at run time"
            faults.append(Fault(cause, bound_remedy(name), each.place))
        else:
            unset |= each.size.symbols - options.symbols.keys()
    if unset:
        cause = f"sizes depend on dynamic dimensions of the arguments: {listed(sorted(unset))}"
        faults.insert(0, Fault(cause, f"Add {set_options(sorted(unset))}.", place))
    if faults:
        raise InputError.of(faults[:MAX_FAULTS])
    if sum(sizes.values()) >= INT_LIMIT // 2:
        raise LimitError("the sizes are too large to add up", "Set smaller dimensions.", place)
    return sizes, bounded


def _alignment(source: Source, options: ReadOptions) -> int:
    """IREE's default, unless the user or the log's resource configuration asks for more."""
    stated = re.findall(r"min_buffer_\w+_alignment = ([1-9]\d{0,8})\b", source.text())
    return lcm(IREE.policy.alignment, options.alignment or 1, *map(int, stated))


def _transients(
    pool: str,
    allocations: Sequence[Allocation],
    buffers: dict[Allocation, list[_Buffer]],
    sizes: dict[str, int],
    alignment: int,
) -> Iterator[TensorRequest]:
    """Each pack counts its steps from 0, so those of a later one in the pool are moved up."""
    start = 0
    for allocation in allocations:
        own = buffers[allocation]
        offsets = offsets_of(allocation.slices, [sizes[name] for name, _ in own], alignment)
        for (name, each), offset in zip(own, offsets, strict=True):
            yield TensorRequest(
                name,
                size=sizes[name],
                orders=as_steps((start + each.first, start + each.last)),
                continuous=True,
                stored_offset=offset,
                pools=(pool,),
                module=each.writer,
                place=each.place,
            )
        start += max((each.last for each in allocation.slices), default=0) + 1


def _bounded_note(names: Sequence[str]) -> Note:
    shown = listed([quoted(name) for name in names[:3]], 3, len(names))
    message = f"The figures hold only while {shown} stay within the sizes that --bound gives."
    return Note("bounded", "info", message, tuple(names))
