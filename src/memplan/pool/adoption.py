"""Taking offsets that were found elsewhere in place of planning."""

from collections.abc import Mapping, Sequence

from memplan.core.errors import MAX_FAULTS, Fault, InputError, MemplanError, suggest
from memplan.core.text import quoted
from memplan.pool.buffers import Buffer, root_offset
from memplan.pool.groups import Groups
from memplan.pool.layout import PoolLayout, fill_pool
from memplan.pool.request import PoolSpec


def adopt_offsets(
    groups: Groups,
    buffers: Sequence[Buffer],
    pools: Sequence[PoolSpec],
    offsets: Mapping[str, int],
    pool_of: Mapping[str, str],
) -> list[PoolLayout]:
    """Verify `offsets`, given by tensor name. They replace any pins."""
    names = dict.fromkeys(request.name for request in groups.requests)
    faults = [
        Fault(
            f"there is an offset for {quoted(name)}, but no such tensor",
            suggest(name, names, "Use the layout that was made for this input."),
        )
        for name in [name for name in offsets if name not in names][:MAX_FAULTS]
    ]
    placed: dict[str, tuple[list[Buffer], list[int]]] = {pool.name: ([], []) for pool in pools}
    for buffer in buffers:
        if len(faults) >= MAX_FAULTS:
            break
        try:
            own, found = placed[_pool(groups, buffer, pools[0].name, pool_of)]
            found.append(_offset(groups, buffer, offsets))
            own.append(buffer if buffer.pin is None else buffer._replace(pin=None))
        except MemplanError as error:
            faults += error.faults
    if faults:
        raise InputError.of(faults)
    layouts = []
    for pool in pools:
        own, found = placed[pool.name]
        layouts.append(PoolLayout.of(pool, own, fill_pool(pool, own).adopt(found)))
    return layouts


def _offset(groups: Groups, buffer: Buffer, offsets: Mapping[str, int]) -> int:
    root = groups.requests[buffer.root]
    if members := groups.members.get(buffer.root):
        given = [offsets.get(groups.requests[i].name) for i in members]
        offset = root_offset(groups, members, given)
    else:
        offset = offsets.get(root.name)
    if offset is None and buffer.size:
        raise InputError(
            f"{quoted(root.name)} has no offset",
            "A layout gives one to every tensor that takes memory. To plan one, use 'analyze'.",
            root.place,
        )
    return offset or 0


def _pool(groups: Groups, buffer: Buffer, default: str, pool_of: Mapping[str, str]) -> str:
    root, allowed = groups.requests[buffer.root], buffer.pools or (default,)
    pool = pool_of.get(root.name, allowed[0] if len(allowed) == 1 else None)
    if pool not in allowed:
        where = "no pool" if pool is None else f"pool {quoted(pool)}"
        raise InputError(
            f"the layout puts {quoted(root.name)} in {where}",
            f"Give it a 'pool' that the tensor allows: {', '.join(allowed)}.",
            root.place,
        )
    return pool
