"""From a layout of each method alone to the one that is written into a program."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from memplan.core.errors import UnsafeLayoutError
from memplan.formats.pte.reader import Memory, Parsed
from memplan.formats.pte.sharing import Buffer, Occupant, share_memory
from memplan.planning.layout import check_layout
from memplan.pool.layout import PoolLayout, TensorLayout


def with_shared_buffers(parsed: Parsed, layout: TensorLayout) -> TensorLayout:
    """The layout with the changes that methods need in order to share their buffers as before."""
    if len(parsed.methods) < 2 or not layout.valid or layout.spec.window:
        return layout
    pools = dict(zip(parsed.memories, layout.pools, strict=False))
    by_id: defaultdict[int, dict[Memory, PoolLayout]] = defaultdict(dict)
    for memory, pool in pools.items():
        by_id[memory.id][memory] = pool
    for shared in by_id.values():
        offsets = share_memory(*_contents(parsed, layout, shared))
        for memory, pool in shared.items():
            own, offsets = offsets[: len(pool.roots)], offsets[len(pool.roots) :]
            if not np.array_equal(own, pool.offsets):
                pools[memory] = _moved(pool, own)
    return replace(layout, pools=list(pools.values())) if pools else layout


def _contents(
    parsed: Parsed, layout: TensorLayout, pools: dict[Memory, PoolLayout]
) -> tuple[list[Buffer], list[Occupant]]:
    """What the methods have in one memory."""
    buffers: list[Buffer] = []
    occupants, schedule = [], layout.schedule
    readers = {reader.number: reader for reader in parsed.methods}
    for memory, pool in pools.items():
        number_of = {root: i for i, root in enumerate(pool.roots.tolist(), len(buffers))}
        columns = pool.offsets, pool.problem.size, pool.problem.alignment
        buffers += (Buffer(memory.method, *row) for row in np.transpose(columns).tolist())
        reader = readers[memory.method]
        outputs = set(reader.flow.outputs)
        for storage in reader.flow.storages:
            if (location := storage.tensor.location) and location.memory == memory.id:
                name, distance = reader.place_of(storage)
                number = number_of[schedule.groups.root_of(schedule.index[name])]
                roles = storage.role == "state", storage.role == "input", storage in outputs
                nbytes = storage.tensor.nbytes
                occupants.append(Occupant(number, distance, nbytes, location.offset, *roles))
    return buffers, occupants


def _moved(pool: PoolLayout, offsets: list[int]) -> PoolLayout:
    found = check_layout(pool.problem, offsets, stop=pool.stop)
    if not found.valid:
        raise UnsafeLayoutError("the methods' common layout is unsafe", "Please report this.")
    return pool.with_layout(found)
