"""A plan as a trace in MiniMalloc's CSV dialect: one row per buffer."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

from memplan.core.columns import Numbers
from memplan.formats.base import Export
from memplan.formats.text.table import name_cell, render_csv
from memplan.planning.problem import UNPINNED
from memplan.pool.layout import PoolLayout
from memplan.spec.model import Spec


def write(spec: Spec, export: Export) -> Iterator[str]:
    """With `export.offsets`, the offset column holds the plan; otherwise only the input's pins."""
    layout = export.layout
    problems = [pool.demand for pool in layout.pools]
    optional = {
        "alignment": any((problem.alignment != 1).any() for problem in problems),
        "offset": export.offsets or any((problem.pin != UNPINNED).any() for problem in problems),
        "pool": len(problems) > 1,
    }
    header = ["id", "lower", "upper", "size", *(name for name, used in optional.items() if used)]

    def rows(pool: PoolLayout) -> Iterator[Sequence[object]]:
        problem, roots = pool.demand, pool.declared.root
        columns: dict[str, Iterable[object]] = {
            "id": (name_cell(layout.schedule.names[root]) for root in roots.tolist()),
            "lower": Numbers(problem.first),
            "upper": Numbers(problem.last + 1),
            "size": Numbers(problem.size),
            "alignment": Numbers(problem.alignment),
            "offset": Numbers(
                layout.table.numbers("offset")[roots] if export.offsets else problem.pin
            ),
            "pool": repeat(name_cell(pool.name), len(roots)),
        }
        return zip(*(columns[name] for name in header), strict=True)

    return render_csv(header, chain.from_iterable(map(rows, layout.pools)))
