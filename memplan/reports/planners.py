"""The report of `memplan planners`: a line for each planner, or the details of those named."""

from collections.abc import Iterator, Sequence

from memplan.planning.planner import Planner, Policy
from memplan.reports.blocks import Block, Column, Facts, Heading, Table
from memplan.reports.render import render_blocks, render_json
from memplan.reports.text import Terminal

FORMATS = ("text", "json", "markdown")
_KEEPS_PINS = "It keeps a tensor at the offset that the input gives."
_REFUSES_PINS = "It refuses an input that gives a tensor an offset."


def render_planners(
    planners: Sequence[Planner], in_full: bool, format: str, terminal: Terminal
) -> Iterator[str]:
    if format == "json":
        return render_json({"planners": [_entry(planner) for planner in planners]})
    if in_full:
        return render_blocks((b for one in planners for b in _in_full(one)), format, terminal)
    rows = [[planner.name, planner.summary] for planner in planners]
    return render_blocks([Table([Column("Planner"), Column("Method")], rows)], format, terminal)


def _entry(planner: Planner) -> dict[str, object]:
    return {
        "name": planner.name,
        "summary": planner.summary,
        "framework": planner.framework or None,
        "honours_pins": planner.honours_pins,
        "policy": planner.policy._asdict(),
        "differences": planner.differences,
    }


def _in_full(planner: Planner) -> Iterator[Block]:
    yield Heading(f"{planner.name}: {planner.summary}".removesuffix(": "))
    rows = [("Follows", planner.framework)] if planner.framework else []
    rows.append(("Pins", _KEEPS_PINS if planner.honours_pins else _REFUSES_PINS))
    rows += (("Rule", rule) for rule in _rules(planner.policy))
    rows += (("Differs", difference) for difference in planner.differences)
    yield Facts(rows)


def _rules(policy: Policy) -> Iterator[str]:
    if policy.pad_to > 1:
        yield f"Sizes are rounded up to {policy.pad_to} bytes."
    if policy.alignment > 1:
        yield f"Offsets are multiples of {policy.alignment} bytes."
    if policy.holds_inputs:
        yield "The graph's inputs are never freed."
    if policy.holds_unread:
        yield "A tensor that is written and never read is never freed."
    if policy.obeys_stored_plan:
        yield "If a model holds an offline plan, the planner keeps those offsets."
    if policy.bodies_apart:
        yield "Branches and loops share memory with each other, but not with the graph around them."
