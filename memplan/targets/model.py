"""The base class of the targets whose runtime gives a model file a layout of its own."""

from abc import ABC, abstractmethod
from collections.abc import Container
from dataclasses import replace

from memplan.core.columns import ABSENT
from memplan.passes.base import get_passes
from memplan.passes.interface import Interface, interface_of
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec
from memplan.targets.base import Stored, Target, TargetOptions
from memplan.targets.usage import Usage


class ModelTarget(Target, ABC):
    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        super().__init__(spec, options)
        self._stored: dict[bool, Stored] = {}

    @abstractmethod
    def usage_as_is(self, layout: TensorLayout) -> Usage:
        """The memory that the unchanged file needs. `layout` is the one its runtime gives it."""

    def stored(self, passes: Container[str] = ()) -> Stored:
        """A plan may have operators work in place only if the user says so with `--alias`."""
        works_in_place = "alias" in passes
        if works_in_place not in self._stored:
            layout = self._stored_layout(works_in_place)
            offsets = layout.schedule.requests.numbers("stored_offset")
            self._stored[works_in_place] = Stored(
                layout,
                self.usage_as_is(layout),
                has_plan=bool(offsets.max(initial=ABSENT) >= 0),
                is_sound=layout.valid and not self.spec.plan_damage,
            )
        return self._stored[works_in_place]

    def _stored_layout(self, works_in_place: bool) -> TensorLayout:
        schedule = self.prepare(lower(as_the_runtime_reads(self.spec)), is_stored_plan=True)
        for each in get_passes(["alias"] if works_in_place else []):
            schedule = each.as_stored(schedule)
        layout = plan_layout(schedule, self.planner)
        if layout.valid or not schedule.spec.kernel_trails:
            return layout
        return plan_layout(_with_trails(schedule), self.planner)

    def interface(self, passes: Container[str] = ()) -> Interface[str]:
        return interface_of(self.stored(passes).layout)

    def objection(
        self, layout: TensorLayout, original: Target, keeps_interface: bool, may_lose: bool
    ) -> str:
        if keeps_interface and not original.interface().holds_in(interface_of(layout)):
            return OVERWRITES_INTERFACE
        return ""


OVERWRITES_INTERFACE = (
    "would overwrite an input or output that stays intact now; --reuse-io allows that"
)


def as_the_runtime_reads(spec: Spec) -> Spec:
    """The spec without the options, such as `--keep`, that only change how memplan plans it."""
    pools = [PoolSpec(pool.name) for pool in spec.pools]
    return replace(spec, window=None, keep=(), alignment=None, pools=pools)


def _with_trails(schedule: Schedule) -> Schedule:
    (trail,) = get_passes(["trail"])
    return lower(trail.propose(schedule).spec)
