"""An XLA dump as a spec: a pool for each temporary heap, with XLA's offsets as its stored plan."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import gcd
from pathlib import Path

from memplan.core.dtypes import parse_dtype
from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.limits import MAX_RANK
from memplan.core.text import counted, listed, quoted
from memplan.formats.base import Reading
from memplan.formats.xla.dump import Dump, read_dump
from memplan.formats.xla.files import Module, choose_module
from memplan.formats.xla.sharing import find_sharing
from memplan.formats.xla.text import Allocation, Value
from memplan.spec.model import Note, ReadOptions, Spec
from memplan.spec.tensors import Gap, PoolSpec, TensorRequest, as_steps

_LEAST_ALIGNMENT, _CPU_ALIGNMENT, _GPU_ALIGNMENT = 16, 64, 256
_POOL_NAMES = {0: "temp", 5: "temp-host"}
"""By color, which is XLA's number for a memory space."""
_ARRAY = re.compile(r"(\w+)\[((?:\d{1,18},?)*)\]")
_ELEMENT_TYPES = {"pred": "bool", "c64": "complex64", "c128": "complex128"}
_DUMPED_FILE = re.compile(r"(?:\d+\.)?module_\d+\.")


def read(source: Source, options: ReadOptions) -> Reading:
    module = choose_module(source, options.module)
    dump = read_dump(module, Source.open(module.path) if source.is_folder else source)
    heaps = [allocation for allocation in dump.allocations if allocation.is_heap]
    tensors, pools, assumed = list[TensorRequest](), [], []
    for heap, name in zip(heaps, _pool_names(heaps), strict=True):
        pools.append(PoolSpec(name, alignment=options.alignment or _alignment(heap, module)))
        sharing = find_sharing(heap.values, dump)
        own = [tensor for buffer in sharing.buffers for tensor in _buffer(buffer, dump)]
        tensors += (t._replace(pools=(name,)) for t in (*own, *_padding(heap, name)))
        assumed += sharing.assumed
    others = [each for each in dump.allocations if not each.is_heap and not each.is_thread_local]
    tensors += (_unmanaged(each, dump) for each in others)
    return Reading(
        Spec(
            module.name,
            tensors,
            pools=pools or [PoolSpec("temp")],
            step_names=dump.step_names,
            notes=[_assumed_note(assumed, dump)] if assumed else [],
            runtime="xla",
            companions=tuple(Path(f) for f in source.files if _DUMPED_FILE.match(Path(f).name)),
        )
    )


def _pool_names(heaps: Sequence[Allocation]) -> Iterator[str]:
    """Allocations' own numbers change with the count of parameters, so they are not used."""
    seen = Counter[int]()
    for heap in heaps:
        seen[heap.color] += 1
        name = _POOL_NAMES.get(heap.color, f"temp-color{heap.color}")
        yield name if seen[heap.color] == 1 else f"{name}-{seen[heap.color]}"


def _alignment(heap: Allocation, module: Module) -> int:
    """A dump does not state it, and releases differ, so it is the most that the offsets show.

    Where they show more than XLA asks for in main memory, that is chance.
    """
    back_end = re.search(r"(cpu|gpu)_after_optimizations$", module.stem)
    most = _CPU_ALIGNMENT if back_end and back_end[1] == "cpu" else _GPU_ALIGNMENT
    common = gcd(*(value.offset for value in heap.values)) or most
    if heap.color:
        return common & -common
    return max(gcd(common, most), _LEAST_ALIGNMENT if back_end else 1)


def _buffer(values: Sequence[Value], dump: Dump) -> Iterator[TensorRequest]:
    """Each value is written over the one before it. Between the two, the buffer is free.

    A value of unknown origin, such as the zeros that a loop starts from, takes the buffer's.
    """
    origins = [_origin(value, dump) for value in values]
    shared_origin = next(filter(None, origins), "")
    ranges = [dump.ranges[value.defined_at] for value in values]
    for i, value in enumerate(values):
        last, next_first = ranges[i][1], ranges[i + 1][0] if i + 1 < len(values) else 0
        yield _tensor(value, value.size)._replace(
            module=origins[i] or shared_origin,
            orders=as_steps(ranges[i]),
            continuous=True,
            stored_offset=value.offset,
            in_place=values[i - 1].name if i else None,
            gaps=(Gap(last + 1, next_first - 1),) if last + 1 < next_first else (),
        )


def _padding(heap: Allocation, pool: str) -> Iterator[TensorRequest]:
    """The bytes that XLA allocates above its highest value."""
    top = max(value.offset + value.size for value in heap.values)
    if top < heap.size:
        yield TensorRequest(
            f"{pool}/padding",
            size=heap.size - top,
            lifespan=Lifespan.MAX,
            alignment=1,
            stored_offset=top,
            place=heap.place,
        )


def _unmanaged(allocation: Allocation, dump: Dump) -> TensorRequest:
    """An allocation outside the heap, named for the parameter, output or constant that it is for.

    XLA may also keep temporaries in it, before an output is written or after a donated parameter
    is read. Those take no memory of their own.
    """
    largest = max(value.size for value in allocation.values)
    values = [value for value in allocation.values if value.size == largest]
    values.sort(key=lambda value: dump.ranges.get(value.defined_at, (0, 0)))
    owner = values[0] if ", parameter " in allocation.properties else values[-1]
    return _tensor(owner, allocation.size)._replace(
        lifespan=Lifespan.UNMANAGED, module=_origin(owner, dump)
    )


def _tensor(value: Value, size: int) -> TensorRequest:
    """It has dims only if they give XLA's size, which they do not for a tuple or a tiled layout."""
    tensor = TensorRequest(value.name, size=size, place=value.place)
    if not (array := _ARRAY.match(value.shape)):
        return tensor
    try:
        dtype = parse_dtype(_ELEMENT_TYPES.get(array[1], array[1]))
    except InputError:
        return tensor
    dims = tuple(map(int, re.findall(r"\d+", array[2])))
    is_dense = len(dims) <= MAX_RANK and dtype.bytes_for(dims) == size
    return tensor._replace(dims=dims, dtype=dtype, size=0) if is_dense else tensor


def _origin(value: Value, dump: Dump) -> str:
    """The operation that it came from. A copy that XLA added is named for what it copies."""
    instruction = dump.instructions.get(value.defined_at.instruction)
    if instruction and instruction.opcode == "copy" and not instruction.op_name:
        copied = dump.instructions.get(instruction.operand)
        return f"copy of {copied.op_name}" if copied and copied.op_name else ""
    return instruction.op_name if instruction else ""


def _assumed_note(values: Sequence[Value], dump: Dump) -> Note:
    names = tuple(value.name for value in values)
    why = "The dump shows no loop, branch or in-place instruction that explains it."
    if not dump.uses or (not dump.control_flow and any(value.is_phi for value in values)):
        why = "Give the dump's whole folder: its HLO text and its list of values can confirm it."
    shown = listed([quoted(name) for name in names[:3]], 3, len(names))
    message = (
        f"memplan assumes from XLA's offsets alone that {counted(len(names), 'value')} may share "
        f"a buffer with others: {shown}. {why}"
    )
    return Note("assumed-sharing", "warning", message, names)
