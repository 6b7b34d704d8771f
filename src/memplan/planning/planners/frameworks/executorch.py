"""ExecuTorch's greedy planner."""

from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners.frameworks.fitting import ROUNDS_UP, bucket_fit, later_first, ordered
from memplan.planning.problem import Problem


def place(problem: Problem, options: SearchOptions) -> Placement:
    return bucket_fit(problem, ordered(problem, -problem.size, later_first(problem)))


EXECUTORCH = Planner(
    "executorch",
    place,
    "ExecuTorch's greedy: shared buckets, largest first",
    Policy(pad_to=16, alignment=16),
    honours_pins=False,
    framework="ExecuTorch at commit cff6f4dd32e6",
    differences=(
        ROUNDS_UP,
        "Upstream plans the graph after its own passes, and breaks ties by that graph's order.",
        "Delegating to XNNPACK adds 64 bytes upstream, which are left out.",
    ),
)
