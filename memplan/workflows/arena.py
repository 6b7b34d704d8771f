"""A model's whole arena: the tensors' peak, and the rest as it is measured or reserved."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.devices.runtime import Arena, Footprint, Measurement
from memplan.passes.alias import with_stored_aliases
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec
from memplan.workflows.pipeline import analyze_spec, plan_spec

_BRIEF_EFFORT = 0.2


class ArenaOptions(NamedTuple):
    """How to learn the part of the arena that a model file does not tell."""

    measure: bool = False
    reserve: int | None = None
    """Bytes added to the tensors' peak; or, with `measure`, to the measured arena."""

    @property
    def given(self) -> bool:
        return self.measure or self.reserve is not None


def analyze_arena(
    spec: Spec,
    planner: PlannerLike,
    search: SearchOptions,
    options: ArenaOptions,
    advise: bool = False,
) -> Analysis:
    """`analyze_spec`, but a model's budget is for its whole arena.

    The pool's capacity in the result is what the budget leaves for tensors.
    """
    rest, budget = _rest_bytes(spec, options), spec.pools[0].capacity
    if rest and budget is not None:
        spec = replace(spec, pools=[spec.pools[0]._replace(capacity=max(budget - rest, 0))])
    return _attach(analyze_spec(spec, planner, search, advise), options, budget)


def with_arena(analysis: Analysis, options: ArenaOptions) -> Analysis:
    """The analysis with its `arena`. `needed_bytes`, `verdict` and `passed` then cover it."""
    check_arena_options(analysis.spec, options)
    return _attach(analysis, options, analysis.pools[0].capacity_bytes)


def _rest_bytes(spec: Spec, options: ArenaOptions) -> int:
    """What the arena takes besides the tensors, at the least: the reserve and the measured tail."""
    check_arena_options(spec, options)
    return (options.reserve or 0) + (_measure(unchanged(spec)).tail_bytes if options.measure else 0)


def check_arena_options(spec: Spec, options: ArenaOptions) -> None:
    """Refuse what could give a figure that is too small. A pool's capacity counts as a budget."""
    place = spec.place
    state = spec.residents.state_bytes if spec.residents else 0
    if not _has_arena(spec):
        if options.given:
            flag = "--measure" if options.measure else "--reserve"
            cause = f"{flag} is for TFLite models, and {quoted(spec.name)} is not one"
            raise InputError(cause, "Drop it.", place)
    elif not options.given:
        if spec.pools[0].capacity is not None:
            raise InputError(
                "a budget must hold the whole arena, and the file tells only its tensors' part",
                "Add --measure, or --reserve SIZE for kernel scratch and the persistent tail.",
                place,
            )
    elif spec.window is not None:
        cause = "the arena must hold every step, and --window plans only some"
        raise InputError(cause, "Drop --window, or --measure and --reserve.", place)
    elif not options.measure and (options.reserve or 0) < state:
        raise InputError(
            f"the reserve is less than the {format_exact(state)} that the model's state takes",
            "Reserve room for state, kernel scratch and the runtime's structures, or --measure.",
            place,
        )


def _has_arena(spec: Spec) -> bool:
    return bool(spec.runtime) and len(spec.pools) == 1


def unchanged(spec: Spec) -> Spec:
    """The spec before `--alias` and `--reorder`."""
    return unchanged(spec.original) if spec.original else spec


def runtime_layout(spec: Spec) -> TensorLayout:
    """Where the runtime puts the file's tensors. With `--alias`, its plan may share bytes."""
    plain = replace(unchanged(spec), window=None, keep=(), alignment=None, pools=[PoolSpec()])
    return plan_spec(with_stored_aliases(plain) if spec.options.alias else plain, spec.runtime)


def _attach(analysis: Analysis, options: ArenaOptions, budget: int | None) -> Analysis:
    spec = analysis.spec
    if not _has_arena(spec):
        return analysis
    own = runtime_layout(spec)
    by_runtime = analysis.planner == spec.runtime
    is_as_is = by_runtime and spec.ops == unchanged(spec).ops and own.tensors == analysis.tensors
    as_is = planned = _measure(unchanged(spec)) if options.measure else None
    if options.measure and not is_as_is and analysis.valid:
        planned = _measure_with(spec, analysis.layout)
    arena = Arena(
        footprint(analysis.peak_bytes, planned, options),
        footprint(own.peak_bytes, as_is, options),
        is_as_is,
        own.valid,
        any(request.stored_offset is not None for request in own.requests),
        plan_spec(spec, "best", SearchOptions(_BRIEF_EFFORT)).peak_bytes if by_runtime else None,
        options.reserve,
        budget,
    )
    analysis = replace(analysis, arena=arena)
    kept = [d for d in analysis.diagnostics if d.code != "over-budget"]
    return replace(analysis, diagnostics=[*_overflow(analysis, arena), *kept])


def footprint(peak: int, measured: Measurement | None, options: ArenaOptions) -> Footprint:
    """Without `options.measure`, the reserve stands for all that a measurement would add."""
    known = max(measured.needed_bytes, peak) if measured and options.measure else peak
    return Footprint(peak, measured, known + (options.reserve or 0) if options.given else None)


@lru_cache(maxsize=1)
def _measure(spec: Spec) -> Measurement:
    from memplan.devices.tflm.interpreter import try_model
    from memplan.formats.tflite.writer import model_source

    return try_model(model_source(spec, "--measure").data, spec).measurement


def _measure_with(spec: Spec, layout: TensorLayout) -> Measurement:
    from memplan.devices.tflm.interpreter import try_model
    from memplan.formats.tflite.schema import Model
    from memplan.formats.tflite.writer import embed, model_source, offsets_of

    model = Model(model_source(spec, "--measure"))
    return try_model(embed(model, spec, offsets_of(layout)), spec).measurement


def _overflow(analysis: Analysis, arena: Arena) -> list[Diagnostic]:
    needed, budget = arena.planned.needed_bytes, arena.budget_bytes
    if needed is None or budget is None or needed <= budget:
        return []
    outlook = "Only this plan is known not to fit."
    if analysis.verdict == "cannot fit":
        outlook = f"No plan can fit: each needs at least {format_exact(analysis.least_bytes)}."
    elif arena.fits_as_is:
        outlook += f" The file as it is needs {format_exact(arena.as_is.needed_bytes or 0)}."
    elif (arena.best_peak_bytes or analysis.peak_bytes) < analysis.peak_bytes:
        outlook += " 'memplan export --to tflite' writes a tighter one into the model."
    message = (
        f"The arena needs {format_exact(needed)}, of which the tensors take "
        f"{format_exact(analysis.peak_bytes)}, and the limit is {format_exact(budget)}: "
        f"{format_exact(needed - budget)} over. {outlook}"
    )
    pool = analysis.pools[0].name
    return [Diagnostic("over-budget", "error", message, bytes=(budget, needed), pool=pool)]
