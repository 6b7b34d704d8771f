"""A comparison as JSON or CSV."""

from collections.abc import Iterator, Sequence

from memplan import __version__
from memplan.workflows.comparison import BadInput, Comparison, InputComparison, PlannerResult

_DIGITS = 6
BAD_INPUT = "bad-input"
"""The `status` in the CSV's rows for an input that `--keep-going` passed over."""


def comparison_document(comparison: Comparison) -> dict[str, object]:
    return {
        "version": __version__,
        "passed": comparison.passed,
        "against": comparison.against,
        "effort": comparison.search.effort,
        "time_limit": comparison.search.time_limit,
        "options": {"planners": comparison.planners, **comparison.options},
        "inputs": [_input(compared) for compared in comparison.inputs],
        "bad_inputs": [_bad_input(bad) for bad in comparison.bad_inputs],
        "skipped": comparison.skipped,
        "summary": [
            {key: _rounded(value) for key, value in row._asdict().items()}
            for row in comparison.summary
        ],
    }


def _input(compared: InputComparison) -> dict[str, object]:
    return {
        "name": compared.name,
        **_origin(compared),
        "symbols": dict(compared.spec.symbols),
        "lower_bound_bytes": compared.lower_bound_bytes,
        "winner": compared.winner and compared.winner.planner,
        "caveats": compared.caveats,
        "results": [
            {
                **_figures(result, compared.has_arenas),
                "whole_buffers": result.whole_buffers,
                "pools": [{"name": k, "peak_bytes": n} for k, n in result.pool_peaks.items()],
            }
            for result in compared.results
        ],
    }


def _bad_input(bad: BadInput) -> dict[str, object]:
    errors = [{"place": str(f.place), "cause": f.cause, "remedy": f.remedy} for f in bad.faults]
    return {"file": bad.file, "symbols": bad.symbols, "errors": errors}


def _origin(compared: InputComparison) -> dict[str, object]:
    source = compared.spec.source
    return {"file": source and source.name, "tensor_count": len(compared.spec.tensors)}


def _figures(result: PlannerResult, with_arena: bool) -> dict[str, object]:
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
        **({"arena_bytes": result.arena_bytes} if with_arena else {}),
    }


def comparison_rows(comparison: Comparison) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
    """The header, and a row for each input and planner. A figure that is missing is left empty."""
    records = list(_records(comparison))
    header = list(dict.fromkeys(key for record in records for key in record))
    return header, ([_csv_cell(record.get(key)) for key in header] for record in records)


def _records(comparison: Comparison) -> Iterator[dict[str, object]]:
    with_arena = any(compared.has_arenas for compared in comparison.inputs)
    for compared in comparison.inputs:
        bound = compared.lower_bound_bytes
        for result in compared.results:
            yield {
                "input": compared.name,
                "lower_bound_bytes": bound,
                **_figures(result, with_arena),
                "gap": _rounded(compared.relative_gap(result)),
                "whole_buffers": result.whole_buffers,
                **_origin(compared),
                **{f"symbol_{name}": value for name, value in compared.spec.symbols.items()},
            }
    for bad in comparison.bad_inputs:
        for planner in comparison.planners:
            yield {
                "input": bad.name,
                "planner": planner,
                **dict.fromkeys(("valid", "optimal", "whole_buffers"), False),
                "status": BAD_INPUT,
                "reason": bad.faults[0].cause,
                "file": bad.file,
                **{f"symbol_{name}": value for name, value in bad.symbols.items()},
            }


def _rounded(value: object) -> object:
    return round(value, _DIGITS) if isinstance(value, float) else value


def _csv_cell(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value
