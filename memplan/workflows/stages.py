"""An input on its way through the passes, and the plan of what they make of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from memplan.analysis.result import PassRecord
from memplan.formats.plans import GivenLayout, SavedOrder
from memplan.passes.base import Move, Pass, Proposal, get_passes
from memplan.pool.layout import TensorLayout
from memplan.pool.schedule import Schedule, lower
from memplan.workflows.adoption import adopt_given, adopt_stored, stored_offsets
from memplan.workflows.job import Job


class _Stage(NamedTuple):
    """The input after a pass."""

    made_by: Pass
    proposal: Proposal
    schedule: Schedule

    def record(
        self, layout: TensorLayout, before_bytes: int | None, is_applied: bool = True
    ) -> PassRecord:
        made_by, order = self.made_by, self.proposal.order
        recomputed, offloaded = self.proposal.recomputed, self.proposal.offloaded
        if not is_applied:
            order = tuple(
                sorted((Move(name, was, was) for name, _, was in order), key=itemgetter(1))
            )
            recomputed = recomputed and recomputed._replace(reruns=())
            offloaded = offloaded and offloaded._replace(transfers=())
        return PassRecord(
            f"--{made_by.name}",
            before_bytes,
            layout.peak_bytes,
            self.proposal.method,
            order,
            made_by.condition(layout.spec) if is_applied or not made_by.needs_budget else "",
            is_applied,
            made_by.only_if_better,
            recomputed,
            offloaded,
        )


class Stages:
    """The passes run once, however many planners are tried."""

    def __init__(self, job: Job, passes: Sequence[Pass], input: Schedule) -> None:
        self.job, self.passes, self.input = job, passes, input

    @cached_property
    def _stages(self) -> list[_Stage]:
        stages: list[_Stage] = []
        for each in self.passes:
            before = stages[-1].schedule if stages else self.input
            stages.append(_stage(each, each.propose(before), before))
        return stages

    @property
    def result(self) -> Schedule:
        """The input after every pass."""
        return self._stages[-1].schedule if self._stages else self.input

    def proposal_of(self, name: str) -> Proposal:
        return next(stage.proposal for stage in self._stages if stage.made_by.name == name)

    def alternatives(self) -> list[Schedule]:
        """The schedules that may be planned: the last pass's result, then its fallbacks."""
        schedules = [self.input]
        for stage in self._stages:
            schedules = [stage.schedule, *(schedules if stage.made_by.only_if_better else ())]
        return schedules

    def unapplied(self, layout: TensorLayout) -> list[PassRecord]:
        """The passes' records for a layout that uses none of their changes."""
        return [stage.record(layout, layout.peak_bytes, False) for stage in self._stages]

    def plan(
        self,
        place: Callable[[Schedule], TensorLayout],
        finds_savings: bool,
        objection_to_order: Callable[[TensorLayout], str],
    ) -> tuple[TensorLayout, list[PassRecord]]:
        """The layout that `place` gives after the passes, and what each of them did.

        A pass that searches, such as `--reorder`, judged its result by another planner than the
        user's. So its input is placed too, and wins unless the result's layout costs less.
        """

        def after(stages: Sequence[_Stage]) -> tuple[TensorLayout, list[PassRecord]]:
            layout = place(stages[-1].schedule if stages else self.input)
            needs_earlier = stages and (finds_savings or stages[-1].made_by.only_if_better)
            if not needs_earlier or layout.interrupted:
                return layout, [each.record(layout, None) for each in stages]
            stage, chosen, objection = stages[-1], layout, ""
            earlier, records = after(stages[:-1])
            if stage.made_by.only_if_better:
                is_no_better = not earlier.interrupted and earlier.cost <= layout.cost
                if is_no_better or (objection := objection_to_order(layout)):
                    chosen = earlier
                cannot_fit = layout.cannot_fit and earlier.cannot_fit and _none_can_fit(stages)
                chosen = replace(chosen, cannot_fit=cannot_fit)
            before = None if earlier.interrupted else earlier.peak_bytes
            record = stage.record(chosen, before, chosen.pools is layout.pools)
            return chosen, [*records, record._replace(objection=objection)]

        return after(self._stages)

    def adopt(self, given: GivenLayout) -> tuple[TensorLayout, list[PassRecord]]:
        """Checks a saved plan on each possible result of the passes; the first safe one wins.

        The overlaps that a device's kernels allow are tried too, without being asked for.
        """
        names = {each.name for each in self.passes}
        advice = _passes_to_add(given, names)
        may_trail = self.input.spec.kernel_trails and "trail" not in names
        for passes in [self.passes, get_passes({*names, "trail"})] if may_trail else [self.passes]:
            results: list[tuple[TensorLayout, list[PassRecord]]] = []
            for stages in _restored(given.order, passes, self.input):
                schedule = stages[-1].schedule if stages else self.input
                follows_order = any(stage.proposal.order for stage in stages)
                layout = adopt_given(schedule, given, follows_order, self.job.target, advice)
                if any(stage.made_by.only_if_better for stage in stages):
                    layout = replace(layout, cannot_fit=False)  # another order might
                results.append((layout, [stage.record(layout, None) for stage in stages]))
                if layout.valid:
                    return results[-1]
        return results[0]

    def adopt_stored(self) -> TensorLayout:
        """A stored plan that a pass voids is checked on the spec as it was before that pass."""
        schedules = [*(stage.schedule for stage in reversed(self._stages)), self.input]
        return adopt_stored(next(filter(stored_offsets, schedules), self.input), self.job.target)


def _stage(made_by: Pass, proposal: Proposal, before: Schedule) -> _Stage:
    return _Stage(
        made_by, proposal, before if proposal.spec is before.spec else lower(proposal.spec)
    )


def _none_can_fit(stages: Sequence[_Stage]) -> bool:
    """Whether it is proved that no result of the last pass fits, given that this one cannot."""
    *earlier, last = stages
    if last.made_by.needs_budget and any(stage.made_by.only_if_better for stage in earlier):
        return False  # its proof holds for just one of the choices that the earlier pass had
    return last.proposal.nothing_fits is not None and last.proposal.nothing_fits()


def _passes_to_add(given: GivenLayout, named: set[str]) -> str:
    """A sentence on the passes that a saved plan counts on and the job lacks; empty if none.

    A plan records its order, and a device's trails are tried unasked.
    """
    if not (passes := get_passes({*given.passes} - named - {"reorder", "trail"})):
        return ""
    flags = " ".join(f"--{each.name}" for each in passes)
    limits = ", with the same budget" if any(each.needs_budget for each in passes) else ""
    return f"The layout was made with {flags}. Give that again{limits}."


def _restored(
    saved: SavedOrder, passes: Sequence[Pass], before: Schedule
) -> Iterator[list[_Stage]]:
    if not passes:
        yield []
        return
    first = passes[0]
    for proposal in first.restore(before, saved) if first.restore else [first.propose(before)]:
        stage = _stage(first, proposal, before)
        for later in _restored(saved, passes[1:], stage.schedule):
            yield [stage, *later]
