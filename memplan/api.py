"""The public API: everything that `import memplan` offers, and all that is promised to last."""

from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.errors import (
    InputError,
    MemplanError,
    MissingExtraError,
    PlannerError,
    StateError,
    UnsafeLayoutError,
)
from memplan.core.lifespans import Lifespan
from memplan.memory.descriptor import Access, Descriptor
from memplan.memory.host_tensor import HostTensor
from memplan.memory.view import View, ViewListener
from memplan.planning.arrays import plan
from memplan.planning.planner import SearchOptions
from memplan.planning.problem import Problem
from memplan.pool.memory_pool import MemoryPool
from memplan.pool.tensor import Tensor
from memplan.pool.tensor_pool import TensorPool
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec
from memplan.workflows.calls import analyze, compare, load, save, shrink, verify
from memplan.workflows.comparison import Comparison
from memplan.workflows.diff.changes import Change, Diff, diff
from memplan.workflows.shrinking import Shrinking
from memplan.workflows.simulate.run import Simulation, simulate

__all__ = [
    "Access",
    "Analysis",
    "Change",
    "Comparison",
    "Descriptor",
    "Diagnostic",
    "Diff",
    "HostTensor",
    "InputError",
    "Lifespan",
    "MemoryPool",
    "MemplanError",
    "MissingExtraError",
    "PlannerError",
    "PoolSpec",
    "Problem",
    "SearchOptions",
    "Shrinking",
    "Simulation",
    "Spec",
    "StateError",
    "Tensor",
    "TensorPool",
    "UnsafeLayoutError",
    "View",
    "ViewListener",
    "analyze",
    "compare",
    "diff",
    "load",
    "plan",
    "save",
    "shrink",
    "simulate",
    "verify",
]
