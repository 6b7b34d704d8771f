"""XLA and IREE as targets. A dump gives the compiler's own layout, and cannot take a new one."""

from memplan.passes.step import PLAN, Step
from memplan.targets.stated_arena import StatedArenaTarget


class Compiler(StatedArenaTarget):
    """Its arena is the sum of its pools of temporaries."""

    export_command = ""

    @property
    def steps(self) -> list[Step]:
        return [PLAN]


class Xla(Compiler):
    title = "XLA"
    planner = "stored"
    scope = "in XLA's temporary heap"
    not_in_peak = ("parameters", "outputs", "constants")


class Iree(Compiler):
    title = "IREE"
    planner = "iree"
    scope = "in IREE's transient memory"
    not_in_peak = ("inputs", "outputs", "constants", "variables", "staging buffers")
