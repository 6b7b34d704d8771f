"""A target against its baseline, as diagnostics."""

from collections.abc import Iterator, Sequence

from memplan.analysis.diff import Change, Diff
from memplan.analysis.diff.wording import cause, change_text, other_symbols, signed
from memplan.analysis.gate.baseline import Entry
from memplan.analysis.gate.targets import Tolerance
from memplan.analysis.result import Diagnostic
from memplan.core.text import counted, listed, quoted
from memplan.core.units import format_exact

_NAMED = 3


def growth(diff: Diff, old: Entry, new: Entry, tolerance: Tolerance) -> Iterator[Diagnostic]:
    """A `regression` for each figure that grew beyond the tolerance; notes on other changes."""
    was, now = diff.old.peak_bytes, diff.new.peak_bytes
    if was != now:
        found = _compared("The peak", was, now, tolerance)
        culprits = responsible(diff)[:_NAMED]
        yield found._replace(
            message=found.message + _explanation(diff, culprits),
            tensors=tuple(change.name for change in culprits),
        )
    common = dict(diff.old.pools).keys() & dict(diff.new.pools).keys()
    for name, was, now, *_ in diff.pools if len(diff.pools) > 1 else ():
        if name in common and was < now:  # room in another pool is no use to this one
            yield _compared(f"Pool {quoted(name)}", was, now, tolerance)._replace(pool=name)
    was, now = old.arena_bytes or 0, new.arena_bytes or 0
    if old.settings.measure and new.settings.measure and was != now:
        yield _compared("The measured arena", was, now, tolerance)
    if shortened := [change.name for change in diff.shortened()]:
        message = (
            f"{counted(len(shortened), 'lifetime')} got shorter: "
            f"{listed([quoted(name) for name in shortened[:5]], total=len(shortened))}. "
            "Make sure that no use was lost: that also makes a peak smaller."
        )
        yield Diagnostic("shorter-lifetime", "info", message, tuple(shortened))


def responsible(diff: Diff) -> list[Change]:
    """The tensors that push the peak the way it went, the hardest first.

    There are none if the model, taken as a whole, did not push that way.
    """
    way = diff.change_bytes if diff.model_bytes * diff.change_bytes > 0 else 0
    return [change for change in diff.changes if change.effect_bytes * way > 0]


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


def _explanation(diff: Diff, culprits: Sequence[Change]) -> str:
    words = f" The cause is {cause(diff)}."
    if symbols := other_symbols(diff):
        words += f" Symbols changed: {symbols}."
    if culprits:
        effects = [f"{quoted(c.name)} ({signed(c.effect_bytes)})" for c in culprits]
        words += f" The largest effect{'s are' if culprits[1:] else ' is'} from {listed(effects)}."
    return words
