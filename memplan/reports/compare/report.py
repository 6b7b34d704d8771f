"""A comparison as blocks, for a terminal, Markdown or a page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import PureWindowsPath

from memplan.core.text import counted, listed, quoted
from memplan.planning.planners.programs import PREFIX
from memplan.reports.blocks import Block, Bullets, Toned
from memplan.reports.compare.matrix import matrix
from memplan.reports.compare.ranking import WHOLE_BUFFERS, ranking, status_cell
from memplan.workflows.comparison import Comparison, PlannerResult

_LONGEST_LABEL = 24


def comparison_blocks(comparison: Comparison, width: int | None = None) -> Iterator[Block]:
    """`width` is the terminal's, or None where tables may be as wide as they like."""
    labels = _labels(comparison.planners)
    comparison = _relabelled(comparison, labels)
    if len(comparison.inputs) == 1:
        yield from ranking(comparison.inputs[0], comparison.against, width)
    else:
        yield from matrix(comparison, width)
    items = [(Toned(label, "strong"), f"is {name}") for name, label in labels.items()]
    for remarks in _whole_buffers, _reasons, _bad_inputs, _caveats, _skipped:
        items += remarks(comparison)
    if items:
        yield Bullets(items)


def _labels(planners: Sequence[str]) -> dict[str, str]:
    """A short name for each long command: `cmd:build/solver --fast=1` becomes `cmd:solver`."""
    labels: dict[str, str] = {}
    for name in planners:
        if name.startswith(PREFIX) and len(name) > _LONGEST_LABEL:
            first, *rest = name.removeprefix(PREFIX).split()
            words = [first, *takewhile(lambda word: not word.startswith("-"), rest)]
            stem = PREFIX + " ".join(PureWindowsPath(word.strip("'\"")).name for word in words)
            label, copies = stem[:_LONGEST_LABEL].rstrip(), count(2)
            while label in planners or label in labels.values():
                label = f"{stem[:_LONGEST_LABEL].rstrip()} ({next(copies)})"
            labels[name] = label
    return labels


def _relabelled(comparison: Comparison, labels: Mapping[str, str]) -> Comparison:
    """The planners go by their labels, and their reasons no longer start with their names."""

    def relabel(result: PlannerResult) -> PlannerResult:
        reason = result.reason.removeprefix(f"planner {quoted(result.planner)} ")
        return replace(result, planner=labels.get(result.planner, result.planner), reason=reason)

    return replace(
        comparison,
        inputs=[replace(each, results=[*map(relabel, each.results)]) for each in comparison.inputs],
        planners=[labels.get(name, name) for name in comparison.planners],
        against=comparison.against and labels.get(comparison.against, comparison.against),
    )


def tensor_names(comparison: Comparison) -> Iterator[str]:
    """The tensors of every layout. A layout can add to its input's, as kernels' scratch does."""
    layouts = (r.layout for compared in comparison.inputs for r in compared.results if r.layout)
    for schedule in dict.fromkeys(layout.schedule for layout in layouts):
        yield from schedule.names
    for compared in comparison.inputs:
        if not any(result.layout for result in compared.results):
            yield from (tensor.name for tensor in compared.spec.tensors)


def _whole_buffers(comparison: Comparison) -> Iterator[tuple[Toned, str]]:
    if any(r.whole_buffers for compared in comparison.inputs for r in compared.results):
        words = "planned whole buffers: this planner cannot use gaps, trimmed groups or trails."
        yield Toned(WHOLE_BUFFERS, "strong"), words


def _reasons(comparison: Comparison) -> Iterator[tuple[Toned, str]]:
    """Each reason once, with the planners and the inputs that it holds for."""
    inputs_of: dict[tuple[Toned, str, tuple[str, ...]], list[str]] = {}
    for compared in comparison.inputs:
        planners_of: dict[tuple[Toned, str], list[str]] = {}
        for result in compared.results:
            if result.reason:
                key = status_cell(result), result.reason
                planners_of.setdefault(key, []).append(result.planner)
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


def _bad_inputs(comparison: Comparison) -> Iterator[tuple[Toned, str]]:
    for bad in comparison.bad_inputs:
        (cause, remedy, place), *others = bad.faults
        values = "".join(f" with {symbol}={value}" for symbol, value in bad.symbols.items())
        more = f" ({counted(len(others), 'more error')})" if others else ""
        yield Toned("BAD INPUT", "bad"), f"{place}{values}: {cause}. {remedy}{more}"


def _skipped(comparison: Comparison) -> Iterator[tuple[Toned, str]]:
    if comparison.skipped:
        yield (
            Toned("skipped", "quiet"),
            f"{listed(comparison.skipped)}: not a spec, a trace or a model.",
        )
