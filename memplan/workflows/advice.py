"""What would help a layout that is over budget. Every figure comes from planning the change."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from memplan.analysis.result import Advice, Analysis
from memplan.core.dtypes import DTYPES, DType
from memplan.core.errors import MemplanError
from memplan.core.text import counted, listed, quoted
from memplan.passes.base import PASSES, get_passes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.pool.schedule import lower
from memplan.workflows.fit import FitSearch
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Attempt, Pipeline, run
from memplan.workflows.shrink.ladder import Ladder

_NARROWER = {"float64": "float32", "float32": "float16", "float16": "int8", "bfloat16": "int8"}
_NAMED = 5
_BATCH = re.compile(
    r"(?i)(?:(?:max|mini|micro|train|input|n|num)[_.-]?)?batch(?:[_.-]?(?:size|dim))?"
)

_Idea = tuple[str, str, Attempt, tuple[str, ...]]
"""A code, the change in words, its plan, and the tensors it edits."""


def run_with_advice(job: Job) -> Analysis:
    """`run`, and for a layout that is safe but over budget, the changes that would help."""
    analysis = run(job)
    if _excess(analysis) and analysis.valid and not analysis.layout.interrupted:
        return replace(analysis, advice=_advise(analysis, job))
    return analysis


def _excess(analysis: Analysis) -> int:
    """The bytes over the limit. The rest of the arena counts only with a device."""
    arena = analysis.arena
    excess = arena.planned.excess_bytes(arena.limits) if arena and arena.runtime.device else 0
    return max(analysis.layout.excess_bytes, excess)


def _advise(analysis: Analysis, job: Job) -> list[Advice]:
    """The changes that lower the excess, the most helpful first."""
    adviser = _Adviser(analysis, job)
    ideas: list[_Idea] = []
    try:
        edits = () if job.arena.device else (adviser.batch, adviser.dtype)
        for source in adviser.planner, adviser.passes, adviser.steps, *edits:
            with suppress(MemplanError):  # a change that the input does not allow is no advice
                ideas += source()
    except KeyboardInterrupt:
        pass  # the plan itself is complete, and worth printing
    before = _excess(analysis)
    helpful = [i for i in ideas if i[2].layout.valid and i[2].excess_bytes < before]
    helpful.sort(key=lambda idea: (idea[2].excess_bytes, idea[2].bytes))
    return [
        Advice(
            code,
            change,
            layout.peak_bytes,
            not excess,
            tensors,
            excess,
            size.needed_bytes if size else None,
        )
        for code, change, (layout, size, excess), tensors in helpful
    ]


class _Adviser:
    def __init__(self, analysis: Analysis, job: Job) -> None:
        self._analysis, self._spec = analysis, job.spec
        budget, first = job.budget, analysis.pools[0]
        if analysis.arena and first.capacity_bytes is not None:  # the room that it has for tensors
            others = budget if isinstance(budget, Mapping) else {}
            budget = {**others, first.name: first.capacity_bytes}
        search = SearchOptions(min(job.search.effort, 1))
        self._job = Job(
            job.input, job.reading, job.passes, job.planner, search, budget, tensors_alone=True
        )
        if job.arena.device:
            self._job = replace(self._job, budget=job.budget, arena=job.arena)
        self._least_excess = _excess(analysis)
        """The smallest excess so far, as it is or with any one pass added."""
        count = len(job.spec.tensors)
        self._too_slow = {p.name for p in get_passes(PASSES) if count > (p.most_advised or count)}

    def _plan(self, **changes: Any) -> Attempt:
        job = replace(self._job, **changes)
        return Pipeline(job).attempt(job.planner)

    def planner(self) -> Iterator[_Idea]:
        if get_planner(self._job.planner).name != "best":
            yield "planner", "Plan with --planner best.", self._plan(planner="best"), ()

    def passes(self) -> Iterator[_Idea]:
        spec = Pipeline(self._job).input.spec
        for each in reversed(get_passes(PASSES.keys() - self._job.passes - self._too_slow)):
            if each.applies(spec):
                pipeline = Pipeline(replace(self._job, passes=self._job.passes | {each.name}))
                attempt = pipeline.attempt(self._job.planner)
                proposal = pipeline.stages.proposal_of(each.name)
                self._least_excess = min(self._least_excess, attempt.excess_bytes)
                price = f" ({proposal.method})." if each.needs_limit else "."
                transfers = proposal.offloaded.transfers if proposal.offloaded else ()
                moved = tuple(dict.fromkeys(transfer.tensor for transfer in transfers))
                yield each.name, each.advice.removesuffix(".") + price, attempt, moved

    def steps(self) -> Iterator[_Idea]:
        """Where no pass is enough alone, those that `shrink` would take together."""
        if not self._least_excess:
            return
        job = replace(self._job, planner="best", passes=frozenset())
        start = Attempt(self._analysis.layout, None, self._least_excess)
        stages = Ladder(job, self._too_slow).climb(start, lambda activity: None)
        if stages[2:] and (last := stages[-1].attempt).excess_bytes < self._least_excess:
            steps = listed([stage.step for stage in stages[1:]], len(stages))
            yield "shrink", f"Run 'memplan shrink', which takes the steps {steps}.", last, ()

    def batch(self) -> Iterator[_Idea]:
        symbols = self._spec.symbols
        name = "batch" if "batch" in symbols else next(filter(_BATCH.fullmatch, symbols), "")
        if symbols.get(name, 0) > 1:
            smallest = self._job.with_symbols({name: 1})
            found = FitSearch(smallest, name).largest(symbols[name])
            value = max(found.value, 1)
            flag = f"--batch {value}" if name == "batch" else f"--set {name}={value}"
            words = "the largest batch that fits" if found.value else "the smallest batch"
            attempt = Attempt(found.shown.layout, None, found.shown.layout.excess_bytes)
            yield "batch", f"Use {words}: {flag}.", attempt, ()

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
        names, attempt = self._narrowed(few, narrow)
        which = listed([quoted(name) for name in names], 2 * _NAMED)
        if attempt.excess_bytes:
            every = [
                root
                for each in analysis.pools
                for root in each.roots.tolist()
                if requests[root].element == wide and self._can_narrow(root)
            ]
            all_names, wider = self._narrowed(every, narrow)
            if wider.excess_bytes < attempt.excess_bytes:
                names, attempt = all_names, wider
                which = f"every {wide} tensor in the pool ({counted(len(names), 'tensor')})"
        yield "dtype", f"Use dtype {narrow} for {which}.", attempt, names

    def _can_narrow(self, root: int) -> bool:
        members = self._analysis.schedule.members(root)
        element = members[0].element
        return element.name in _NARROWER and all(
            member.dims is not None and member.element == element for member in members
        )

    def _narrowed(self, roots: Sequence[int], dtype: DType) -> tuple[tuple[str, ...], Attempt]:
        names = dict.fromkeys(
            m.name for root in roots for m in self._analysis.schedule.members(root)
        )
        edits = dict.fromkeys((self._job.input.index[name] for name in names), dtype)
        edited = replace(self._spec, tensors=self._spec.tensor_columns.with_values("dtype", edits))
        return tuple(names), self._plan(input=lower(edited))
