"""A diff in words, for reports and for the gate's findings."""

from collections.abc import Iterator

from memplan.analysis.wording import held_steps
from memplan.core.text import listed, quoted, step_range
from memplan.core.units import format_bytes, format_percent
from memplan.pool.layout import PlacedTensor
from memplan.workflows.diff.changes import Change, Diff, Kind

PART_OF_ARENA = (
    "A TFLite model's peak is only its tensors' part of the arena: kernel scratch and the "
    "persistent tail come on top."
)


def signed(count: int) -> str:
    """`+4 KiB`, `-96 B`, `0 B`."""
    return ("+" if count > 0 else "") + format_bytes(count)


def change_text(old: int, new: int) -> str:
    """`+4 KiB (12.5%)`."""
    return signed(new - old) + (
        f" ({format_percent(abs(new - old), old)})" if 0 < old != new else ""
    )


def cause(diff: Diff) -> str:
    """Whether the model, overlaps or the planner changed the peak; empty if none of them did."""
    overlaps = diff.overlap_bytes or 0
    rest, causes = diff.planner_bytes - overlaps, {}
    if diff.model_bytes:
        verb = "rose" if diff.model_bytes > 0 else "fell"
        causes["the model"] = f"live bytes {verb} by {format_bytes(abs(diff.model_bytes))}"
    if overlaps:
        causes["overlaps"] = f"outputs that lie over their inputs save {_more_or_less(-overlaps)}"
    if rest and diff.overlap_bytes is None:
        causes["the planner"] = f"overlaps, holes and alignment account for {signed(rest)}"
    elif rest:
        causes["the planner"] = f"the layout wastes {_more_or_less(rest)} on holes and alignment"
    if not causes:
        return ""
    *clauses, last = ([] if diff.model_bytes else ["live bytes are the same"]) + [*causes.values()]
    return f"{listed(list(causes))}: {', '.join([*clauses, f'and {last}']) if clauses else last}"


def _more_or_less(count: int) -> str:
    return f"{format_bytes(abs(count))} {'more' if count > 0 else 'less'}"


def other_symbols(diff: Diff) -> str:
    """`batch 8 to 32`, for each symbol that has another value now."""
    old, new = diff.old.symbols, diff.new.symbols
    return listed([f"{n} {old[n]} to {new[n]}" for n in new if old.get(n, new[n]) != new[n]])


def describe(change: Change) -> str:
    """What happened to the tensor, such as `resized: 4 KiB to 8 KiB`."""
    return "; ".join(words for kind in change.kinds for words in _describe(change, kind))


def _describe(change: Change, kind: Kind) -> Iterator[str]:
    old, new = change.old, change.new
    if old is None or new is None:
        yield from (f"{kind}: {format_bytes(r.size)}, {_steps(r)}" for r in (old, new) if r)
        if shared := change.new_overlap_bytes or change.old_overlap_bytes:
            yield f"{'overlaps' if new else 'overlapped'} its input by {format_bytes(shared)}"
    elif kind == "renamed":
        yield f"renamed from {quoted(old.name)}"
    elif kind == "resized":
        a, b = (old.size, new.size) if old.size != new.size else (old.extent, new.extent)
        sizes = format_bytes(a), format_bytes(b)
        sizes = (f"{a:,} B", f"{b:,} B") if sizes[0] == sizes[1] else sizes
        yield f"{'resized' if old.size != new.size else 'reserves'}: {sizes[0]} to {sizes[1]}"
    elif kind in ("longer", "shorter", "moved"):
        yield f"{kind}: {_steps(new)}, was {_steps(old).removeprefix('steps ')}"
    elif kind == "repooled":
        yield f"in pool {new.pool}, was in {old.pool}"
    elif kind == "regrouped":
        yield "has its own buffer" if new.shares is None else f"lies in {quoted(new.shares)}"
    elif kind == "pieces":
        yield f"holds {_pieces(new)}; before, it held {_pieces(old)}"
    elif kind == "trails":
        yield _overlap(change.old_overlap_bytes, change.new_overlap_bytes)
    else:
        yield f"unchanged, but {'now' if kind == 'joined' else 'no longer'} live at the peak"


def _pieces(row: PlacedTensor) -> str:
    if row.pieces is None:
        return "all its bytes throughout"
    sizes = [
        f"{format_bytes(stop - start)} at {step_range(a, b)}"
        for a, b, start, stop in row.pieces[:3]
    ]
    return listed(sizes, total=len(row.pieces)) if sizes else "nothing"


def _overlap(old: int | None, new: int | None) -> str:
    if old is None or new is None:
        return f"may {'now' if new is None else 'no longer'} overlap its input"
    if not new:
        return f"no longer overlaps its input, which saved {format_bytes(old)}"
    was = f", was {format_bytes(old)}" if old else ""
    return f"overlaps its input by {format_bytes(new)}{was}"


def _steps(row: PlacedTensor) -> str:
    return "without memory" if row.first is None else held_steps(row)
