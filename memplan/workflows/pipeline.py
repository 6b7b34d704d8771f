"""The pipeline, from a `Job` to an `Analysis`. Every command and every API call goes through it.

    Spec -> limits -> passes -> tensor pool -> planner, or given offsets -> verifier -> Analysis

It alone decides which order of operators is used, what a budget means, and what Ctrl-C does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from memplan.analysis.diagnostics import diagnosed
from memplan.analysis.result import Analysis, BriefSearch, Rewrite
from memplan.core.columns import ABSENT
from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.devices.runtime import FLASH, HEAD, Arena, ArenaSize, Runtime, runtime_of
from memplan.formats.plans import GivenLayout, SavedOrder
from memplan.passes.base import Move, Pass, Proposal, get_passes
from memplan.planning.layout import run_planner
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.pool.layout import GIVEN, TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import DAMAGED_PLAN, UNSUPPORTED, Note
from memplan.spec.tensors import PoolSpec
from memplan.workflows.adoption import (
    adopt_given,
    adopt_stored,
    as_loaded,
    noted,
    plan_damage,
    stored_offsets,
    unsafe_plan_words,
)
from memplan.workflows.job import Job, limits_of

_SMALL = 2000
"""With more buffers than this, the search for what another planner leaves unused gets no effort."""
_RECOVERY_EFFORT = 0.05
_COMPARISON_EFFORT = 0.2


def run(job: Job) -> Analysis:
    return Pipeline(job).analyze()


class Attempt(NamedTuple):
    """A plan, and the figures by which it is compared with others."""

    layout: TensorLayout
    size: ArenaSize | None
    excess_bytes: int

    @property
    def bytes(self) -> int:
        """What a budget must hold: the peak, with the rest of a runtime's arena if known."""
        first, whole = (
            self.layout.pools[0].peak_bytes,
            self.size.needed_bytes if self.size else None,
        )
        return self.layout.peak_bytes + (0 if whole is None else whole - first)

    @property
    def cost(self) -> tuple[int, ...]:
        """The lower the better. Where tensors can choose, the later pools count most."""
        if self.layout.has_choice:
            return self.excess_bytes, *(pool.peak_bytes for pool in reversed(self.layout.pools))
        return self.excess_bytes, self.bytes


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


class Pipeline:
    """One job's way through. Its passes run once, however many planners it is asked to try."""

    def __init__(self, job: Job) -> None:
        self.job, spec = job, job.spec
        self.runtime = runtime = runtime_of(spec, job.arena)
        self._prepared = runtime.prepared(job.input) if runtime else job.input
        for each in get_passes(job.passes):
            each.require(self._prepared.spec)
        self.limits, self.arena_limits = limits_of(spec, job.budget, runtime)
        """The pools with the most that each may take, the rest of a runtime's arena included; and
        the limits on the parts of that arena."""
        for each in self.passes:
            if each.needs_limit and not self.has_limit:
                cause = f"--{each.name} changes the input until it fits, and nothing limits it"
                raise InputError(cause, "Add --budget SIZE, or give a pool a 'capacity'.")
        if runtime:
            alone = job.tensors_alone
            if alone is None:
                alone = job.budget is None and (len(spec.pools) > 1 or bool(runtime.device))
            runtime.check(self.has_limit and not alone)

    @cached_property
    def passes(self) -> list[Pass]:
        """Those asked for, and `trail` if the plan that the file holds counts on it."""
        job, runtime = self.job, self.runtime
        if runtime and self._has_stored_trails:
            is_of_file = job.layout == "stored" or get_planner(job.planner).name == runtime.planner
            if is_of_file or self.layout_as_is.valid:
                return get_passes(job.passes | {"trail"})
        return get_passes(job.passes)

    @property
    def _has_stored_trails(self) -> bool:
        spec = self._prepared.spec
        has_plan = spec.kernel_trails and stored_offsets(self._prepared)
        return bool(has_plan and self.layout_as_is.spec.tensor_columns.where("trail"))

    @property
    def has_limit(self) -> bool:
        return bool(self.arena_limits) or any(pool.capacity is not None for pool in self.limits)

    @property
    def must_load(self) -> bool:
        """Whether the answer counts on the runtime's loading the input and running it rightly."""
        return self.has_limit or self.job.must_load or self.job.arena.device is not None

    @cached_property
    def input(self) -> Schedule:
        """The input, in pools whose capacities are what the limits leave for tensors."""
        first, *others = self.limits
        if self.runtime and first.capacity is not None:
            first = first._replace(capacity=max(first.capacity - self.runtime.fixed_bytes, 0))
        if self.runtime and HEAD in self.arena_limits:
            room = max(self.arena_limits[HEAD] - (self.runtime.options.reserve or 0), 0)
            first = first._replace(
                capacity=room if first.capacity is None else min(room, first.capacity)
            )
        return self._prepared.changed(pools=[first, *others])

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
        """What a plan may end up being of: the last pass's result, then those to fall back on."""
        schedules = [self.input]
        for stage in self._stages:
            schedules = [stage.schedule, *(schedules if stage.made_by.only_if_better else ())]
        return schedules

    def plan(self, planner: PlannerLike) -> TensorLayout:
        """The verified layout alone, safe or not, without the cost of explaining it."""
        layout = self._plan(planner, self._stages, record=False)[0]
        return as_loaded(layout, self.runtime) if self.runtime else layout

    def attempt(self, planner: PlannerLike) -> Attempt:
        """`plan`, with the whole arena. Advice and `shrink` try every change this way."""
        layout = self.plan(planner)
        return self._attempt(layout, self.arena_size(layout) if self.runtime else None)

    def attempt_as_is(self) -> Attempt:
        return self._attempt(self.layout_as_is, self.size_as_is)

    def _attempt(self, layout: TensorLayout, size: ArenaSize | None) -> Attempt:
        rooms = size.rooms(self.arena_limits).values() if size else ()
        return Attempt(layout, size, max(layout.excess_bytes, -min(rooms, default=0)))

    def arena_size(self, layout: TensorLayout) -> ArenaSize:
        """The runtime's arena with this layout written into the file."""
        runtime = self.runtime
        assert runtime
        measured = runtime.measured_as_is
        if measured and layout.valid:
            measured = runtime.measure(layout)
        size = runtime.size_of(layout, measured)
        if FLASH not in size.parts:
            return size
        return size._replace(parts={**size.parts, FLASH: size.parts[FLASH] + runtime.plan_bytes})

    @cached_property
    def size_as_is(self) -> ArenaSize:
        runtime = self.runtime
        assert runtime
        return runtime.size_as_is(self.layout_as_is)

    def analyze(self) -> Analysis:
        job = self.job
        if job.layout is None:
            layout, rewrites = self._plan(job.planner, self._stages, record=True)
        elif job.layout == "stored":
            layout, rewrites = self._adopt_stored(), []
        else:
            layout, rewrites = self._adopt(job.layout)
            if not layout.valid and self.input.spec.kernel_trails and "trail" not in job.passes:
                return run(replace(job, passes=job.passes | {"trail"}))
        if not self.runtime:
            return explain(layout, rewrites)
        if job.layout is None:
            layout = as_loaded(layout, self.runtime)
        arena = self._arena(self.runtime, layout)
        if job.layout is None and self._is_better_as_is(layout, arena):
            layout, arena = self._as_is(layout, arena)
            rewrites = [stage.record(layout, layout.peak_bytes, False) for stage in self._stages]
        return explain(self._graded(layout, arena), rewrites, arena)

    def _graded(self, layout: TensorLayout, arena: Arena) -> TensorLayout:
        """The reader's warnings about the runtime are errors where they void the answer."""
        is_of_file = layout.planner == arena.runtime.planner
        fails = {UNSUPPORTED: self.must_load, DAMAGED_PLAN: is_of_file}
        notes = [
            n._replace(severity="error") if fails.get(n.code) else n for n in layout.spec.notes
        ]
        notes += self._unsafe_plans(arena)
        return replace(layout, schedule=layout.schedule.changed(notes=notes))

    def _unsafe_plans(self, arena: Arena) -> Iterator[Note]:
        """Stored plans that would corrupt a tensor, whatever the layout that is reported."""
        job, runtime = self.job, arena.runtime
        if not self.layout_as_is.valid and (runtime.device or not arena.is_as_is):
            yield Note("unsafe-plan", "warning", unsafe_plan_words(runtime))
        alone = job.arena._replace(others=())
        for spec in runtime.others:
            other = Pipeline(Job(lower(spec), arena=alone, tensors_alone=True))
            if other.runtime and not other.layout_as_is.valid:
                message = f"In {quoted(spec.name)}: {unsafe_plan_words(other.runtime)}"
                yield Note("unsafe-plan", "error", message)

    def _is_better_as_is(self, layout: TensorLayout, arena: Arena) -> bool:
        """Whether `best` loses to the file's own layout, as it can where kernels need scratch."""
        spec = self.job.spec
        if layout.planner != "best" or layout.interrupted or not arena.as_is_valid:
            return False
        if spec.window or spec.keep or self.job.reading.alignment:
            return False  # the file's own layout does not follow these options
        if FLASH in arena.planned.exceeded(arena.limits) and arena.fits_as_is:
            return True  # the plan itself takes flash
        return arena.as_is.cost < arena.planned.cost

    def _as_is(self, lost: TensorLayout, arena: Arena) -> tuple[TensorLayout, Arena]:
        part = "the tensors take" if arena.planned.needed_bytes is None else "the arena needs"
        message = (
            f"The layout shown is the one that the file gets as it is: {part} "
            f"{format_exact(arena.as_is.cost)}, against {format_exact(arena.planned.cost)} with "
            "the plan by 'best'."
        )
        if FLASH in arena.planned.exceeded(arena.limits):
            message += " With a plan in it, the file may not fit the flash."
        own = self.layout_as_is
        schedule = noted(own.schedule, Note("own-layout", "info", message))
        return (
            replace(own, schedule=schedule, cannot_fit=lost.cannot_fit),
            arena._replace(
                planned=arena.as_is, is_as_is=True, best_peak_bytes=arena.as_is.peak_bytes
            ),
        )

    def _plan(
        self, planner: PlannerLike, stages: Sequence[_Stage], record: bool
    ) -> tuple[TensorLayout, list[Rewrite]]:
        """The plan after these passes. With `record`, what each of them saved is found too."""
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

    def _adopt(self, given: GivenLayout) -> tuple[TensorLayout, list[Rewrite]]:
        """A saved plan, for the first change that it may have been made for and is safe with."""
        results = []
        for stages in self._restored(given.order, self.passes, self.input):
            schedule = stages[-1].schedule if stages else self.input
            follows_order = any(stage.proposal.order for stage in stages)
            layout = adopt_given(schedule, given, follows_order, self.runtime)
            if any(stage.made_by.only_if_better for stage in stages):
                layout = replace(layout, cannot_fit=False)  # another order might
            results.append((layout, [stage.record(layout, None) for stage in stages]))
            if layout.valid:
                return results[-1]
        return results[0]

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

    def _adopt_stored(self) -> TensorLayout:
        """A stored plan that a pass voids is checked on the spec as it was before that pass."""
        schedules = [*(stage.schedule for stage in reversed(self._stages)), self.input]
        return adopt_stored(next(filter(stored_offsets, schedules), self.input), self.runtime)

    @cached_property
    def layout_as_is(self) -> TensorLayout:
        """Where the runtime puts the tensors of the file as it stands, whatever the options."""
        assert self.runtime
        pools = [PoolSpec(pool.name, pool.capacity) for pool in self.input.spec.pools]
        schedule = self.input.changed(window=None, alignment=None, pools=pools)
        if schedule.spec.keep:
            schedule = lower(replace(schedule.spec, keep=()))
        for each in get_passes(self.job.passes):
            schedule = each.as_stored(schedule)
        layout = plan_layout(schedule, self.runtime.planner)
        if layout.valid or not schedule.spec.kernel_trails:
            return layout
        (trail,) = get_passes({"trail"})
        return plan_layout(lower(trail.propose(schedule).spec), self.runtime.planner)

    def _arena(self, runtime: Runtime, layout: TensorLayout) -> Arena:
        own, by_runtime = self.layout_as_is, layout.planner == runtime.planner
        is_as_is = by_runtime or self.job.layout == "stored"
        is_as_is = is_as_is and layout.spec.ops == own.spec.ops and layout.table == own.table
        planned = self.size_as_is if is_as_is else self.arena_size(layout)
        best = None
        if by_runtime:
            brief = SearchOptions(_COMPARISON_EFFORT)
            best = runtime.tensor_bytes(plan_layout(layout.schedule, "best", brief))
        return Arena(
            runtime,
            planned,
            self.size_as_is,
            is_as_is,
            own.valid and not plan_damage(own.spec),
            bool(own.schedule.requests.numbers("stored_offset").max(initial=ABSENT) >= 0),
            best,
            {part: n for part, n in self.arena_limits.items() if planned.need(part) is not None},
            runtime.least(layout, planned),
        )


def _stage(made_by: Pass, proposal: Proposal, before: Schedule) -> _Stage:
    return _Stage(
        made_by, proposal, before if proposal.spec is before.spec else lower(proposal.spec)
    )


def explain(
    layout: TensorLayout, rewrites: Sequence[Rewrite] = (), arena: Arena | None = None
) -> Analysis:
    """A layout with its figures and diagnostics."""
    searches = {}
    for pool in () if layout.planner in ("best", "search", GIVEN) else layout.pools:
        is_small = len(pool.demand) <= _SMALL
        if pool.valid and not pool.optimal and (is_small or layout.planner != "skyline"):
            effort = _RECOVERY_EFFORT if is_small else 0
            found = run_planner(get_planner("best"), pool.demand, SearchOptions(effort))
            if found.stop == "interrupted":
                raise KeyboardInterrupt
            searches[pool.name] = BriefSearch(found.peak_bytes, found.optimal, effort)
    return diagnosed(Analysis(layout, rewrites=rewrites, arena=arena, brief_searches=searches))
