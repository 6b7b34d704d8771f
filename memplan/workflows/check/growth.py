"""What grew or shrank between two entries of a target, as findings that name who is responsible."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memplan.analysis.result import Diagnostic
from memplan.core.folding import FamilyName, fold
from memplan.core.text import counted, listed, quoted
from memplan.core.units import format_exact
from memplan.workflows.check.baseline import Entry
from memplan.workflows.check.edits import Edit, Edits
from memplan.workflows.check.targets import Tolerance
from memplan.workflows.diff.changes import Change, Diff
from memplan.workflows.diff.wording import cause, change_text, other_symbols, signed

UNMANAGED_GROWTH = "unmanaged-growth"
ABSORBED_GROWTH = "absorbed-growth"
UNACCEPTED_GROWTH = frozenset({"regression", UNMANAGED_GROWTH, ABSORBED_GROWTH})
"""The findings that `--update` accepts."""
_MOST_CULPRITS = 5
_NAMED = 3


class Culprit(NamedTuple):
    """A tensor, or a family of repeated ones, that pushed a figure the way it went."""

    name: str
    """As a message shows it: `'conv1'` or `l{i}.k x32`."""
    effect_bytes: int
    changes: Sequence[Change]
    edit: Edit


def compared_figures(old: Entry, new: Entry) -> tuple[str, int, int]:
    """The figure that may not grow, as it was and is: a device's whole arena, or else the peak."""
    device = new.settings.device
    is_same_device = device and old.settings.device == device
    if is_same_device and old.arena_bytes is not None and new.arena_bytes is not None:
        return f"The arena on {device}", old.arena_bytes, new.arena_bytes
    return "The peak", old.snapshot.peak_bytes, new.snapshot.peak_bytes


def further_figures(old: Entry, new: Entry) -> Iterator[tuple[str, int, int]]:
    """The other figures that may not grow, as they were and are.

    A program's arena may hold a delegate's scratch, and an allocator takes more than it is asked
    for. Those two are given only if they grew by more than the peak explains.
    """
    then, now = old.settings, new.settings
    if then.measure and now.measure:
        yield "the measured arena", old.arena_bytes or 0, new.arena_bytes or 0
    figures = [("the allocator's memory", old.allocator_bytes, new.allocator_bytes)]
    if then.reserve == now.reserve and not any(s.device or s.measure for s in (then, now)):
        figures.append(("the arena", old.arena_bytes, new.arena_bytes))
    explained = max(new.snapshot.peak_bytes - old.snapshot.peak_bytes, 0)
    for what, was, size in figures:
        if was is not None and size is not None and size - was > explained:
            yield what, was, size


def culprits_of(diff: Diff, edits: Edits) -> list[Culprit]:
    """The tensors that push the peak the way it went, the hardest first.

    There are none if the model and its overlaps, taken as a whole, did not push that way.
    """
    push = diff.model_bytes + (diff.overlap_bytes or 0)
    way = diff.change_bytes if push * diff.change_bytes > 0 else 0
    effects = [(change, change.effect_bytes) for change in diff.changes]
    return _folded([pair for pair in effects if pair[1] * way > 0], edits if way > 0 else None)


def _folded(effects: Sequence[tuple[Change, int]], edits: Edits | None) -> list[Culprit]:
    names, weights = [change.name for change, _ in effects], [abs(n) for _, n in effects]
    culprits = []
    for name, members in fold(names, (c.kinds for c, _ in effects), _MOST_CULPRITS, weights):
        changes = [effects[i][0] for i in members]
        edit = edits.of(changes[0]) if edits else Edit(None)
        culprits.append(Culprit(_shown(name), sum(effects[i][1] for i in members), changes, edit))
    return culprits


def growth(
    diff: Diff,
    old: Entry,
    new: Entry,
    tolerance: Tolerance,
    culprits: Sequence[Culprit],
    edits: Edits,
) -> Iterator[Diagnostic]:
    """A `regression` for each figure that grew beyond the tolerance; notes on other changes."""
    what, was, now = compared_figures(old, new)
    if was != now:
        found = _compared(what, was, now, tolerance)
        words = " The cause is the tail: the operators' state and the runtime's records."
        if diff.change_bytes:
            words = f" The cause is {cause(diff)}."
        if diff.change_bytes not in (0, now - was):
            rest = signed(now - was - diff.change_bytes)
            words += f" The rest of the arena, such as the operators' state, accounts for {rest}."
        if symbols := other_symbols(diff):
            words += f" Symbols changed: {symbols}."
        yield _blamed(found._replace(message=found.message + words), culprits, diff, edits)
    common = dict(diff.old.pools).keys() & dict(diff.new.pools).keys()
    for name, was, now, *_ in diff.pools if len(diff.pools) > 1 else ():
        if name in common and was < now:  # room in another pool is no use to this one
            found = _compared(f"Pool {quoted(name)}", was, now, tolerance)._replace(pool=name)
            own = [c for c in diff.changes if c.new and c.new.pool == name and c.effect_bytes >= 0]
            yield found._replace(place=_first_edit(own, edits).place)
    for what, was, now in further_figures(old, new):
        if was != now:
            yield _compared(what.capitalize(), was, now, tolerance)
    yield from _absorbed_growth(old, new, tolerance)
    yield from _unmanaged_growth(diff, old, new, tolerance, edits)
    if shortened := [change.name for change in diff.shortened()]:
        message = (
            f"{counted(len(shortened), 'lifetime')} got shorter: "
            f"{listed([quoted(name) for name in shortened[:5]], total=len(shortened))}. "
            "Make sure that no use was lost: that also makes a peak smaller."
        )
        yield Diagnostic("shorter-lifetime", "info", message, tuple(shortened))


def _absorbed_growth(old: Entry, new: Entry, tolerance: Tolerance) -> Iterator[Diagnostic]:
    """Reruns and transfers hold the peak at the budget, however much the model grows."""
    was, now = old.unfitted_bytes, new.unfitted_bytes
    if was is None or now is None or now <= was:
        return
    found = _compared("Without recomputing and offloading, the peak", was, now, tolerance)
    if found.code != "regression":
        yield found
    elif new.snapshot.peak_bytes - old.snapshot.peak_bytes < now - was:
        words = " Reruns or transfers make up for that, and they take time."
        yield Diagnostic(ABSORBED_GROWTH, "warning", found.message + words)


def unmanaged_before(old: Entry, new: Entry) -> int:
    """An older baseline has no such figure, and lists unused tensors just like unmanaged ones."""
    if old.unmanaged_bytes is not None:
        return old.unmanaged_bytes
    unused = {row.name for row in new.snapshot.tensors if row.lifespan and row.first is None}
    rows = (row for row in old.snapshot.tensors if row.first is None and row.shares is None)
    return sum(row.size for row in rows if row.name not in unused)


def _unmanaged_growth(
    diff: Diff, old: Entry, new: Entry, tolerance: Tolerance, edits: Edits
) -> Iterator[Diagnostic]:
    was, now = unmanaged_before(old, new), new.unmanaged_bytes or 0
    if now <= was:
        return
    found = _compared("The unmanaged tensors", was, now, tolerance)
    if found.code == "regression":
        words = " They lie outside the peak; --budget unmanaged=SIZE sets a limit for them."
        found = Diagnostic(UNMANAGED_GROWTH, "warning", found.message + words)
    effects = [
        (change, after.size - (before.size if before and before.first is None else 0))
        for change in diff.changes
        for before, after in [(change.old, change.new)]
        if after and not after.lifespan and after.shares is None
    ]
    grown = sorted((pair for pair in effects if pair[1] > 0), key=lambda pair: -pair[1])
    yield _blamed(found, _folded(grown, edits), diff, edits)


def _compared(what: str, was: int, now: int, tolerance: Tolerance) -> Diagnostic:
    message = (
        f"{what} {'grew' if now > was else 'shrank'} from {format_exact(was)} to "
        f"{format_exact(now)}: {change_text(was, now)}"
    )
    if now < was:
        return Diagnostic("shrinkage", "info", f"{message}.")
    if now - was <= tolerance.allowance(was):
        return Diagnostic("growth", "info", f"{message}, within the tolerance of {tolerance}.")
    beyond = f", beyond the tolerance of {tolerance}" if tolerance.amount else ""
    return Diagnostic("regression", "error", f"{message}{beyond}.")


def _blamed(found: Diagnostic, culprits: Sequence[Culprit], diff: Diff, edits: Edits) -> Diagnostic:
    """The finding with those most responsible, placed at the line that was edited."""
    named, words = culprits[:_NAMED], ""
    if named:
        effects = listed([f"{c.name} ({signed(c.effect_bytes)})" for c in named])
        words = f" The largest effect{'s are' if named[1:] else ' is'} from {effects}."
    edit = next((c.edit for c in culprits if _is_edited(c.changes[0])), None)
    if edit is None:
        edit = Edit(None) if found.code == "shrinkage" else _first_edit(diff.changes, edits)
    if edit.sentence and not edit.is_symbol:  # the message has listed the symbols
        words += f" {edit.sentence}"
    tensors = tuple(change.name for culprit in named for change in culprit.changes)
    return found._replace(message=found.message + words, tensors=tensors, place=edit.place)


def _shown(name: str) -> str:
    if isinstance(name, FamilyName):
        return f"{quoted(name.pattern)[1:-1]} {name.times}"
    return quoted(name)


def _is_edited(change: Change) -> bool:
    """A tensor can become live at the peak without changing, and a removed one has no line."""
    return change.new is not None and not {"joined", "left"} & {*change.kinds}


def _first_edit(changes: Sequence[Change], edits: Edits) -> Edit:
    return next(map(edits.of, filter(_is_edited, changes)), Edit(None))
