"""XLA's GlobalDecreasingSizeBestFitHeap.

Its buffer assignment runs the heap in both modes, and keeps the temporal one only if smaller.
"""

import numpy as np

from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners.frameworks.fitting import (
    PINS_FIRST,
    best_fit,
    common_alignment,
    ordered,
)
from memplan.planning.problem import Problem
from memplan.planning.sections import Ints


def _durations(problem: Problem) -> Ints:
    """Lifetimes on XLA's clock, which ticks at every allocation and release of some bytes."""
    solid = np.flatnonzero(problem.size)
    events = np.concatenate([2 * problem.first[solid], 2 * problem.last[solid] + 1])
    allocated, freed = np.argsort(np.argsort(events, kind="stable")).reshape(2, -1)
    durations = np.zeros(len(problem), dtype=np.int64)
    durations[solid] = freed - allocated
    return durations


def place(problem: Problem, options: SearchOptions) -> Placement:
    larger, longer, alignment = -problem.size, -_durations(problem), common_alignment(problem)
    spatial, temporal = (
        best_fit(problem, ordered(problem, *keys), offered_from=alignment, kept_from=alignment)
        for keys in ((larger, longer), (longer, larger))
    )
    return min(spatial, temporal, key=lambda placement: problem.peak_of(placement.offsets))


XLA = Planner(
    "xla",
    place,
    "XLA: best fit, the better of largest and longest first",
    framework="XLA at commit d492e8388d46",
    differences=(
        "Upstream's alignment is its back end's; here it is the spec's, or --alignment.",
        PINS_FIRST,
        "Within a step, tensors are allocated and then freed in the input's order.",
        "Upstream fuses operators first, and keeps parameters and results out of this heap.",
    ),
)
