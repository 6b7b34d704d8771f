"""Look-alikes of other frameworks' planners, written from their rules, tie-breaks included.

Each `place` works on any problem as given: rounding and holding are the planner's `policy`,
which the pool applies beforehand. One with `honours_pins` off must not be given pins, and
`nntrainer-v2` can overlap live buffers.
"""

from memplan.planning.planners.frameworks.executorch import EXECUTORCH
from memplan.planning.planners.frameworks.greedy import GREEDY_BY_BREADTH, GREEDY_BY_SIZE
from memplan.planning.planners.frameworks.nntrainer import NNTRAINER_V1, NNTRAINER_V2, NNTRAINER_V3
from memplan.planning.planners.frameworks.onert import ONERT_FIRST_FIT, ONERT_WIC
from memplan.planning.planners.frameworks.tflite import LITERT, TFLM
from memplan.planning.planners.frameworks.xla import XLA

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
    GREEDY_BY_SIZE,
    GREEDY_BY_BREADTH,
)
