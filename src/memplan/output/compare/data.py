"""A comparison for scripts: JSON and CSV."""

from collections.abc import Iterator, Sequence

from memplan.analysis.compare.results import Comparison, InputComparison, PlannerResult

_DIGITS = 6


def comparison_document(comparison: Comparison) -> dict[str, object]:
    return {
        "passed": comparison.passed,
        "against": comparison.against,
        "inputs": [_input(compared) for compared in comparison.inputs],
        "summary": [
            {key: _rounded(value) for key, value in row._asdict().items()}
            for row in comparison.summary
        ],
    }


def comparison_rows(comparison: Comparison) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
    header = "input", "lower_bound_bytes", *_figures(comparison.inputs[0].results[0])
    return header, (
        [compared.name, compared.lower_bound_bytes, *map(_csv_cell, _figures(result).values())]
        for compared in comparison.inputs
        for result in compared.results
    )


def _input(compared: InputComparison) -> dict[str, object]:
    return {
        "name": compared.name,
        "symbols": dict(compared.spec.symbols),
        "lower_bound_bytes": compared.lower_bound_bytes,
        "winner": compared.winner and compared.winner.planner,
        "caveats": compared.caveats,
        "results": [
            {
                **_figures(result),
                "pools": [
                    {"name": pool.spec.name, "peak_bytes": pool.layout.peak_bytes}
                    for pool in (result.layout.pools if result.layout else ())
                ],
            }
            for result in compared.results
        ],
    }


def _figures(result: PlannerResult) -> dict[str, object]:
    return {
        "planner": result.planner,
        "peak_bytes": result.peak_bytes,
        "valid": result.valid,
        "optimal": result.optimal,
        "seconds": _rounded(result.seconds),
        "status": result.status,
        "gap_bytes": result.gap_bytes,
        "saving_bytes": result.saving_bytes,
        "reason": result.reason or None,
    }


def _rounded(value: object) -> object:
    return round(value, _DIGITS) if isinstance(value, float) else value


def _csv_cell(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value
