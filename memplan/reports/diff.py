"""The report of a `Diff`."""

from collections.abc import Iterator, Sequence

from memplan.core.folding import fold, left_out
from memplan.core.text import counted
from memplan.core.units import format_bytes, format_exact
from memplan.formats.plans import occupancy_fields
from memplan.pool.layout import PlacedTensor
from memplan.reports.analysis.rows import source_of
from memplan.reports.blocks import (
    Block,
    Cell,
    Column,
    Facts,
    Heading,
    Paragraph,
    Table,
    Tone,
    Toned,
)
from memplan.reports.render import render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.workflows.diff.changes import Change, Diff
from memplan.workflows.diff.snapshot import Snapshot
from memplan.workflows.diff.wording import (
    PART_OF_ARENA,
    cause,
    change_text,
    describe,
    other_symbols,
    signed,
)

FORMATS = ("text", "json", "markdown", "html")
DEFAULT_ROWS = 20


def render_diff(diff: Diff, format: str, limit: int | None, terminal: Terminal) -> Iterator[str]:
    """As text, Markdown or JSON. `limit` cuts the table of changes; JSON has them all."""
    if format == "json":
        return render_json(_document(diff))
    return render_blocks(diff_blocks(diff, limit), format, terminal, tensors_of(diff))


def tensors_of(diff: Diff) -> Iterator[str]:
    return (row.name for side in (diff.old, diff.new) for row in side.tensors)


def diff_blocks(diff: Diff, limit: int | None = DEFAULT_ROWS) -> Iterator[Block]:
    old, new = diff.old, diff.new
    title = new.name if old.name == new.name else f"{old.name} to {new.name}"
    change = change_text(old.peak_bytes, new.peak_bytes) if diff.change_bytes else "unchanged"
    finding = ", OVER BUDGET" if new.excess_bytes else ""
    finding = ", UNSAFE" if not new.valid else ", DOES NOT RUN" if not new.runs else finding
    if new.has_errors and not finding:
        finding = ", WITH ERRORS that 'memplan analyze' lists"
    tone: Tone = "bad" if finding else _tone(diff.change_bytes, "strong")
    scopes_differ = old.arena_scope != new.arena_scope
    facts = [("Old", _side(old, scopes_differ)), ("New", _side(new, scopes_differ))]
    was, now = old.arena_bytes, new.arena_bytes
    if was is not None and now is not None and not scopes_differ:
        whole = change_text(was, now) if was != now else "unchanged"
        tone = "bad" if finding else _tone(now - was, "strong")
        yield Heading(f"{title}: arena {whole} {new.arena_scope}{finding}", tone, 1)
        facts.append(("Peak", change))
    else:
        yield Heading(f"{title}: peak {change}{finding}", tone, 1)
    facts += [("Cause", cause(diff)), ("Symbols", other_symbols(diff))]
    yield Facts([fact for fact in facts if fact[1]])
    if len(diff.pools) > 1:
        yield Table(
            [Column("Pool", "name"), *(Column(t, "number") for t in ("Old", "New", "Change"))],
            [
                [name, f"{was:,}", f"{now:,}", change_text(was, now)]
                for name, was, now, *_ in diff.pools
            ],
        )
    yield from module_tables(diff, limit)
    if diff.changes or diff.change_bytes:
        yield changes_table(diff, limit)
    else:
        yield Paragraph("No tensor differs in name, size or lifetime.")
    if assumption := new.usage.assumption or old.usage.assumption:
        yield Paragraph(assumption, "quiet")
    if old.budgeted or new.budgeted:
        words = "The saved report holds the upstream figure, so that one is compared. Save it again"
        yield Paragraph(f"{words} to compare the figure for any SDK.", "quiet")
    if any(not side.usage.is_arena_known for side in (old, new)):
        yield Paragraph(PART_OF_ARENA, "quiet")


def _side(side: Snapshot, with_scope: bool) -> str:
    words = [format_exact(side.peak_bytes), counted(len(side.tensors), "tensor")]
    if side.arena_bytes is not None:
        scope = f" {side.arena_scope}" if with_scope else ""
        words[0] = f"arena {format_exact(side.arena_bytes)}{scope}, peak {words[0]}"
    if side.usage.is_recorded:
        words.append(f"the allocator needed {format_bytes(side.usage.total_bytes)}")
    else:
        words.append(f"planner {side.planner}")
    if not side.valid:
        words.append("unsafe")
    if side.excess_bytes:
        words.append(f"{format_bytes(side.excess_bytes)} over budget")
    return ", ".join(words)


def _tone(change_bytes: int, otherwise: Tone = "plain") -> Tone:
    return "warning" if change_bytes > 0 else "good" if change_bytes else otherwise


def module_tables(diff: Diff, limit: int | None) -> Iterator[Table]:
    """Which parts of the user's program have more or less live at the peak, if the inputs tell."""
    if not diff.modules:
        return
    names = [module or "(unknown)" for module, _, _ in diff.modules]
    sizes = [(old, new) for _, old, new in diff.modules]
    growth = [new - old for old, new in sizes]
    families = fold(names, sizes, limit, list(map(abs, growth)), cover_the_rest=True)
    rows: list[list[Cell]] = []
    for name, members in families:
        old, new = map(sum, zip(*(sizes[i] for i in members), strict=True))
        change = Toned(signed(new - old), _tone(new - old))
        rows.append([change, format_bytes(old), format_bytes(new), name])
    rest = left_out(families, growth)
    note = f"and {len(rest):,} more, {signed(sum(rest))}. --all lists them." if rest else ""
    numbers = (Column(title, "number") for title in ("At the peak", "Old", "New"))
    yield Table([*numbers, Column("From", "prose")], rows, note)


def changes_table(diff: Diff, limit: int | None) -> Table:
    """Each tensor's effect in bytes, then the rest, so that the column adds up to the total."""
    changes, effects = diff.changes, [change.effect_bytes for change in diff.changes]
    likeness = ((change.kinds, change.effect_bytes, _sizes(change)) for change in changes)
    names, weights = [change.name for change in changes], list(map(abs, effects))
    families = fold(names, likeness, limit, weights, cover_the_rest=True)
    rows: list[list[Cell]] = []
    for name, members in families:
        family = [changes[i] for i in members]
        words = _words(family)
        if source := source_of(row for change in family if (row := change.new or change.old)):
            words += f" (from {source})"
        rows.append([_effect(sum(effects[i] for i in members)), name, words])

    def add(effect: int, name: str, words: str) -> None:
        rows.append([_effect(effect), Toned(name, "quiet"), Toned(words, "quiet")])

    if hidden := left_out(families, effects):
        add(sum(hidden), f"({len(hidden):,} more)", "--all lists them")
    for pool in diff.pools:
        where = f" in {pool.name}" if len(diff.pools) > 1 else ""
        if pool.shift_bytes < 0:
            add(pool.shift_bytes, "(peak moved)", f"step {pool.new_step} had this to spare{where}")
        elif pool.shift_bytes:
            add(pool.shift_bytes, "(peak moved)", f"another step is now the tightest{where}")
        if pool.holes_bytes:
            causes = "holes and alignment"
            if diff.overlap_bytes is None:
                causes = f"overlaps, {causes}"
            add(pool.holes_bytes, "(planner)", f"{causes}{where}")
    total = f"{diff.change_bytes:+,}" if diff.change_bytes else "0"
    rows.append([Toned(total, "strong"), Toned("(total)", "strong"), signed(diff.change_bytes)])
    return Table(
        [Column("Effect", "number"), Column("Tensor", "tensor"), Column("Change", "prose")], rows
    )


def _sizes(change: Change) -> tuple[int, int]:
    return change.old.size if change.old else 0, change.new.size if change.new else 0


def _words(family: Sequence[Change]) -> str:
    """What happened to one tensor, or to a family of them."""
    first = describe(family[0])
    if all(describe(change) == first for change in family):
        return f"each {first}" if family[1:] else first
    if all(change.kinds == ("trails",) for change in family):
        overlaps = [(c.old_overlap_bytes or 0, c.new_overlap_bytes or 0) for c in family]
        was, now = (format_bytes(sum(side)) for side in zip(*overlaps, strict=True))
        if all(None not in (c.old_overlap_bytes, c.new_overlap_bytes) for c in family):
            return f"overlap their inputs by {now} in all, was {was}"
        return "their overlaps with their inputs may have changed"
    kinds = ", ".join(dict.fromkeys(kind for change in family for kind in change.kinds))
    old, new = map(sum, zip(*map(_sizes, family), strict=True))
    sizes = " to ".join(format_bytes(size) for size in dict.fromkeys([old, new]) if size)
    return f"{kinds}: {sizes} in all" if sizes else kinds


def _effect(count: int) -> Toned:
    return Toned(f"{count:+,}" if count else "0", _tone(count, "quiet"))


def _document(diff: Diff) -> dict[str, object]:
    return {
        "old": _side_document(diff.old),
        "new": _side_document(diff.new),
        **figures_document(diff),
        "pools": (pool._asdict() for pool in diff.pools),
        **({"modules": [module._asdict() for module in diff.modules]} if diff.modules else {}),
        "changes": map(change_document, diff.changes),
    }


def _side_document(side: Snapshot) -> dict[str, object]:
    keys = "name", "planner", "window", "symbols", "peak_bytes", "live_bytes", "valid"
    return {key: getattr(side, key) for key in (*keys, "arena_bytes")}


def figures_document(diff: Diff | None) -> dict[str, object]:
    """The change, split by its cause and then by where it shows. All null without a diff."""
    keys = "change", "model", "planner", "overlap", "tensors", "shift", "holes"
    return {f"{key}_bytes": diff and getattr(diff, f"{key}_bytes") for key in keys}


def change_document(change: Change) -> dict[str, object]:
    return {
        **change._asdict(),
        "old": change.old and _tensor_document(change.old),
        "new": change.new and _tensor_document(change.new),
    }


def _tensor_document(tensor: PlacedTensor) -> dict[str, object]:
    keys = "name", "pool", "offset", "size", "extent", "first", "last", "shares"
    fields = {key: getattr(tensor, key) for key in keys}
    if tensor.module:
        fields["module"] = tensor.module
    return fields | occupancy_fields(tensor.pieces, tensor.trails)
