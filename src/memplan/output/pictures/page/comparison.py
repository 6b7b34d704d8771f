"""The page of a comparison: the planners' maps side by side, on one scale."""

from collections.abc import Iterator

from memplan.analysis.analyze import explain
from memplan.analysis.compare.results import Comparison, InputComparison
from memplan.core.text import listed
from memplan.output.compare.report import comparison_blocks
from memplan.output.pictures.page.assemble import assemble
from memplan.output.pictures.page.data import Shown, lifespan_legend, page_data
from memplan.pool.layout import PlacedTensor, TensorLayout


def comparison_page(comparison: Comparison) -> Iterator[str]:
    groups = {compared.name: _distinct_layouts(compared) for compared in comparison.inputs}
    legend = lifespan_legend(shown.analysis for group in groups.values() for shown in group)
    return assemble(
        f"Planners on {listed(list(groups), 3)}",
        page_data(groups, legend, {}),
        verdict=comparison_blocks(comparison),
    )


def _distinct_layouts(compared: InputComparison) -> list[Shown]:
    """Planners that made the very same layout share a map."""
    makers: dict[tuple[PlacedTensor, ...], tuple[TensorLayout, list[str]]] = {}
    for result in compared.results:
        if result.layout is not None:
            _, planners = makers.setdefault(tuple(result.layout.tensors), (result.layout, []))
            planners.append(result.planner)
    return [
        Shown(explain(compared.spec, layout), ", ".join(planners))
        for layout, planners in makers.values()
    ]
