"""The offsets that IREE's pass `iree-stream-layout-slices` gives a pack."""

from collections.abc import Sequence

from memplan.core.units import align_up
from memplan.formats.iree.allocations import Slice
from memplan.planning.planner import SearchOptions
from memplan.planning.planners.frameworks import IREE
from memplan.planning.problem import Problem


def offsets_of(slices: Sequence[Slice], sizes: Sequence[int], alignment: int) -> list[int]:
    """The slices of constant size are placed by the planner `iree`, and the others above them.

    IREE does not know the others' sizes while it compiles. So they take turns in a slot only if
    their size is the same SSA value.
    """
    extents, offsets = [align_up(size, alignment) for size in sizes], [0] * len(slices)
    static = [i for i, each in enumerate(slices) if each.size.is_constant]
    problem = Problem(
        [slices[i].first for i in static],
        [slices[i].last for i in static],
        [extents[i] for i in static],
        alignment,
    )
    placed = IREE.place(problem, SearchOptions()).offsets
    for i, offset in zip(static, placed.tolist(), strict=True):
        offsets[i] = offset
    top = problem.peak_of(placed)

    by_size: dict[str, list[int]] = {}
    for i, each in enumerate(slices):
        if not each.size.is_constant:
            by_size.setdefault(each.size_name, []).append(i)
    for same_size in by_size.values():
        slots: dict[int, list[Slice]] = {}
        for i in same_size:
            free = (at for at, users in slots.items() if not _meets_any(slices[i], users))
            offsets[i] = next(free, top)
            slots.setdefault(offsets[i], []).append(slices[i])
            top = max(top, offsets[i] + extents[i])
    return offsets


def _meets_any(one: Slice, others: Sequence[Slice]) -> bool:
    return any(one.first <= other.last and other.first <= one.last for other in reversed(others))
