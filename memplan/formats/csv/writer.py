"""A plan as a trace in MiniMalloc's CSV dialect: one row per buffer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat

import numpy as np

from memplan.core.columns import Numbers, Sparse
from memplan.formats.base import Export
from memplan.formats.csv.cells import gaps_cell, trails_cell
from memplan.formats.text.table import name_cell, render_csv
from memplan.planning.problem import UNPINNED, Problem
from memplan.pool.boxes import Box
from memplan.pool.layout import PoolLayout
from memplan.spec.model import Spec
from memplan.spec.tensors import Trail


def write(spec: Spec, export: Export) -> Iterator[str]:
    """With `export.offsets`, the offset column holds the plan; otherwise only the input's pins."""
    layout = export.layout
    problems = [pool.demand for pool in layout.pools]
    optional = {
        "alignment": any((problem.alignment != 1).any() for problem in problems),
        "gaps": any(problem.pieces is not None for problem in problems),
        "trail": any(problem.distances is not None for problem in problems),
        "pool_base": any(problem.base for problem in problems),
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
            "gaps": _gaps(problem),
            "trail": _trails(problem, lambda i: layout.schedule.names[roots.item(i)]),
            "pool_base": repeat(problem.base, len(roots)),
            "pool": repeat(name_cell(pool.name), len(roots)),
        }
        return zip(*(columns[name] for name in header), strict=True)

    return render_csv(header, chain.from_iterable(map(rows, layout.pools)))


def _gaps(problem: Problem) -> Sequence[str]:
    pieces: dict[int, list[Box]] = {}
    for i, *box in np.transpose(problem.pieces or []).tolist():
        pieces.setdefault(i, []).append(Box(*box))
    cells = {
        i: gaps_cell(Box(problem.first.item(i), problem.last.item(i), 0, problem.size.item(i)), own)
        for i, own in pieces.items()
    }
    return Sparse(len(problem), "", cells)


def _trails(problem: Problem, name_of: Callable[[int], str]) -> Sequence[str]:
    trails: dict[int, list[Trail]] = {}
    for output, input, *distances in np.transpose(problem.distances or []).tolist():
        trails.setdefault(output, []).append(Trail(name_of(input), *distances))
    return Sparse(len(problem), "", {i: trails_cell(own) for i, own in trails.items()})
