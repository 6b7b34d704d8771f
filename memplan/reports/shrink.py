"""What `shrink`, or the export of a model, did: each step's figure and cost."""

from collections.abc import Iterator

from memplan.analysis.result import Diagnostic
from memplan.core.text import listed
from memplan.core.units import format_bytes, format_count, format_exact, format_percent
from memplan.reports.analysis.data import diagnostic_document
from memplan.reports.analysis.device import sdk_facts
from memplan.reports.analysis.summary import budget_facts
from memplan.reports.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Column,
    Fact,
    Facts,
    Heading,
    Table,
    Tone,
    Toned,
)
from memplan.reports.render import diagnostic_blocks, render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.workflows.shrinking import Shrinking

FORMATS = ("text", "json", "markdown")


def render_shrinking(found: Shrinking, format: str, terminal: Terminal) -> Iterator[str]:
    if format == "json":
        return render_json(_document(found))
    return render_blocks(shrinking_blocks(found), format, terminal, found.analysis.schedule.names)


def shrinking_blocks(found: Shrinking) -> Iterator[Block]:
    before, after, analysis = found.before_bytes, found.after_bytes, found.analysis
    what, scope = "peak", " for tensors alone" if analysis.arena else ""
    if (arena_bytes := analysis.usage.arena_bytes) is not None:
        what = "arena" if arena_bytes == analysis.usage.total_bytes else "total"
        scope = f" {analysis.target.scope}"
    words = [f"{what} {format_exact(after)}{scope}"]
    if after < before:
        words.append(f"{format_percent(before - after, before)} less")
    elif after > before:
        words.append(f"{after - before:,} B more than before")
    elif found.steps or not found.dropped:
        words.append("as before" if found.steps else "as it is")
    else:
        words.append("unchanged" if found.objections else "and no step makes it smaller")
    failures = {
        "UNSAFE": not analysis.valid,
        "OVER BUDGET": analysis.over_budget,
        "BUT IT DOES NOT RUN": analysis.is_unsupported,
    }
    words += (failure for failure, applies in failures.items() if applies)
    tone: Tone = "bad" if not found.passed else "good" if after < before else "strong"
    yield Heading(f"{found.name}: {', '.join(words)}", tone, 1)
    if found.steps:
        yield _steps(found, what)
    yield Facts(list(_facts(found)))
    yield from diagnostic_blocks(_diagnostics(found))
    if found.further:
        yield Heading("Options that would save more")
        yield Bullets(
            [
                (Toned(f"{format_exact(size)}:", "good"), f"add {flags}")
                for flags, size in found.further
            ]
        )


def _diagnostics(found: Shrinking) -> list[Diagnostic]:
    """The warnings and errors, and the one piece of advice that no step can act on."""
    return [
        d for d in found.analysis.diagnostics if d.severity != "info" or d.code == "float-input"
    ]


def _steps(found: Shrinking, what: str) -> Table:
    sizes = [found.before_bytes, *(step.bytes for step in found.steps)]
    rows: list[list[Cell]] = [["as it is", f"{sizes[0]:,}", "", Bar(0, sizes[0], max(sizes))]]
    for step, was in zip(found.steps, sizes, strict=False):
        saving = format_bytes(was - step.bytes) if was > step.bytes else "-"
        rows.append([step.name, f"{step.bytes:,}", saving, Bar(0, step.bytes, max(sizes))])
    numbers = [Column(f"{what.title()} (B)", "number"), Column("Saves", "number")]
    if before := found.before_instructions:
        numbers.append(Column("Instructions", "number"))
        rows[0].insert(-1, format_count(before))
        for row, step in zip(rows[1:], found.steps, strict=True):
            row.insert(-1, _slowdown(step.instructions, before))
    return Table([Column("Step"), *numbers, Column("", "bar")], rows)


def _slowdown(instructions: int | None, before: int) -> str:
    if instructions is None:
        return "unknown"
    return "-" if instructions == before else f"{instructions / before - 1:+.1%}"


def _facts(found: Shrinking) -> Iterator[Fact]:
    analysis, objections = found.analysis, dict(found.objections)
    yield from budget_facts(analysis)
    yield from ((f"Cost of {step.name}", step.cost) for step in found.steps if step.cost)
    if useless := [step for step in found.dropped if step not in objections]:
        is_limited = any(flags.startswith("--max-slowdown") for flags, _ in found.further)
        scope = ", within the limit of --max-slowdown" if is_limited else ""
        yield "No gain", listed(useless, len(useless)) + scope
    for why in dict.fromkeys(objections.values()):
        steps = [step for step in objections if objections[step] == why]
        yield "Left out", f"{listed(steps, len(steps))}, which {why}"
    yield from (("Not tried", hint) for hint in found.hints)
    yield (
        "Checked",
        Toned(found.checks, "plain" if found.verified or not found.steps else "warning"),
    )
    yield from ((subject, Toned(words, "warning")) for subject, words in found.cautions)
    if analysis.target.states_arena:
        yield "Not counted", listed(analysis.usage.not_counted)
    if (firmware := analysis.target.firmware) and analysis.runs_as_is:
        if (needed := analysis.usage.arena_bytes) is not None:
            flash = format_bytes(firmware.flash_bytes)
            yield "Firmware", f"kTensorArenaSize = {needed}; the model takes {flash} of flash"
        if (count := found.after_instructions) and (before := found.before_instructions):
            change = "as before" if count == before else f"{_slowdown(count, before)} in all"
            yield (
                "Instructions",
                f"about {format_count(count)} per inference, {change} (an estimate)",
            )
        yield "Register", ", ".join(firmware.operators) or "no operator"
        yield from sdk_facts(analysis, firmware)
    if found.written:
        yield "Wrote", listed(found.written)


def _document(found: Shrinking) -> dict[str, object]:
    device = found.analysis.target.firmware
    return {
        "name": found.name,
        "before_bytes": found.before_bytes,
        "after_bytes": found.after_bytes,
        "before_instructions": found.before_instructions,
        "after_instructions": found.after_instructions,
        "verified": found.verified,
        "checks": found.checks,
        "passed": found.passed,
        "is_whole_arena": found.analysis.usage.is_arena_known,
        "device": device
        and {"name": device.chip.name, "kernels": device.kernels, "sdk": device.sdk},
        "operators_to_register": device and device.operators,
        "steps": (step._asdict() for step in found.steps),
        "dropped": found.dropped,
        "further": ({"option": flags, "bytes": size} for flags, size in found.further),
        "diagnostics": map(diagnostic_document, _diagnostics(found)),
    }
