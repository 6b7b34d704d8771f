"""The planners of the two runtimes for `.tflite` models."""

from math import gcd

import numpy as np

from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners.frameworks.fitting import (
    NO_SCRATCH,
    OPEN_TIES,
    PINS_FIRST,
    ROUNDS_UP,
    best_fit,
    common_alignment,
    first_fit,
    later_first,
    ordered,
)
from memplan.planning.problem import Problem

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
    Policy(pad_to=16, alignment=16, obeys_stored_plan=True),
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
