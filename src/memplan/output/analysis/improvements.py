"""What `--alias` and `--reorder` saved, and the advice for a layout that is over budget."""

from collections.abc import Iterator

from memplan.analysis.improvements import Advice, Rewrite
from memplan.analysis.result import Analysis
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.output.analysis.selection import cut_note
from memplan.output.blocks import Block, Bullets, Column, Heading, Table, Toned

_MOVED_ROWS = 40


def rewrite_facts(analysis: Analysis) -> Iterator[tuple[str, str]]:
    for rewrite in analysis.rewrites:
        before, saving = rewrite.before_bytes, rewrite.before_bytes - rewrite.after_bytes
        if saving > 0:
            share = format_percent(saving, before)
            words = f"saves {format_bytes(saving)} ({share}) of {format_bytes(before)}"
        elif saving < 0:
            words = f"adds {format_bytes(-saving)} to {format_bytes(before)}"
        else:
            words = "saves nothing"
        yield rewrite.flag, f"{words}; {rewrite.method}"


def improvement_blocks(analysis: Analysis, show_all: bool) -> Iterator[Block]:
    for rewrite in analysis.rewrites:
        yield from _new_order(rewrite, show_all)
    if analysis.advice:
        yield Heading("What would help")
        fits = "tensors fit" if analysis.spec.runtime else "fits"  # kernel scratch may differ
        yield Bullets([(_outcome(advice, fits), advice.change) for advice in analysis.advice])


def _outcome(advice: Advice, fits: str) -> Toned:
    peak = format_exact(advice.peak_bytes)
    if advice.fits:
        return Toned(f"{peak}, {fits}:", "good")
    return Toned(f"{peak}, still {format_bytes(advice.excess_bytes)} over:", "warning")


def _new_order(rewrite: Rewrite, show_all: bool) -> Iterator[Block]:
    moved = [move for move in rewrite.order if move.step != move.was]
    if not moved:
        return
    whole = show_all or len(rewrite.order) <= _MOVED_ROWS
    shown = rewrite.order if whole else moved[:_MOVED_ROWS]
    yield Heading("New order")
    yield Table(
        [Column("Step", "number"), Column("Operator", "name"), Column("Was", "number")],
        [[str(step), name, "" if step == was else str(was)] for name, step, was in shown],
        cut_note(len(shown), len(rewrite.order), "operators, the first that moved"),
    )


def improvements_document(analysis: Analysis) -> dict[str, object]:
    document: dict[str, object] = {}
    for rewrite in analysis.rewrites:
        entry: dict[str, object] = {
            "before_bytes": rewrite.before_bytes,
            "saving_bytes": rewrite.before_bytes - rewrite.after_bytes,
            "method": rewrite.method,
        }
        if rewrite.order:
            entry["order"] = [move.name for move in rewrite.order]
        document[rewrite.flag.lstrip("-")] = entry
    return {**document, "advice": (advice._asdict() for advice in analysis.advice)}
