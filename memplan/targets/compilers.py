"""XLA and IREE as targets. A dump gives the compiler's own layout, and cannot take a new one."""

from collections.abc import Mapping, Sequence

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.passes.step import PLAN, Step
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec
from memplan.targets.base import TargetOptions
from memplan.targets.model import ModelTarget
from memplan.targets.usage import ARENA, UNMANAGED, Usage, pool_part


class Compiler(ModelTarget):
    """Its arena is the sum of its pools of temporaries."""

    export_command = ""
    states_arena = True

    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        super().__init__(spec, options)
        if options.measure:
            cause = f"--measure is for TFLite models, and {quoted(spec.name)} is not one"
            raise InputError(cause, "Drop it.", spec.place)

    @property
    def parts(self) -> Sequence[str]:
        return [ARENA, *super().parts] if len(self.spec.pools) > 1 else [ARENA]

    def overheads(self, pool: PoolSpec) -> Mapping[str, int]:
        return {ARENA: self.options.reserve or 0, pool_part(pool.name): 0}

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        return self._usage({pool.name: pool.peak_bytes for pool in layout.pools})

    def usage_as_is(self, layout: TensorLayout) -> Usage:
        return self.usage(layout)

    def least_usage(self, layout: TensorLayout) -> Usage:
        return self._usage({pool.name: pool.lower_bound_bytes for pool in layout.pools})

    def _usage(self, peaks: Mapping[str, int]) -> Usage:
        pools, reserve = Usage.of_pools(peaks, self.unmanaged_bytes), self.options.reserve
        total = pools.total_bytes + (reserve or 0)
        every = {ARENA: total, **pools.parts}
        parts = {part: every[part] for part in self.parts}
        parts[UNMANAGED] = self.unmanaged_bytes
        return Usage(parts, total, pools.peak_bytes, self.not_in_peak, reserve=reserve)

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
