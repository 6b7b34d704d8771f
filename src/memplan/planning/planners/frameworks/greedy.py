"""Two strategies of Pisarchyk and Lee (arXiv 2001.03288), as TensorFlow's GPU delegate has them."""

import numpy as np

from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners.frameworks.fitting import (
    OPEN_TIES,
    PINS_FIRST,
    ROUNDS_UP,
    best_fit,
    object_fit,
    ordered,
)
from memplan.planning.problem import Problem
from memplan.planning.sections import Ints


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
