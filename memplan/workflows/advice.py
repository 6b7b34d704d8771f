"""What would help a layout that is over budget. Every figure comes from planning the change."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from memplan.analysis.result import Advice, Analysis
from memplan.core.dtypes import DTYPES, DType
from memplan.core.errors import MemplanError
from memplan.core.text import counted, listed, quoted
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.pool.layout import TensorLayout
from memplan.pool.lifetimes import uses
from memplan.spec.model import Spec
from memplan.spec.tensors import TensorRequest
from memplan.workflows.arena import unchanged
from memplan.workflows.fit import FitSearch
from memplan.workflows.inputs import rewritten, with_options, with_symbols
from memplan.workflows.pipeline import analyze_spec, plan_spec

_NARROWER = {"float64": "float32", "float32": "float16", "float16": "int8", "bfloat16": "int8"}
_NAMED = 5

_Idea = tuple[str, str, TensorLayout, tuple[str, ...]]
"""A code, the change in words, its plan, and the tensors it edits."""


def advise(analysis: Analysis, planner: PlannerLike, options: SearchOptions) -> list[Advice]:
    """The changes that lower the excess, the most helpful first."""
    adviser = _Adviser(analysis, planner, SearchOptions(min(options.effort, 1)))
    ideas: list[_Idea] = []
    try:
        for source in (
            adviser.planner,
            adviser.flags,
            adviser.batch,
            adviser.dtype,
            adviser.offload,
        ):
            with suppress(MemplanError):  # a change that the input does not allow is no advice
                ideas += source()
    except KeyboardInterrupt:
        pass  # the plan itself is complete, and worth printing
    helpful = [i for i in ideas if i[2].valid and i[2].excess_bytes < analysis.layout.excess_bytes]
    helpful.sort(key=lambda idea: (idea[2].excess_bytes, idea[2].peak_bytes))
    return [
        Advice(
            code, change, layout.peak_bytes, not layout.excess_bytes, tensors, layout.excess_bytes
        )
        for code, change, layout, tensors in helpful
    ]


class _Adviser:
    def __init__(self, analysis: Analysis, planner: PlannerLike, options: SearchOptions) -> None:
        self._analysis, self._spec = analysis, analysis.spec
        self._planner, self._options = planner, options

    def _plan(self, spec: Spec, planner: PlannerLike | None = None) -> TensorLayout:
        layout = analyze_spec(spec, planner or self._planner, self._options).layout
        if layout.interrupted:
            raise KeyboardInterrupt
        return layout

    def planner(self) -> Iterator[_Idea]:
        if self._analysis.planner != "best":
            yield "planner", "Plan with --planner best.", self._plan(self._spec, "best"), ()

    def flags(self) -> Iterator[_Idea]:
        spec, options = self._spec, self._spec.options
        if spec.ops and not options.reorder:
            layout = self._plan(with_options(spec, replace(options, reorder=True)))
            yield "reorder", "Run the operators in a better order: --reorder.", layout, ()
        if any(op.aliasing for op in spec.ops) and not options.alias:
            layout = self._plan(with_options(spec, replace(options, alias=True)))
            change = (
                "If the runtime can, let reshapes and element-wise results share bytes: --alias."
            )
            yield "alias", change, layout, ()

    def batch(self) -> Iterator[_Idea]:
        symbols = self._spec.symbols
        name = (
            "batch"
            if "batch" in symbols
            else next((s for s in symbols if "batch" in s.lower()), "")
        )
        if symbols.get(name, 0) > 1:
            smallest = with_symbols(self._spec, {name: 1})
            found = FitSearch(smallest, name, self._planner, self._options).largest(symbols[name])
            value = max(found.value, 1)
            flag = f"--batch {value}" if name == "batch" else f"--set {name}={value}"
            words = "the largest batch that fits" if found.value else "the smallest batch"
            yield "batch", f"Use {words}: {flag}.", found.shown.layout, ()

    def dtype(self) -> Iterator[_Idea]:
        """Narrow the largest tensors at the peak; if that is not enough, all of their type."""
        analysis, requests = self._analysis, self._analysis.layout.requests
        pool = max(analysis.pools, key=lambda pool: pool.excess_bytes)
        roots = [root for root, _ in pool.at_peak if self._can_narrow(root)]
        if not roots:
            return
        wide = requests[roots[0]].element
        narrow = DTYPES[_NARROWER[wide.name]]
        few = [root for root in roots if requests[root].element == wide][:_NAMED]
        names, layout = self._narrowed(few, narrow)
        which = listed([quoted(name) for name in names], 2 * _NAMED)
        if layout.excess_bytes:
            every = [
                buffer.root
                for plan in analysis.layout.pools
                for buffer in plan.buffers
                if requests[buffer.root].element == wide and self._can_narrow(buffer.root)
            ]
            all_names, wider = self._narrowed(every, narrow)
            if wider.excess_bytes < layout.excess_bytes:
                names, layout = all_names, wider
                which = f"every {wide} tensor in the pool ({counted(len(names), 'tensor')})"
        yield "dtype", f"Use dtype {narrow} for {which}.", layout, names

    def _can_narrow(self, root: int) -> bool:
        members = self._analysis.layout.members(root)
        element = members[0].element
        return element.name in _NARROWER and all(
            member.dims is not None and member.element == element for member in members
        )

    def _narrowed(self, roots: Sequence[int], dtype: DType) -> tuple[tuple[str, ...], TensorLayout]:
        names = dict.fromkeys(m.name for root in roots for m in self._analysis.layout.members(root))
        written = unchanged(self._spec)  # the edit is made to the file
        tensors = [t._replace(dtype=dtype) if t.name in names else t for t in written.tensors]
        edited = replace(written, tensors=tensors, pools=self._spec.pools)
        return tuple(names), self._plan(rewritten(edited, self._spec.options))

    def offload(self) -> Iterator[_Idea]:
        """Plan the idlest tensor as two: one until it is moved out, one from its return."""
        analysis, layout = self._analysis, self._analysis.layout
        over = {pool.name for pool in analysis.pools if pool.excess_bytes}
        idle = next((d for d in analysis.diagnostics if d.code == "idle" and d.pool in over), None)
        if idle is None or idle.steps is None:
            return
        (name,), (out, back) = idle.tensors, idle.steps
        members = {member.name for member in layout.members(layout.index[name])}
        tensors: list[TensorRequest] = []
        for request in layout.requests:
            if request.name in members:
                steps = uses(request, layout.window)
                tensors.append(request._replace(orders=tuple(s for s in steps if s <= out)))
                tensors.append(_returned(request, tuple(s for s in steps if s >= back)))
            else:
                tensors.append(request)
        split = Spec(
            analysis.name,
            tensors,
            alignment=self._spec.alignment,
            pools=self._spec.pools,
            window=layout.window,
        )
        change = f"Offload {quoted(name)} after step {out}, and bring it back for step {back}."
        yield "offload", change, plan_spec(split, self._planner, self._options), (name,)


def _returned(request: TensorRequest, orders: tuple[int, ...]) -> TensorRequest:
    """A tensor's second life, under names that no input can hold."""
    return request._replace(
        name=f"\0{request.name}",
        orders=orders,
        view_of=request.view_of and f"\0{request.view_of}",
        in_place=request.in_place and f"\0{request.in_place}",
    )
