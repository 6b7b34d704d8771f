"""No reuse: each buffer follows the one before, in the order given, above any pins."""

import numpy as np

from memplan.core.units import align_up
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.problem import UNPINNED, Problem


def place(problem: Problem, options: SearchOptions) -> Placement:
    offsets = problem.pin.tolist()
    top = int((problem.pin + problem.size)[problem.pin != UNPINNED].max(initial=0))
    sizes, alignments = problem.size.tolist(), problem.alignment.tolist()
    for i in np.flatnonzero(problem.pin == UNPINNED).tolist():
        offsets[i] = align_up(top, alignments[i]) if sizes[i] else 0
        top = max(top, offsets[i] + sizes[i])
    return Placement(np.array(offsets, dtype=np.int64))


BASIC = Planner("basic", place, "No reuse; also NNTrainer's Basic and onert's Bump")
