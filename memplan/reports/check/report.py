"""A run of the gate for people: the verdict, each target's figures, then who is responsible."""

from collections.abc import Iterator
from typing import NamedTuple

from memplan.core.text import counted, listed, quoted
from memplan.reports.blocks import Block, Bullets, Drawing, Heading, Ink, Paragraph, Toned
from memplan.reports.check.figures import figures_table
from memplan.reports.diff import changes_table, module_tables
from memplan.reports.render import diagnostic_blocks
from memplan.workflows.check.growth import UNACCEPTED_GROWTH, further_figures
from memplan.workflows.check.outcome import Outcome
from memplan.workflows.check.run import CheckResult
from memplan.workflows.diff.wording import PART_OF_ARENA, signed

DEFAULT_ROWS = 10


class Style(NamedTuple):
    limit: int | None = DEFAULT_ROWS
    """The changed tensors to show for each target; None shows them and every diagnostic."""
    warn_only: bool = False


def verdict(result: CheckResult, style: Style) -> Toned:
    failed = sum(not outcome.passed for outcome in result.outcomes)
    targets = counted(len(result.outcomes) + len(result.refusals), "target")
    if result.rules.against is not None:
        targets += f" against {result.rules.against}"
    if result.refusals and not result.refusals[0].name:
        return Toned("Memory check FAILED: it could not be made", "bad")
    if result.refusals:
        return Toned(f"Memory check FAILED: {failed + len(result.refusals):,} of {targets}", "bad")
    if result.passed:
        if any(_rests_on_reserve(outcome) for outcome in result.outcomes):
            targets += ", if the reserve is enough"
        elif any(outcome.entry.settings.measure for outcome in result.outcomes):
            targets += " on this host"
        elif len(devices := {outcome.entry.settings.device for outcome in result.outcomes}) == 1:
            targets += "".join(f" on {device}" for device in devices if device)
        return Toned(f"Memory check passed: {targets}", "good")
    words = f"Memory check FAILED: {failed:,} of {targets}"
    return Toned(f"{words} (--warn-only)", "warning") if style.warn_only else Toned(words, "bad")


def _rests_on_reserve(outcome: Outcome) -> bool:
    """Whether it is within its budget on the user's word about the rest of the arena."""
    return outcome.passed and outcome.usage.rests_on_reserve and outcome.headroom_bytes is not None


def markdown_blocks(result: CheckResult, style: Style) -> Iterator[Block]:
    """A summary is read without the job's log, so it has the errors too."""
    yield Heading(*verdict(result, style), 1)
    yield from _overview(result)
    if result.faults:
        yield Heading("Could not be checked", "bad")
        yield Bullets(
            [
                (Toned(str(place or "error"), "bad"), f"{cause}. {remedy}")
                for cause, remedy, place in result.faults
            ]
        )
    yield from _details(result, style)


def text_blocks(result: CheckResult, style: Style) -> Iterator[Block]:
    """A job's log is read from its end, so the last line has the verdict too, with its reason."""
    words, tone = verdict(result, style)
    yield Heading(words, tone)
    yield from _overview(result)
    yield from _details(result, style)
    yield Heading(
        f"{'Check passed' if result.passed else 'Check FAILED'}: {_reason(result)}.", tone
    )


def _reason(result: CheckResult) -> str:
    outcomes = result.outcomes
    if result.passed:
        grown = counted(sum(bool(_growth(outcome)) for outcome in outcomes), "target")
        if any(map(_growth, outcomes)):
            if result.is_update:
                return f"the growth of {grown} is accepted"
            warned = any(d.severity == "warning" for o in outcomes for d in o.diagnostics)
            return f"{grown} grew, {'with a warning' if warned else 'within the tolerance'}"
        if compared := sum(bool(outcome.comparison) for outcome in outcomes):
            if compared == len(outcomes) or result.is_update:
                return "nothing grew"
            others = counted(len(outcomes) - compared, "target")
            return f"{counted(compared, 'target')} did not grow, and {others} could not be compared"
        if result.is_update:
            return "the baseline is written"
        has_limit = any(
            o.headroom_bytes is not None or o.unmanaged.headroom_bytes is not None for o in outcomes
        )
        return "no limit is exceeded" if has_limit else "there was nothing to compare"
    if result.refusals and not result.refusals[0].name:
        return "no target was checked"
    codes = [{d.code for d in o.diagnostics if d.severity == "error"} for o in outcomes]
    failed = [own for own, outcome in zip(codes, outcomes, strict=True) if not outcome.passed]
    counts = {
        "grew": sum("regression" in own for own in failed),
        "over budget": sum("over-budget" in own for own in failed),
        "with other findings": sum(own.isdisjoint(["regression", "over-budget"]) for own in failed),
        "not checked": len(result.refusals),
    }
    return ", ".join(f"{counted(n, 'target')} {words}" for words, n in counts.items() if n)


def _overview(result: CheckResult) -> Iterator[Block]:
    outcomes = result.outcomes
    if outcomes or result.gone:
        yield figures_table(result)
    if any(not o.usage.is_arena_known for o in outcomes):
        yield Paragraph(f"{PART_OF_ARENA} --device, --measure or --reserve counts them.", "quiet")
    for outcome in (each for each in outcomes if each.usage.header):
        yield Paragraph(f"{outcome.target.name}: {outcome.usage.assumption}", "quiet")
    guessed = [o for o in outcomes if not o.entry.settings.device and _rests_on_reserve(o)]
    partial: dict[str, list[str]] = {}
    for o in outcomes:
        if o.usage.is_partial and o.usage.is_arena_known and o.usage.not_counted:
            partial.setdefault(listed(o.usage.not_counted), []).append(quoted(o.target.name))
    for omitted, names in partial.items():
        yield Paragraph(f"The arena of {listed(names)} does not hold {omitted}.", "quiet")
    if reserved := [quoted(outcome.target.name) for outcome in guessed]:
        yield Paragraph(f"The arena of {listed(reserved)} fits if the reserve is enough.", "quiet")
    if any(outcome.entry.settings.measure for outcome in outcomes):
        words = "A measured arena is the one on this host. --device NAME gives a board's."
        yield Paragraph(words, "quiet")


def _details(result: CheckResult, style: Style) -> Iterator[Block]:
    for outcome in sorted(result.outcomes, key=lambda outcome: outcome.passed):
        if details := list(target_blocks(outcome, style)):
            yield Heading(outcome.target.name, "strong" if outcome.passed else "bad")
            yield from details
    yield from map(Paragraph, run_notes(result))
    if words := update_advice(result):
        yield Paragraph(words)
        yield Drawing(lambda width, unicode: [[Ink(result.rules.update_command)]])  # never wrapped


def target_blocks(outcome: Outcome, style: Style) -> Iterator[Block]:
    for block in diagnostic_blocks(outcome.diagnostics, style.limit is None):
        if not isinstance(block, Heading):
            yield block
    if (diff := outcome.diff) and (diff.changes or diff.change_bytes):
        yield from module_tables(diff, style.limit)
        yield changes_table(diff, style.limit)


def run_notes(result: CheckResult) -> Iterator[str]:
    """Which targets are new, moved or gone, and what `--update` did."""
    yield from result.notes
    other = result.rules.against or "that baseline"
    if new := [quoted(o.target.name) for o in result.outcomes if o.is_new]:
        yield f"New since {other}, so not compared: {listed(new)}."
    if result.gone and not result.rules.update:
        yield f"Gone since {other}: {listed([*map(quoted, result.gone)])}."
    for outcome in result.outcomes:
        if outcome.former_path:
            name, was = quoted(outcome.target.name), quoted(outcome.former_path)
            yield f"{name} is compared with the file {was} of {other}."
    if result.baseline and result.rules.update and not result.is_update:
        yield f"{result.baseline.file} is left as it was, since not every target could be checked."
    elif result.baseline and result.is_update:
        yield f"Recorded {counted(len(result.recorded), 'target')} in {result.baseline.file}."
        for outcome in result.recorded:
            if growth := _growth(outcome):
                yield f"Accepted the growth of {quoted(outcome.target.name)}: {growth}."
        if unsafe := [quoted(o.target.name) for o in result.outcomes if not o.entry.snapshot.valid]:
            yield f"Not recorded, because they are unsafe: {listed(unsafe)}."
        if dropped := [quoted(key) for key in result.dropped]:
            yield f"Dropped, because they are gone from disk: {listed(dropped, len(dropped))}."


def _growth(outcome: Outcome) -> str:
    """Each figure that grew, as in `+3 KiB and +8 MiB in unmanaged tensors`; or nothing."""
    if not (compared := outcome.comparison):
        return ""
    figures = [("", compared.old_bytes, compared.new_bytes)]
    for what, was, now in further_figures(compared.old, outcome.entry):
        figures.append((f" in {what}", was, now))
    if (before := compared.old.unfitted_bytes) and (after := outcome.entry.unfitted_bytes):
        figures.append((" without recomputing and offloading", before, after))
    parts = [(f" in pool {quoted(p.name)}", p) for p in outcome.pools if outcome.pools[1:]]
    for where, part in *parts, (" in unmanaged tensors", outcome.unmanaged):
        if part.baseline_bytes is not None:
            figures.append((where, part.baseline_bytes, part.peak_bytes))
    grown = [signed(new - old) + where for where, old, new in figures if new > old]
    return listed(grown, len(grown)) if grown else ""


def update_advice(result: CheckResult) -> str:
    """Why to run the update command, which follows these words; empty if there is no reason."""
    if not result.baseline or result.baseline.is_copy or result.rules.update:
        return ""
    codes = {diagnostic.code for o in result.outcomes for diagnostic in o.diagnostics}
    if codes & UNACCEPTED_GROWTH:
        return "If the growth is intended, accept it with:"
    return "To keep the saving, tighten the baseline with:" if "shrinkage" in codes else ""
