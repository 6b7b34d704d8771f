"""A comparison as blocks: the ranking or the matrix, then the reasons and caveats."""

from collections.abc import Iterator

from memplan.analysis.compare.results import Comparison
from memplan.core.text import listed, quoted
from memplan.output.blocks import Block, Bullets, Toned
from memplan.output.compare.cells import status_cell
from memplan.output.compare.matrix import matrix
from memplan.output.compare.ranking import ranking


def comparison_blocks(comparison: Comparison, width: int | None = None) -> Iterator[Block]:
    """`width` is the terminal's, or None where tables may be as wide as they like."""
    if len(comparison.inputs) == 1:
        yield from ranking(comparison.inputs[0], comparison.against, width)
    else:
        yield from matrix(comparison, width)
    if reasons := [*_reasons(comparison), *_caveats(comparison)]:
        yield Bullets(reasons)


def _reasons(comparison: Comparison) -> Iterator[tuple[Toned, str]]:
    """Each reason once, with the planners and the inputs that it holds for."""
    inputs_of: dict[tuple[Toned, str, tuple[str, ...]], list[str]] = {}
    for compared in comparison.inputs:
        planners_of: dict[tuple[Toned, str], list[str]] = {}
        for result in compared.results:
            if result.reason:
                reason = result.reason.removeprefix(f"planner {quoted(result.planner)} ")
                planners_of.setdefault((status_cell(result), reason), []).append(result.planner)
        for (tag, reason), planners in planners_of.items():
            inputs_of.setdefault((tag, reason, tuple(planners)), []).append(compared.name)
    for (tag, reason, names), inputs in inputs_of.items():
        where = f" on {listed(inputs, 3)}" if len(comparison.inputs) > 1 else ""
        yield tag, f"{listed(names, 4)}{where}: {reason}"


def _caveats(comparison: Comparison) -> Iterator[tuple[Toned, str]]:
    inputs_of: dict[str, list[str]] = {}
    for compared in comparison.inputs:
        for caveat in compared.caveats:
            inputs_of.setdefault(caveat, []).append(compared.name)
    for caveat, inputs in inputs_of.items():
        where = f"{listed(inputs, 3)}: " if len(inputs) < len(comparison.inputs) else ""
        yield Toned("note", "warning"), where + caveat
