"""What would help a layout that is over budget. Every figure comes from planning the change."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from memplan.analysis.result import Advice, Analysis
from memplan.core.dtypes import DTYPES, DType
from memplan.core.errors import MemplanError
from memplan.core.text import counted, listed, quoted
from memplan.passes.base import PASSES, get_passes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.pool.schedule import lower
from memplan.spec.symbols import batch_symbols
from memplan.workflows.chooser import choose
from memplan.workflows.fit import FitSearch
from memplan.workflows.job import Job
from memplan.workflows.look_ahead import look_ahead
from memplan.workflows.pipeline import Pipeline, run
from memplan.workflows.plan import Plan
from memplan.workflows.shrink import steps_to_shrink

_NARROWER = {"float64": "float32", "float32": "float16", "float16": "int8", "bfloat16": "int8"}
_NAMED = 5


class _Idea(NamedTuple):
    code: str
    change: str
    plan: Plan
    tensors: tuple[str, ...] = ()


def run_with_advice(job: Job) -> Analysis:
    """`run`, and for a layout that is safe but over budget, the changes that would help."""
    job = replace(job, planner=get_planner(job.planner))
    analysis = run(job)
    if analysis.usage.is_recorded:
        return analysis  # no plan changes what an allocator took
    if analysis.over_budget and analysis.valid and not analysis.layout.interrupted:
        adviser = _Adviser(analysis, job)
        return replace(analysis, advice=_advise(analysis, adviser), tried=adviser.tried)
    return analysis


def _advise(analysis: Analysis, adviser: "_Adviser") -> list[Advice]:
    """The changes that lower the excess, the most helpful first."""
    # An arena that is measured or computed from the file cannot follow an edit of the spec.
    edits = () if analysis.usage.breakdown else (adviser.batch, adviser.dtype)
    ideas: list[_Idea] = []
    try:
        for source in adviser.planner, adviser.each_pass, adviser.all_steps, *edits:
            with suppress(MemplanError):  # a change that the input does not allow is no advice
                ideas += source()
    except KeyboardInterrupt:
        pass  # the plan itself is complete, and worth printing
    before = analysis.judgement.excess_bytes
    helpful = [i for i in ideas if i.plan.layout.valid and i.plan.judgement.excess_bytes < before]
    helpful.sort(key=lambda idea: (idea.plan.judgement.excess_bytes, idea.plan.usage.total_bytes))
    return [
        Advice(
            code,
            change,
            layout.peak_bytes,
            not judgement.exceeded,
            tensors,
            judgement.excess_bytes,
            usage.arena_bytes,
        )
        for code, change, (layout, usage, judgement, *_), tensors in helpful
    ]


class _Adviser:
    def __init__(self, analysis: Analysis, job: Job) -> None:
        self._analysis, self._spec = analysis, job.spec
        search = SearchOptions(min(job.search.effort, 1))
        self._job = replace(job, search=search, keep_interrupted=False)
        self._least_excess = analysis.judgement.excess_bytes
        """The smallest excess so far, as it is or with any one pass added."""
        self.tried: list[str] = []
        """The options of the passes that have been planned, whether or not they helped."""
        count = len(job.spec.tensors)
        self._too_slow = {p.name for p in get_passes(PASSES) if count > (p.most_advised or count)}

    def _plan(self, **changes: Any) -> Plan:
        job = replace(self._job, **changes)
        return Pipeline(job).plan(job.planner)

    def planner(self) -> Iterator[_Idea]:
        if get_planner(self._job.planner).name != "best":
            yield _Idea("planner", "Plan with --planner best.", self._plan(planner="best"))

    def each_pass(self) -> Iterator[_Idea]:
        steps = {step.name: step for step in self._job.target.steps}
        for each in reversed(get_passes(steps.keys() - self._job.passes - self._too_slow)):
            for _, pipeline, plan, cost in choose(self._job, [steps[each.name]], None).kept:
                self._least_excess = min(self._least_excess, plan.judgement.excess_bytes)
                change = f"{each.advice[:-1]} ({cost})." if each.needs_budget else each.advice
                offloaded = pipeline.stages().proposal_of(each.name).offloaded
                moved = dict.fromkeys(t.tensor for t in offloaded.transfers) if offloaded else ()
                yield _Idea(each.name, change, plan, tuple(moved))
            self.tried.append(steps[each.name].option)

    def all_steps(self) -> Iterator[_Idea]:
        """Where no pass is enough alone, those that `shrink` would take together."""
        if not self._least_excess:
            return
        job = replace(self._job, planner="best", passes=frozenset()).afresh()
        job = replace(job, search=SearchOptions(job.search.effort * job.target.shrinking_effort))
        steps = steps_to_shrink(job, self._too_slow)
        kept = choose(job, steps, None, stop_when_fitting=True).kept
        if not kept:
            return
        last, names = kept[-1], [trial.step.name for trial in kept]
        if kept[2:] and last.plan.judgement.excess_bytes < self._least_excess:
            change = f"Run 'memplan shrink', which takes the steps {listed(names[1:], len(names))}."
            yield _Idea("shrink", change, last.plan)
        if last.plan.judgement.exceeded:
            unused = [step for step in steps if step.name not in names]
            optional = [step for step in job.target.steps if step.flag and step.applies(job.spec)]
            for flags, plan in look_ahead(last.job, last.plan, unused, optional):
                yield _Idea("shrink", f"Run 'memplan shrink {flags}'.", plan)

    def batch(self) -> Iterator[_Idea]:
        symbols = self._spec.symbols
        for name in (name for name in batch_symbols(symbols)[:1] if symbols[name] > 1):
            found = FitSearch(self._job, name).largest(symbols[name])
            shown = found.shown
            value = shown.spec.symbols[name]
            flag = f"--batch {value}" if name == "batch" else f"--set {name}={value}"
            words = "the largest batch that fits" if found.value else "the smallest batch"
            plan = Plan(shown.layout, shown.usage, shown.judgement)
            yield _Idea("batch", f"Use {words}: {flag}.", plan)

    def dtype(self) -> Iterator[_Idea]:
        """Narrow the largest tensors at the peak; if that is not enough, all of their type."""
        analysis, requests = self._analysis, self._analysis.schedule.requests
        pool = max(analysis.pools, key=lambda pool: pool.excess_bytes)
        roots = [root for root, _ in pool.at_peak if self._can_narrow(root)]
        if not roots:
            return
        wide = requests[roots[0]].element
        narrow = DTYPES[_NARROWER[wide.name]]
        few = [root for root in roots if requests[root].element == wide][:_NAMED]
        names, plan = self._narrowed(few, narrow)
        which = listed([quoted(name) for name in names], 2 * _NAMED)
        if plan.judgement.exceeded:
            every = [
                root
                for each in analysis.pools
                for root in each.roots.tolist()
                if requests[root].element == wide and self._can_narrow(root)
            ]
            all_names, wider = self._narrowed(every, narrow)
            if wider.judgement.excess_bytes < plan.judgement.excess_bytes:
                names, plan = all_names, wider
                which = f"every {wide} tensor in the pool ({counted(len(names), 'tensor')})"
        yield _Idea("dtype", f"Use dtype {narrow} for {which}.", plan, names)

    def _can_narrow(self, root: int) -> bool:
        members = self._analysis.schedule.members(root)
        element = members[0].element
        return element.name in _NARROWER and all(
            member.dims is not None and member.element == element for member in members
        )

    def _narrowed(self, roots: Sequence[int], dtype: DType) -> tuple[tuple[str, ...], Plan]:
        names = dict.fromkeys(
            m.name for root in roots for m in self._analysis.schedule.members(root)
        )
        edits = dict.fromkeys((self._job.input.index[name] for name in names), dtype)
        edited = replace(self._spec, tensors=self._spec.tensor_columns.with_values("dtype", edits))
        return tuple(names), self._plan(input=lower(edited))
