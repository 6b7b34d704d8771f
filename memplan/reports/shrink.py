"""What `shrink` did: each step's figure and cost."""

from collections.abc import Iterator

from memplan.core.text import listed
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.reports.analysis.arena import Fact
from memplan.reports.analysis.data import diagnostic_document
from memplan.reports.blocks import Bar, Block, Cell, Column, Facts, Heading, Table, Tone, Toned
from memplan.reports.render import diagnostic_blocks, render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.workflows.shrink.result import Shrinking

FORMATS = ("text", "json", "markdown")


def render_shrinking(found: Shrinking, format: str, terminal: Terminal) -> Iterator[str]:
    if format == "json":
        return render_json(_document(found))
    return render_blocks(_blocks(found), format, terminal, found.analysis.schedule.names)


def _blocks(found: Shrinking) -> Iterator[Block]:
    before, after, arena = found.before_bytes, found.after_bytes, found.analysis.arena
    what, scope = "peak", " for tensors alone" * bool(arena)
    if arena and arena.planned.needed_bytes is not None:
        what = "total" if found.analysis.pools[1:] else "arena"
        scope = f" {arena.runtime.scope}"
        if arena.runtime.is_told:
            what, scope = "arena", ""
    words = f"{format_exact(before)}{scope}, and no step makes it smaller"
    words += " within the limits" * bool(found.blocked)
    if found.steps:
        share = format_percent(before - after, before)
        words = f"{format_exact(after)}{scope}, {share} less"
    elif not found.dropped:
        words = f"{format_exact(before)}{scope}, as it is"
    tone: Tone = "bad" if not found.passed else "good" if found.steps else "strong"
    analysis = found.analysis
    finding = ", UNSAFE" * (not analysis.valid) + ", OVER BUDGET" * analysis.over_budget
    finding += ", BUT IT DOES NOT RUN" * analysis.is_unsupported
    yield Heading(f"{found.name}: {what} {words}{finding}", tone, 1)
    if found.steps:
        yield _steps(found, what)
    yield Facts(list(_facts(found)))
    yield from diagnostic_blocks([d for d in found.analysis.diagnostics if d.severity != "info"])


def _steps(found: Shrinking, what: str) -> Table:
    sizes = [found.before_bytes, *(step.bytes for step in found.steps)]
    rows: list[list[Cell]] = [["as it is", f"{sizes[0]:,}", "", Bar(0, sizes[0], max(sizes))]]
    for step, was in zip(found.steps, sizes, strict=False):
        saving = format_bytes(was - step.bytes) if was > step.bytes else "-"
        rows.append([step.name, f"{step.bytes:,}", saving, Bar(0, step.bytes, max(sizes))])
    numbers = Column(f"{what.title()} (B)", "number"), Column("Saves", "number")
    return Table([Column("Step"), *numbers, Column("", "bar")], rows)


def _facts(found: Shrinking) -> Iterator[Fact]:
    yield from ((f"Cost of {step.name}", step.cost) for step in found.steps if step.cost)
    if useless := [step for step in found.dropped if step not in found.blocked]:
        yield "No gain", listed(useless, len(useless))
    if found.blocked:
        yield "Left out", f"{listed(found.blocked)}, which would gain but exceed another limit"
    if found.untried:
        yield "Not tried", f"the steps that need {listed(found.untried)}"
    yield "Checked", Toned(found.checks, "plain" if found.verified else "warning")
    arena = found.analysis.arena
    if arena and arena.runtime.not_in_arena:
        yield "Not counted", listed(list(arena.runtime.not_in_arena))
    if arena and (device := arena.runtime.device) and found.analysis.runs_as_is:
        if (needed := arena.planned.needed_bytes) is not None:
            yield (
                "Firmware",
                f"kTensorArenaSize = {needed}; {format_bytes(device.flash_bytes)} of flash",
            )
        yield "Register", ", ".join(device.operators) or "no operator"
        if any(step.name == "trail" for step in found.steps):
            words = (
                f"{device.release}. Another release may loop in another order: check it on the "
                "board with --self-test."
            )
            yield "Tested on", words


def _document(found: Shrinking) -> dict[str, object]:
    arena = found.analysis.arena
    device = arena.runtime.device if arena else None
    return {
        "name": found.name,
        "before_bytes": found.before_bytes,
        "after_bytes": found.after_bytes,
        "verified": found.verified,
        "checks": found.checks,
        "passed": found.passed,
        "is_whole_arena": not arena or arena.planned.needed_bytes is not None,
        "device": device and {"name": device.chip.name, "kernels": device.kernels},
        "operators_to_register": device and device.operators,
        "steps": (step._asdict() for step in found.steps),
        "dropped": found.dropped,
        "diagnostics": (
            diagnostic_document(d) for d in found.analysis.diagnostics if d.severity != "info"
        ),
    }
