"""What `export` says of the model that it made."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.text import counted, listed
from memplan.core.units import format_exact
from memplan.devices.runtime import FLASH
from memplan.reports.analysis.arena import Fact, describe
from memplan.reports.analysis.summary import rewrite_facts
from memplan.reports.blocks import Block, Facts, Heading, Toned
from memplan.workflows.offline_plan import ModelExport
from memplan.workflows.program import ProgramExport


def export_blocks(export: ModelExport) -> Iterator[Block]:
    before, after = export.before.measured, export.after.measured
    if export.plan is None:
        words = "no plan that was tried makes the arena smaller; none is added"
    elif device := export.runtime.device:
        words = f"arena {_change(export.after.cost, export.before.cost)} on {device.chip.name}"
        if export.after.needed_bytes is None:
            words = f"head {_change(export.after.peak_bytes, export.before.peak_bytes)}"
    elif before and after:
        words = f"head {_change(after.head_bytes, before.head_bytes)}"
    else:
        change = _change(export.after.peak_bytes, export.before.peak_bytes)
        words = f"tensors take {change}, unmeasured"
    is_sure = export.plan and export.evidence.would_show_a_fault and export.gain_bytes >= 0
    yield Heading(f"{export.analysis.name}: {words}", "good" if is_sure else "warning", 1)
    verdict = [("Budget", _verdict(export, part)) for part in export.after.rooms(export.limits)]
    yield Facts([*verdict, *_facts(export)])


def _change(new: int, old: int) -> str:
    return f"{new:,} B, as before" if new == old else f"{new:,} B in place of {old:,} B"


def _verdict(export: ModelExport, part: str) -> Toned:
    needed, budget = export.after.need(part) or 0, export.limits[part]
    measured, what = export.after.measured, "in flash the model" if part == FLASH else f"the {part}"
    figures = f"{what} needs {format_exact(needed)}, and the limit is {format_exact(budget)}"
    if needed > budget:
        return Toned(f"OVER BUDGET: {figures}", "bad")
    if device := export.runtime.device:
        doubt = " if the reserve is enough" * bool(device.unknown_operators)
        return Toned(f"fits{doubt}: {figures}", "good")
    if measured and measured.needed_bytes <= budget:
        return Toned(f"fits on this host: {figures}", "good")
    doubt = ", which on this host it is not" if measured else ""
    return Toned(f"fits if the reserve is enough{doubt}: {figures}", "warning")


def _facts(export: ModelExport) -> Iterator[Fact]:
    analysis, before, after = export.analysis, export.before.measured, export.after.measured
    if export.old_plan_fault:
        words = f"dropped, as {export.old_plan_fault}; 'before' is the model without it"
        yield "Old plan", Toned(words, "warning")
    if export.objection:
        yield "Passed over", f"the plan by '{analysis.planner}': {export.objection}"
    if export.plan:
        yield "Plan", export.plan + (f", of {export.tried} tried" if export.tried > 1 else "")
        if moved := len(analysis.moves):
            yield "Order", f"{counted(moved, 'operator')} moved"
    else:
        state = "leaves every tensor to the runtime" if export.old_plan_fault else "unchanged"
        yield "Model", f"{state}; --offsets writes a plan even if it gains nothing"
    device = export.runtime.device
    if device and export.after.needed_bytes is None:
        words = f"unknown: memplan does not know what {listed(device.unknown_operators)} would take"
        yield "Arena", Toned(words, "warning")
    elif before and after:
        yield "Before", describe(before)
        yield "After", describe(after)
        needed = export.after.cost if device else after.needed_bytes
        where = export.runtime.scope if device else "on this host; --device NAME gives a board's"
        yield (
            "Arena",
            f"{format_exact(needed)} {where}",
        )
    if export.plan:
        yield from _cautions(export)
    elif export.unmeasured:
        yield "Unmeasured", f"{export.unmeasured}, so only the tensors' part was compared"
    if export.drops_alias:
        yield "--alias", "not used: the arena is as small without it"


def _cautions(export: ModelExport) -> Iterator[Fact]:
    if export.unmeasured and export.runtime.device:
        yield "Outputs", Toned(f"not compared: {export.unmeasured}", "warning")
    elif export.unmeasured:
        words = f"{export.unmeasured}. Kernel scratch can make the real arena larger than before."
        yield "Unmeasured", Toned(words, "warning")
    else:
        yield (
            "Outputs",
            Toned(
                export.evidence.words, "plain" if export.evidence.would_show_a_fault else "warning"
            ),
        )
    if export.gain_bytes < 0:
        words = f"written as asked, though it takes {-export.gain_bytes:,} B more than before"
        yield "--offsets", Toned(words, "warning")
    if export.aliases:
        words = (
            "tensors overlap on purpose, so the device's kernels must work in place too. Give "
            "'verify' and 'check' --alias as well, or they may call this plan unsafe."
        )
        yield "--alias", Toned(words, "warning")
    if export.analysis.spec.tensor_columns.where("trail"):
        words = "outputs overlap inputs, which ties the file to its device's kernels"
        yield "--trail", Toned(words, "warning")
    if export.subgraphs > 1:
        words = (
            "older releases of TFLite Micro give every subgraph the first one's offsets; "
            "compare outputs on the device"
        )
        yield "Subgraphs", Toned(words, "warning")


def program_blocks(analysis: Analysis, program: ProgramExport) -> Iterator[Block]:
    """What the new plan of an ExecuTorch program gains."""
    arena = analysis.arena
    assert arena
    change = _change(arena.planned.cost, arena.as_is.cost)
    is_sure = program.is_compared and arena.planned.cost <= arena.as_is.cost
    yield Heading(f"{analysis.name}: arena {change}", "good" if is_sure else "warning", 1)
    yield Facts(
        [
            ("Plan", f"by '{analysis.planner}'" + ", optimal" * analysis.optimal),
            *rewrite_facts(analysis),
            ("Outputs", Toned(program.outcome, "plain" if program.is_compared else "warning")),
            ("Not counted", listed(list(arena.runtime.not_in_arena))),
        ]
    )


_FILES = {"onnx": "an ONNX file", "pt2": "an exported program"}


def order_blocks(analysis: Analysis) -> Iterator[Block]:
    """What the new order gains."""
    yield Heading(f"{analysis.name}: peak {format_exact(analysis.peak_bytes)}", "strong", 1)
    facts: list[tuple[str, str | Toned]] = list(rewrite_facts(analysis))
    if not analysis.is_reordered:
        facts.append(("Order", Toned("as it was; --reorder looks for a better one", "warning")))
    yield Facts(
        [*facts, ("Offsets", f"none: {_FILES[analysis.spec.format]} has no place for them")]
    )
