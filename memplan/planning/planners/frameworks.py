"""Look-alikes of other frameworks' planners, written from their rules, tie-breaks included.

Each `place` works on any problem as given: rounding and holding are the planner's `policy`,
which the pool applies beforehand. One with `honours_pins` off must not be given pins, and
`nntrainer-v2` can overlap live buffers.
"""

from collections.abc import Iterator
from math import gcd

import numpy as np

from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners.fitting import (
    NO_SCRATCH,
    OPEN_TIES,
    PINS_FIRST,
    ROUNDS_UP,
    best_fit,
    bucket_fit,
    common_alignment,
    first_fit,
    later_first,
    object_fit,
    ordered,
)
from memplan.planning.planners.nntrainer import NNTRAINER_V1, NNTRAINER_V2, NNTRAINER_V3
from memplan.planning.problem import Problem
from memplan.planning.sections import Ints, distinct, part_starts

_ONERT_VERSION = "Samsung ONE (onert) at commit 09b3fffef082"
_ONERT_POLICY = Policy(holds_unread=True)
_ONERT_DIFFERENCES = (
    ROUNDS_UP,
    PINS_FIRST,
    "Tensors that start at one step are claimed in the input's order, not the operator's.",
    "Upstream plans each back end apart, and can leave inputs and outputs to the caller.",
)


def place_first_fit(problem: Problem, options: SearchOptions) -> Placement:
    return first_fit(problem, ordered(problem, problem.first))


def place_wic(problem: Problem, options: SearchOptions) -> Placement:
    return first_fit(problem, ordered(problem, -problem.size, problem.first))


ONERT_FIRST_FIT = Planner(
    "onert-first-fit",
    place_first_fit,
    "Samsung ONE: first fit as each tensor is claimed",
    _ONERT_POLICY,
    framework=_ONERT_VERSION,
    differences=_ONERT_DIFFERENCES,
)
ONERT_WIC = Planner(
    "onert-wic",
    place_wic,
    "Samsung ONE's default: first fit, largest first",
    _ONERT_POLICY,
    framework=_ONERT_VERSION,
    differences=_ONERT_DIFFERENCES,
)


_LITERT_ALIGNMENT = 64


def place_tflm(problem: Problem, options: SearchOptions) -> Placement:
    return first_fit(problem, ordered(problem, -problem.size, later_first(problem)))


def place_litert(problem: Problem, options: SearchOptions) -> Placement:
    """Upstream offers a gap at its aligned length, but remembers it at its whole length."""
    first, last = problem.first, problem.last
    freed = (first > first.min(initial=last.max(initial=0))) | (last < last.max(initial=0))
    order = ordered(problem, freed, np.where(freed, -problem.size, 0), first)
    return best_fit(problem, order, offered_from=gcd(_LITERT_ALIGNMENT, common_alignment(problem)))


TFLM = Planner(
    "tflm",
    place_tflm,
    "TensorFlow Lite Micro: first fit, largest first",
    Policy(pad_to=16, alignment=16, obeys_stored_plan=True, stored_by=("", "tflm")),
    framework="TensorFlow Lite Micro at commit 90b983c2b3f1",
    differences=(
        ROUNDS_UP,
        NO_SCRATCH,
        "The peak is the arena's head; the runtime keeps its own structures in the tail.",
    ),
)
LITERT = Planner(
    "litert",
    place_litert,
    "LiteRT (TensorFlow Lite): best fit, largest first",
    Policy(alignment=_LITERT_ALIGNMENT, holds_inputs=True, holds_unread=True),
    framework="LiteRT at commit 7d88950ea445",
    differences=(
        ROUNDS_UP,
        OPEN_TIES,
        PINS_FIRST,
        NO_SCRATCH,
        "Upstream runs some operators in place, and delegates such as XNNPACK plan for themselves.",
        "Tensors live at every step go first; upstream adds the first operator's if never freed.",
    ),
)


def place_executorch(problem: Problem, options: SearchOptions) -> Placement:
    """Each body is planned alone. A graph lies above the highest of its bodies, at every step."""
    offsets = np.zeros(len(problem), dtype=np.int64)
    for graph in _graphs_inside_out(problem):
        own = problem.select(graph)
        inner = (problem.depth > own.depth[0]) & (problem.size > 0)
        if own.depth[0]:
            inner &= (problem.first <= own.last.max()) & (problem.last >= own.first.min())
        floor = int((offsets + problem.size)[inner].max(initial=0))
        offsets[graph] = bucket_fit(own, ordered(own, -own.size, later_first(own)), floor).offsets
    return Placement(offsets)


def _graphs_inside_out(problem: Problem) -> Iterator[Ints]:
    """The buffers of each body and then of the main graph. Bodies of one depth share no step."""
    for depth in distinct(problem.depth)[::-1].tolist():
        level = np.flatnonzero(problem.depth == depth)
        if depth:
            level = level[np.argsort(problem.first[level])]
            starts = part_starts(problem.first[level], problem.last[level])
            yield from map(np.sort, np.split(level, starts[1:]))
        else:
            yield level


EXECUTORCH = Planner(
    "executorch",
    place_executorch,
    "ExecuTorch's greedy: shared buckets, largest first",
    Policy(pad_to=16, alignment=16, bodies_apart=True),
    honours_pins=False,
    framework="ExecuTorch at commit cff6f4dd32e6",
    differences=(
        ROUNDS_UP,
        "Upstream plans the graph after its own passes, and breaks ties by that graph's order.",
        "Delegating to XNNPACK adds 64 bytes upstream, which are left out.",
    ),
)


def _durations(problem: Problem) -> Ints:
    """Lifetimes on XLA's clock, which ticks at every allocation and release of some bytes."""
    solid = np.flatnonzero(problem.size)
    events = np.concatenate([2 * problem.first[solid], 2 * problem.last[solid] + 1])
    allocated, freed = np.argsort(np.argsort(events, kind="stable")).reshape(2, -1)
    durations = np.zeros(len(problem), dtype=np.int64)
    durations[solid] = freed - allocated
    return durations


def place_xla(problem: Problem, options: SearchOptions) -> Placement:
    """XLA runs its heap in both modes, and keeps the temporal one only if that is smaller."""
    larger, longer, alignment = -problem.size, -_durations(problem), common_alignment(problem)
    spatial, temporal = (
        best_fit(problem, ordered(problem, *keys), offered_from=alignment, kept_from=alignment)
        for keys in ((larger, longer), (longer, larger))
    )
    return min(spatial, temporal, key=lambda placement: problem.peak_of(placement.offsets))


XLA = Planner(
    "xla",
    place_xla,
    "XLA: best fit, the better of largest and longest first",
    framework="XLA at commit d492e8388d46",
    differences=(
        "Upstream's alignment is its back end's; here it is the spec's, or --alignment.",
        PINS_FIRST,
        "Within a step, tensors are allocated and then freed in the input's order.",
        "Upstream fuses operators first, and keeps parameters and results out of this heap.",
    ),
)


def place_iree(problem: Problem, options: SearchOptions) -> Placement:
    """Upstream takes the slices in the order of the pack, and does not sort them by size."""
    order = np.flatnonzero(problem.size)
    return best_fit(problem, order, offered_from=common_alignment(problem))


IREE = Planner(
    "iree",
    place_iree,
    "IREE: best fit, in the order given",
    Policy(pad_to=64, alignment=64, obeys_stored_plan=True, stored_by=("iree",)),
    framework="IREE at commit 5332c68297a6",
    differences=(
        ROUNDS_UP,
        PINS_FIRST,
        "Upstream stacks slices of dynamic size above the rest. Only IREE's log says which those "
        "are, so it is the only input whose stored plan is obeyed.",
        "Upstream can be told to align to less than 64 bytes.",
    ),
)


def _first_visits(problem: Problem) -> Ints:
    """Visiting sections by falling load, the turn at which each buffer is first seen."""
    _, load, lo, hi = problem.sections
    least = np.argsort(np.argsort(-load, kind="stable"))
    visits, width = np.zeros(len(problem), dtype=np.int64), 1
    while (wide := hi - lo + 1 >= width).any():  # least[k] is over sections k to k + width - 1
        visits[wide] = np.minimum(least[lo[wide]], least[hi[wide] + 1 - width])
        least, width = np.minimum(least[:-width], least[width:]), 2 * width
    return visits


def place_by_size(problem: Problem, options: SearchOptions) -> Placement:
    """This and `place_by_breadth` are from Pisarchyk and Lee (arXiv 2001.03288)."""
    return best_fit(problem, ordered(problem, -problem.size))


def place_by_breadth(problem: Problem, options: SearchOptions) -> Placement:
    return object_fit(problem, ordered(problem, _first_visits(problem), -problem.size))


GREEDY_BY_SIZE = Planner(
    "greedy-by-size",
    place_by_size,
    "Pisarchyk and Lee: best fit, largest first",
    framework="TensorFlow Lite's GPU delegate at commit 00f0938ae85c",
    differences=(ROUNDS_UP, OPEN_TIES, PINS_FIRST),
)
GREEDY_BY_BREADTH = Planner(
    "greedy-by-breadth",
    place_by_breadth,
    "Pisarchyk and Lee: shared objects, busiest step first",
    honours_pins=False,
    framework="TensorFlow Lite's GPU delegate at commit 1cbe75d2211b",
    differences=(
        ROUNDS_UP,
        OPEN_TIES,
        "Upstream allocates each shared object apart; here they lie end to end.",
    ),
)


FRAMEWORKS = (
    NNTRAINER_V1,
    NNTRAINER_V2,
    NNTRAINER_V3,
    ONERT_FIRST_FIT,
    ONERT_WIC,
    TFLM,
    LITERT,
    EXECUTORCH,
    XLA,
    IREE,
    GREEDY_BY_SIZE,
    GREEDY_BY_BREADTH,
)
