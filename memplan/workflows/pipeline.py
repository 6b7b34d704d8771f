"""The pipeline, from a `Job` to an `Analysis`. Every command and every API call goes through it.

    Spec -> target -> passes -> tensor pool -> planner, or given offsets -> verifier -> Usage

It alone decides which order of operators is used, and what Ctrl-C does.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from memplan.analysis.diagnostics import diagnosed
from memplan.analysis.result import SEARCHING_PLANNERS, Analysis, Arena, BriefSearch, PassRecord
from memplan.core.errors import InputError
from memplan.passes.base import get_passes
from memplan.passes.interface import Interface, preserving
from memplan.passes.step import PLAN
from memplan.planning.layout import run_planner
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.pool.layout import GIVEN, TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import Schedule
from memplan.spec.model import DAMAGED_PLAN, OUT_OF_MEMORY, UNSUPPORTED, Note
from memplan.spec.tensors import PoolSpec
from memplan.targets.base import Stored, Target, TargetOptions
from memplan.targets.usage import is_for_plan
from memplan.workflows.job import Job
from memplan.workflows.plan import Plan
from memplan.workflows.stages import Stages

_SMALL = 2000
"""With more buffers than this, a brief search to see what `best` would recover has effort 0."""
_RECOVERY_EFFORT = 0.05
_COMPARISON = SearchOptions(effort=0.2)


def run(job: Job) -> Analysis:
    return Pipeline(job).analyze()


class Pipeline:
    """Runs one job. Its limits and passes are worked out once, whatever planners are tried."""

    def __init__(self, job: Job) -> None:
        self.job, self.target = job, job.target
        self.limits = job.target.limits(job.budget)
        self.has_limit = bool(self.limits.by_part)
        is_plan_limited = self.limits.has_limit_on_plan
        self.must_run = self.has_limit or job.must_run or job.target.must_run
        """Whether it is an error if the runtime cannot load the input and run it correctly."""
        self._stages: dict[bool, Stages] = {}
        job.target.require(job.passes)
        for each in get_passes(job.passes):
            each.require(job.spec)
            if each.needs_budget and not is_plan_limited:
                cause = f"--{each.name} works toward a budget, and none is given"
                raise InputError(cause, "Add --budget SIZE, or give a pool a 'capacity'.")
        refuses_partial = job.partial_figure == "refuse" or (
            job.partial_figure != "accept"
            and is_for_plan(job.budget, [p.name for p in job.spec.pools])
        )
        job.target.check(needs_whole_arena=is_plan_limited and refuses_partial)

    @cached_property
    def pools(self) -> list[PoolSpec]:
        """The pools, each with the capacity that the limits leave for its tensors."""
        limits, pools = self.limits.by_part, []
        for pool in self.job.spec.pools:
            overheads = self.target.overheads(pool) if limits else {}
            rooms = [max(limits[part] - n, 0) for part, n in overheads.items() if part in limits]
            pools.append(pool._replace(capacity=min(rooms, default=None)))
        return pools

    @property
    def stored(self) -> Stored | None:
        return self.target.stored(self.job.passes)

    def stages(self, is_stored_plan: bool = False) -> Stages:
        """The passes asked for, on the input as the target has prepared it."""
        if is_stored_plan not in self._stages:
            prepared = self.target.prepare(self.job.input, is_stored_plan)
            passes = self.job.passes
            if self._continues_trails(prepared, is_stored_plan):
                passes |= {"trail"}
            input = prepared.changed(pools=self.pools)
            self._stages[is_stored_plan] = Stages(self.job, get_passes(passes), input)
        return self._stages[is_stored_plan]

    def _continues_trails(self, prepared: Schedule, is_stored_plan: bool) -> bool:
        """Whether the stored plan lays outputs over inputs, which then implies `--trail`."""
        has_plan = prepared.spec.kernel_trails and prepared.requests.has("stored_offset")
        if not has_plan or not (stored := self.stored):
            return False
        has_trails = bool(stored.layout.spec.tensor_columns.where("trail"))
        return has_trails and (is_stored_plan or stored.is_sound)

    def _is_runtime_planner(self, planner: PlannerLike) -> bool:
        return bool(self.job.spec.runtime) and get_planner(planner).name == self.target.planner

    @property
    def _keeps_interface(self) -> bool:
        """False also for a figure of the tensors alone, which says nothing of a written file."""
        return not self.job.reuse_io and (self.must_run or self.target.states_arena)

    @property
    def interface(self) -> Interface[str]:
        """What a new plan must preserve for the applications. `--reuse-io` waives all of it."""
        job = self.job
        return job.original.interface(job.passes) if self._keeps_interface else Interface()

    def objection(self, layout: TensorLayout) -> str:
        """Why the target would not have this layout written; empty if it would."""
        job = self.job
        if job.most_instructions and self.target.ranking_instructions > job.most_instructions:
            return f"would cost over {job.max_slowdown:g}% more instructions; see --max-slowdown"
        return self.target.objection(layout, job.original, self._keeps_interface, job.needs_plan)

    def plan(self, planner: PlannerLike, finds_savings: bool = False) -> Plan:
        """With `finds_savings`, it plans again without each pass, to see what that saves."""
        planner = get_planner(planner)
        job, is_runtime_planner = self.job, self._is_runtime_planner(planner)
        search = replace(job.search, effort=job.search.effort * self.target.planning_effort)

        def place(schedule: Schedule) -> TensorLayout:
            layout = plan_layout(schedule, planner, search, keep_interrupted=job.keep_interrupted)
            if is_runtime_planner or not layout.valid or layout.interrupted:
                return layout
            if interface := self.interface:
                layout = preserving(interface, layout, get_planner(planner), search)
            return self.target.as_loaded(layout)

        stages = self.stages(is_runtime_planner)
        layout, records = stages.plan(place, finds_savings, self._objection_to_order)
        return self._judged(layout, is_runtime_planner, records)

    def _objection_to_order(self, layout: TensorLayout) -> str:
        return self.target.objection_to_order(layout, self.job.original) if self.must_run else ""

    def _judged(
        self, layout: TensorLayout, may_be_stored: bool, records: Sequence[PassRecord] = ()
    ) -> Plan:
        stored = self.stored if may_be_stored else None
        is_as_is = bool(stored and _are_alike(layout, stored.layout))
        usage = stored.usage if stored and is_as_is else self.target.usage(layout, self.job.strip)
        return Plan(layout, usage, self.limits.judge(usage), records, is_as_is)

    def baseline(self) -> Plan:
        """What a change has to beat: the file as its runtime loads it, or else its plain plan."""
        if not (stored := self.stored):
            return self.plan(self.job.planner)
        schedule = stored.layout.schedule.changed(pools=self.pools)
        layout = plan_layout(schedule, self.target.planner) if self.has_limit else stored.layout
        return Plan(layout, stored.usage, self.limits.judge(stored.usage), is_as_is=True)

    def analyze(self) -> Analysis:
        job = self.job
        if job.layout is None:
            plan = self._or_stored(self.plan(job.planner, finds_savings=True))
        elif job.layout == "stored":
            plan = self._judged(self.stages(True).adopt_stored(), may_be_stored=True)
        else:
            layout, records = self.stages(True).adopt(job.layout)
            plan = self._judged(layout, True, records)
        return self.explain(plan)

    def _or_stored(self, plan: Plan) -> Plan:
        """The plan, or the file's own layout if that is better, as scratch can make it."""
        job, layout, stored = self.job, plan.layout, self.stored
        if not stored or not stored.is_sound or layout.planner != "best" or layout.interrupted:
            return plan
        if job.spec.window or job.spec.keep or job.reading.alignment:
            return plan  # the file's own layout does not follow these options
        own = self.baseline()
        why = plan.why_worse_than(own)
        if not why and self.must_run and layout.valid:
            why = self.objection(layout)
        if not why:
            return plan
        message = f"The layout shown is the one that the file gets as it is. The best plan {why}."
        schedule = own.layout.schedule.with_note(Note("own-layout", "info", message))
        shown = replace(own.layout, schedule=schedule, cannot_fit=layout.cannot_fit)
        return own._replace(layout=shown, records=self.stages().unapplied(shown))

    def explain(self, plan: Plan) -> Analysis:
        """The plan with its verdict and its diagnostics."""
        arena = self._arena(plan)
        notes = [*self.notes(plan.layout, plan.is_as_is), *self.target.advice_on(plan.layout)]
        layout = replace(plan.layout, schedule=plan.layout.schedule.changed(notes=notes))
        return diagnosed(
            Analysis(
                layout,
                self.target,
                plan.usage,
                self.limits,
                arena=arena,
                passes=plan.records,
                untried=self._untried(plan) if plan.judgement.exceeded else (),
                brief_searches=_brief_searches(layout),
            )
        )

    def notes(self, layout: TensorLayout, is_as_is: bool = False) -> list[Note]:
        """The notes of the reader and the target. One that voids the result becomes an error."""
        target = self.target
        errors = {
            UNSUPPORTED: self.must_run,
            DAMAGED_PLAN: layout.planner == target.planner,
            # A run that ended early must not pass for one that needs less.
            OUT_OF_MEMORY: self.must_run or self.job.partial_figure == "refuse",
        }
        of_stored_plan = target.stored_plan_notes(self.job.passes, is_shown=is_as_is)
        return [
            note._replace(severity="error") if errors.get(note.code) else note
            for note in (*layout.spec.notes, *target.findings, *of_stored_plan)
        ]

    def _untried(self, plan: Plan) -> list[str]:
        """The options for the steps that this plan has not taken, and that have something to do."""
        taken, spec = {record.flag for record in plan.records}, plan.layout.spec
        steps = [step for step in self.target.steps if step is not PLAN and step.applies(spec)]
        options = [step.option for step in steps if step.option not in taken]
        if self.interface:
            options.append("'memplan shrink --reuse-io'")
        return [*options, *(f"'memplan shrink {option}'" for option in self.target.more_steps_with)]

    def _arena(self, plan: Plan) -> Arena | None:
        if not (stored := self.stored):
            return None
        best = None
        if plan.layout.planner == self.target.planner:
            brief = replace(self.job, input=self.job.afresh().input, search=_COMPARISON)
            best = Pipeline(brief).plan("best").usage.peak_bytes
        return Arena(stored, plan.is_as_is, best)


def analysis_of(layout: TensorLayout) -> Analysis:
    """A layout of tensors alone, with its figures and diagnostics."""
    target = Target(layout.spec, TargetOptions())
    pipeline = Pipeline(Job(layout.schedule, target, target))
    usage = target.usage(layout)
    return pipeline.explain(Plan(layout, usage, pipeline.limits.judge(usage)))


def _are_alike(one: TensorLayout, other: TensorLayout) -> bool:
    return one.spec.ops == other.spec.ops and one.table == other.table


def _brief_searches(layout: TensorLayout) -> dict[str, BriefSearch]:
    """By pool, what `best` finds with little effort where another planner leaves a gap."""
    searches = {}
    for pool in () if layout.planner in (*SEARCHING_PLANNERS, GIVEN) else layout.pools:
        is_small = len(pool.demand) <= _SMALL
        if pool.valid and not pool.optimal and (is_small or layout.planner != "skyline"):
            effort = _RECOVERY_EFFORT if is_small else 0
            found = run_planner(get_planner("best"), pool.demand, SearchOptions(effort))
            if found.stop == "interrupted":
                raise KeyboardInterrupt
            searches[pool.name] = BriefSearch(found.peak_bytes, found.optimal, effort)
    return searches
