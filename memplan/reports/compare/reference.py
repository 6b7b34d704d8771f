"""The reference planner, which a user would get without memplan, and why its peak is larger."""

from collections.abc import Iterator

from memplan.analysis.neighbours import TopBuffer, top_buffer
from memplan.analysis.wording import held_steps
from memplan.core.text import quoted
from memplan.core.units import format_bytes, format_exact
from memplan.workflows.comparison import InputComparison, PlannerResult


def reference_of(compared: InputComparison, against: str | None) -> PlannerResult | None:
    """The result of the planner of `--against`, or else the runtime's, if it has a layout."""
    name = against or (compared.target.planner if compared.spec.runtime else None)
    return next((r for r in compared.results if r.planner == name and r.layout), None)


def gap_cause(compared: InputComparison, reference: PlannerResult) -> TopBuffer | None:
    """The reference's top buffer in the pool where it loses most; None if its peak is no larger."""
    ours, theirs = compared.results[0].layout, reference.layout
    if not ours or not theirs or not reference.valid or theirs.peak_bytes <= ours.peak_bytes:
        return None
    pairs = zip(theirs.pools, ours.pools, strict=True)
    return top_buffer(theirs, max(pairs, key=lambda two: two[0].peak_bytes - two[1].peak_bytes)[0])


def reference_facts(compared: InputComparison, against: str | None) -> Iterator[tuple[str, str]]:
    reference, first = reference_of(compared, against), compared.results[0]
    if reference is None or not reference.valid:
        return
    if compared.spec.runtime and reference.planner == compared.target.planner:
        own, least = (r.arena_bytes or r.peak_bytes or 0 for r in (reference, first))
        words = f"its own planner, {reference.planner}, takes {format_exact(own)}"
        if own > least:
            words += f", {format_bytes(own - least)} more than {first.planner}"
        yield compared.target.title, words
    if cause := gap_cause(compared, reference):
        row, under, free = cause
        words = (
            f"{quoted(row.name)} ({format_bytes(row.extent)}, "
            f"{held_steps(row)}) sets the peak of {reference.planner}, "
            f"at offset {row.offset:,}"
        )
        words += f" above {quoted(under.name)}" if under else ""
        if free:
            words += ". The largest hole below it that is free at all of its steps is "
            words += format_bytes(free)
            words += ", which is too small for it" if free < row.extent else ""
        yield "Cause", words
