"""A plan as macros for C and C++."""

from collections.abc import Iterator, Mapping, Sequence
from math import gcd, lcm

from memplan.core.text import quoted, step_range
from memplan.formats.base import Export
from memplan.formats.c.text import comment, comment_block, prefix_for, words
from memplan.pool.layout import PlacedTensor
from memplan.spec.model import Spec
from memplan.spec.tensors import Transfer


def write(spec: Spec, export: Export) -> Iterator[str]:
    """Every macro starts with the prefix and an underscore; by default, with the input's name."""
    return _header(spec, export, prefix_for(spec.name, export.prefix))


def _header(spec: Spec, export: Export, prefix: str) -> Iterator[str]:
    pools, placed = (
        export.layout.pools,
        [row for row in export.layout.table if row.pool is not None],
    )
    several = len(pools) > 1
    arenas = [f"{pool.name}_arena" if several else "arena" for pool in pools]
    whole = ["tensor_arena"] * (export.arena_bytes is not None)
    names = _unique([*whole, *arenas, *(row.name for row in placed)])
    stems = [f"{prefix}_{stem}" for stem in names]
    whole_stem = stems.pop(0) if whole else ""
    indices = {pool.name: f"{stems[i]}_INDEX" for i, pool in enumerate(pools)}

    yield from comment_block(_remarks(spec, export))
    yield f"#ifndef {prefix}_MEMPLAN_H\n#define {prefix}_MEMPLAN_H\n"
    if not export.layout.valid:
        yield '\n#error "This layout is unsafe. Run memplan analyze to see why."\n'
    if export.arena_bytes is not None:
        about = f"The arena to give the runtime for the model file as it is, {export.arena_scope}"
        yield f"\n/* {comment(about)} */\n#define {whole_stem}_SIZE {export.arena_bytes}u\n"
    for i, pool in enumerate(pools):
        yield "\n"
        if several:
            yield f"/* Pool {comment(pool.name)} */\n#define {stems[i]}_INDEX {i}\n"
        caution = " /* tensors only: see the warning above */" if export.is_part_of_arena else ""
        alignment = lcm(*set(pool.problem.alignment.tolist()))
        yield f"#define {stems[i]}_SIZE {pool.peak_bytes}u{caution}\n"
        if base := pool.spec.base:
            yield "/* The offsets are aligned only if the arena starts at this address. */\n"
            yield f"#define {stems[i]}_BASE {base:#x}u\n"
            alignment = gcd(alignment, base)
        yield f"#define {stems[i]}_ALIGNMENT {alignment}u\n"
    for row, stem in zip(placed, stems[len(pools) :], strict=True):
        yield from _tensor(row, stem)
        if several:
            yield f"#define {stem}_POOL {indices[str(row.pool)]}\n"
    if export.transfers:
        stem_of = dict(zip((row.name for row in placed), stems[len(pools) :], strict=True))
        yield from _transfers(export.transfers, stem_of, prefix)
    yield f"\n#endif /* {prefix}_MEMPLAN_H */\n"


def _remarks(spec: Spec, export: Export) -> Iterator[str]:
    yield (
        f"The memory plan of {quoted(spec.name)}, made by memplan with planner "
        f"{quoted(export.layout.planner)}. Offsets, sizes and strides are in bytes. A tensor that "
        "takes no arena memory, such as a constant, is not listed."
    )
    if export.arena_bytes is not None:
        yield (
            "WARNING: give the runtime an arena of TENSOR_ARENA_SIZE. ARENA_SIZE covers the "
            "planned tensors only, and is TOO SMALL for that."
        )
    elif export.is_part_of_arena:
        yield (
            "WARNING: the arena size below covers the tensors only. The runtime also keeps "
            "kernel scratch and its own records in its arena, so an arena of this size is TOO "
            "SMALL to hand to it. Export with --device NAME or --measure to get the whole size."
        )
    if spec.symbols:
        yield f"It holds for {', '.join(f'{k} = {v}' for k, v in spec.symbols.items())}."
    if spec.window:
        yield f"It holds for {step_range(*spec.window)} only."
    if any(pool.pieces or pool.trails for pool in export.layout.pools):
        yield (
            "Some tensors share bytes while they are live, as noted below. One that has a gap "
            "must be saved before the gap and restored after it. An output that trails an input "
            "lies over it, so its kernel must be safe at the distance given."
        )
    yield from export.conditions


def _tensor(row: PlacedTensor, stem: str) -> Iterator[str]:
    shares = "" if row.shares is None else f", in the bytes of {row.shares}"
    about = f"{row.name}: {step_range(row.first or 0, row.last or 0)}{shares}"
    yield f"\n/* {comment(about)} */\n"
    if row.pieces == ():
        yield "/* It holds none of its bytes. */\n"
    for first, last, start, stop in row.pieces or ():
        yield f"/* It holds arena bytes [{start}, {stop}) at {step_range(first, last)}. */\n"
    for trail in row.trails:
        yield f"/* It may trail {comment(trail.input)} by {trail.distances}. */\n"
    yield f"#define {stem}_OFFSET {row.offset}u\n#define {stem}_SIZE {row.size}u\n"
    for axis, stride in enumerate(row.strides or ()):
        yield f"#define {stem}_STRIDE_{axis} {stride}u\n"


def _transfers(
    transfers: Sequence[Transfer], stem_of: Mapping[str, str], prefix: str
) -> Iterator[str]:
    yield "\n"
    yield from comment_block(
        [
            "X(offset, size, out, in) for each transfer. Those bytes must be saved by the end of "
            "step 'out', and may be restored from the start of step 'in'. Where in <= out, the "
            "bytes are saved in one iteration and restored in the next. The first iteration then "
            "restores bytes that were never saved, so put the tensor's initial value into the "
            "saved copy, not into the arena.",
            "The step of a branch or a loop comes once, before its body.",
        ]
    )
    yield f"#define {prefix}_TRANSFERS(X)"
    for name, size, _, out, back, _ in transfers:
        yield f" \\\n    X({stem_of[name]}_OFFSET, {size}u, {out}u, {back}u)"
    yield "\n"


def _unique(names: Sequence[str]) -> list[str]:
    """An identifier for each name. A repeat gets a number that no other name leads to."""
    stems = [words(name) or "TENSOR" for name in names]
    taken, counts = set(stems), dict[str, int]()
    for i, stem in enumerate(stems):
        if stem not in counts:
            counts[stem] = 1
            continue
        while stems[i] in taken:
            counts[stem] += 1
            stems[i] = f"{stem}_{counts[stem]}"
        taken.add(stems[i])
    return stems
