"""The base class of the targets whose file states the size of its arena."""

from collections.abc import Mapping, Sequence

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec
from memplan.targets.base import TargetOptions
from memplan.targets.model import ModelTarget
from memplan.targets.usage import ARENA, UNMANAGED, Usage, pool_part


class StatedArenaTarget(ModelTarget):
    """Its arena is the sum of its pools, and of some bytes that no plan changes."""

    states_arena = True

    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        super().__init__(spec, options)
        if options.measure:
            cause = f"--measure is for TFLite models, and {quoted(spec.name)} is not one"
            raise InputError(cause, "Drop it.", spec.place)
        self.unplanned_bytes = options.reserve or 0

    @property
    def parts(self) -> Sequence[str]:
        """An input with one pool has only the arena."""
        return [ARENA, *super().parts] if len(self.spec.pools) > 1 else [ARENA]

    def padding_of(self, pool: str) -> int:
        """The bytes that the runtime needs in this pool besides its tensors."""
        return 0

    def size_of(self, pool: str, peak: int) -> int:
        """The bytes that this pool takes, if its tensors have this peak."""
        return peak

    def overheads(self, pool: PoolSpec) -> Mapping[str, int]:
        padding = self.padding_of(pool.name)
        return {ARENA: self.unplanned_bytes + padding, pool_part(pool.name): padding}

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        sizes = {pool.name: self.size_of(pool.name, pool.peak_bytes) for pool in layout.pools}
        return self.usage_of(sizes, layout.peak_bytes)

    def usage_as_is(self, layout: TensorLayout) -> Usage:
        return self.usage(layout)

    def least_usage(self, layout: TensorLayout) -> Usage:
        sizes = {p.name: self.size_of(p.name, p.lower_bound_bytes) for p in layout.pools}
        return self.usage_of(sizes, layout.lower_bound_bytes)

    def usage_of(self, sizes: Mapping[str, int], peak: int) -> Usage:
        """`sizes` has the bytes of each pool."""
        total = sum(sizes.values()) + self.unplanned_bytes
        every = {ARENA: total, **{pool_part(pool): size for pool, size in sizes.items()}}
        parts = {part: every[part] for part in self.parts} | {UNMANAGED: self.unmanaged_bytes}
        return Usage(parts, total, peak, self.not_in_peak, reserve=self.options.reserve)

    def check(self, needs_whole_arena: bool) -> None:
        if needs_whole_arena and self.spec.window is not None:
            cause = "the arena must hold every step, and --window plans only some"
            raise InputError(cause, "Drop either --window or the budget.", self.spec.place)
