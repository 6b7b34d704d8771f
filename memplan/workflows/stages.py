"""An input on its way through the passes, and the plan of what they make of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from memplan.analysis.result import Rewrite
from memplan.devices.runtime import Runtime
from memplan.formats.plans import GivenLayout, SavedOrder
from memplan.passes.base import Move, Pass, Proposal, get_passes
from memplan.planning.planners import PlannerLike
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import plan_layout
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
    ) -> Rewrite:
        made_by, order = self.made_by, self.proposal.order
        recomputed, offloaded = self.proposal.recomputed, self.proposal.offloaded
        if not is_applied:
            order = tuple(
                sorted((Move(name, was, was) for name, _, was in order), key=itemgetter(1))
            )
            recomputed = recomputed and recomputed._replace(reruns=())
            offloaded = offloaded and offloaded._replace(transfers=())
        return Rewrite(
            f"--{made_by.name}",
            before_bytes,
            layout.peak_bytes,
            self.proposal.method,
            order,
            made_by.condition(layout.spec) if is_applied or not made_by.needs_limit else "",
            is_applied,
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

    def proposal_of(self, name: str) -> Proposal:
        return next(stage.proposal for stage in self._stages if stage.made_by.name == name)

    def alternatives(self) -> list[Schedule]:
        """The schedules that may be planned: the last pass's result, then its fallbacks."""
        schedules = [self.input]
        for stage in self._stages:
            schedules = [stage.schedule, *(schedules if stage.made_by.only_if_better else ())]
        return schedules

    def plan(self, planner: PlannerLike, record: bool) -> tuple[TensorLayout, list[Rewrite]]:
        """With `record`, what each pass saved is found too."""
        return self._plan(planner, self._stages, record)

    def unapplied(self, layout: TensorLayout) -> list[Rewrite]:
        """The record for a layout that owes nothing to the passes."""
        return [stage.record(layout, layout.peak_bytes, False) for stage in self._stages]

    def _plan(
        self, planner: PlannerLike, stages: Sequence[_Stage], record: bool
    ) -> tuple[TensorLayout, list[Rewrite]]:
        """The plan after these of the passes."""
        job, schedule = self.job, stages[-1].schedule if stages else self.input
        layout = plan_layout(schedule, planner, job.search, keep_interrupted=job.keep_interrupted)
        if not stages or not (record or stages[-1].made_by.only_if_better):
            return layout, []
        stage, chosen = stages[-1], layout
        earlier, rewrites = layout, [each.record(layout, None) for each in stages[:-1]]
        if not layout.interrupted:
            earlier, rewrites = self._plan(planner, stages[:-1], record)
        if stage.made_by.only_if_better:
            if not earlier.interrupted and earlier.cost <= layout.cost:
                chosen = earlier
            proof = stage.proposal.nothing_fits
            if stage.made_by.needs_limit and any(s.made_by.only_if_better for s in stages[:-1]):
                proof = None  # it holds for just one of the choices that the earlier pass had
            cannot_fit = layout.cannot_fit and earlier.cannot_fit and proof is not None and proof()
            chosen = replace(chosen, cannot_fit=cannot_fit)
        before = None if earlier.interrupted else earlier.peak_bytes
        is_applied = chosen.pools is layout.pools
        return chosen, [*rewrites, stage.record(chosen, before, is_applied)]

    def adopt(
        self, given: GivenLayout, runtime: Runtime | None
    ) -> tuple[TensorLayout, list[Rewrite]]:
        """Checks a saved plan on each possible result of the passes; the first safe one wins."""
        results, advice = [], self._passes_to_add(given)
        for stages in self._restored(given.order, self.passes, self.input):
            schedule = stages[-1].schedule if stages else self.input
            follows_order = any(stage.proposal.order for stage in stages)
            layout = adopt_given(schedule, given, follows_order, runtime, advice)
            if any(stage.made_by.only_if_better for stage in stages):
                layout = replace(layout, cannot_fit=False)  # another order might
            results.append((layout, [stage.record(layout, None) for stage in stages]))
            if layout.valid:
                return results[-1]
        return results[0]

    def _passes_to_add(self, given: GivenLayout) -> str:
        """A sentence on those that a saved plan counts on and the job lacks; empty if none.

        A plan records its order, and a device's trails are tried unasked.
        """
        lacking = {*given.passes} - {each.name for each in self.passes} - {"reorder", "trail"}
        if not (passes := get_passes(lacking)):
            return ""
        flags = " ".join(f"--{each.name}" for each in passes)
        limits = ", with the same budget" if any(each.needs_limit for each in passes) else ""
        return f"The layout was made with {flags}. Give that again{limits}."

    def _restored(
        self, saved: SavedOrder, passes: Sequence[Pass], before: Schedule
    ) -> Iterator[list[_Stage]]:
        if not passes:
            yield []
            return
        first = passes[0]
        for proposal in first.restore(before, saved) if first.restore else [first.propose(before)]:
            stage = _stage(first, proposal, before)
            for later in self._restored(saved, passes[1:], stage.schedule):
                yield [stage, *later]

    def adopt_stored(self, runtime: Runtime | None) -> TensorLayout:
        """A stored plan that a pass voids is checked on the spec as it was before that pass."""
        schedules = [*(stage.schedule for stage in reversed(self._stages)), self.input]
        return adopt_stored(next(filter(stored_offsets, schedules), self.input), runtime)


def _stage(made_by: Pass, proposal: Proposal, before: Schedule) -> _Stage:
    return _Stage(
        made_by, proposal, before if proposal.spec is before.spec else lower(proposal.spec)
    )
