"""An analysis as a trace in MiniMalloc's CSV dialect: one row per buffer."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.formats.text.table import name_cell
from memplan.planning.problem import UNPINNED
from memplan.pool.layout import PoolLayout
from memplan.reports.data import render_csv


def render_csv_trace(analysis: Analysis, offsets: bool) -> Iterator[str]:
    """With `offsets`, the offset column holds the plan; otherwise only the input's own pins."""
    pools = analysis.layout.pools
    problems = [pool.demand.problem for pool in pools]
    optional = {
        "alignment": any((problem.alignment != 1).any() for problem in problems),
        "offset": offsets or any((problem.pin != UNPINNED).any() for problem in problems),
        "pool": len(pools) > 1,
    }
    header = ["id", "lower", "upper", "size", *(name for name, used in optional.items() if used)]
    rows = (row for pool in pools for row in _rows(analysis, pool, offsets))
    return render_csv(header, ([row[column] for column in header] for row in rows))


def _rows(analysis: Analysis, pool: PoolLayout, offsets: bool) -> Iterator[dict[str, object]]:
    buffers, problem = pool.demand
    sizes, alignments = problem.size.tolist(), problem.alignment.tolist()
    for buffer, size, alignment in zip(buffers, sizes, alignments, strict=True):
        tensor = analysis.tensors[buffer.root]
        yield {
            "id": name_cell(tensor.name),
            "lower": buffer.first,
            "upper": buffer.last + 1,
            "size": size,
            "alignment": alignment,
            "offset": tensor.offset if offsets else buffer.pin,
            "pool": name_cell(pool.spec.name),
        }
