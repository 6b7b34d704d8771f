"""A model with an offline plan, chosen so that its real arena is never larger than before."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError, UnsafeLayoutError
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted
from memplan.core.units import align_up
from memplan.devices.runtime import ArenaOptions, ArenaSize, Runtime
from memplan.devices.tflm import interpreter
from memplan.devices.tflm.interpreter import InterpreterError, Trial, try_model
from memplan.devices.tflm.runtime import TfliteMicro
from memplan.formats.tflite.reader import accelerator_of
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.formats.tflite.writer import Offsets, embed, model_source, offsets_of
from memplan.planning.planner import SearchOptions
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import lower
from memplan.spec.model import Spec
from memplan.spec.tensors import TensorRequest
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline, run

RUNS = 4
"""How many seeded inputs the outputs are compared on."""


class ModelExport(NamedTuple):
    data: bytes
    analysis: Analysis
    """The plan that was asked for."""
    plan: str | None
    """Words for the plan that `data` holds; None if none was as good as the file."""
    before: ArenaSize
    after: ArenaSize
    tried: int = 1
    objection: str = ""
    """Why `data` does not hold the plan that was asked for."""
    unmeasured: str = ""
    """Why the interpreter was not used."""
    compared: bool = False
    """Whether the outputs were compared, and so are identical."""
    replaces_unsafe: bool = False
    """Whether the file held an unsafe plan. `before` is then for the model without it."""
    subgraphs: int = 1
    aliases: bool = False
    """Whether tensors overlap on purpose, for `--alias`."""
    drops_alias: bool = False
    """Whether `--alias` was asked for, and is left out because the arena is as small without."""

    def exceeds(self, budget: int | None) -> bool:
        return budget is not None and (self.after.needed_bytes or 0) > budget


class _Candidate(NamedTuple):
    plan: str | None
    data: bytes
    trial: Trial

    @property
    def cost(self) -> tuple[int, int]:
        return self.trial.measurement.needed_bytes, self.trial.measurement.total_bytes


def export_model(job: Job, tell: Callable[[str], None]) -> ModelExport:
    """Plan the model afresh, and embed the plan. `tell` hears what is being done.

    Tensors overlap for `--alias` only if the arena is the smaller for it.
    """
    runtime = Pipeline(job).runtime
    model = Model(model_source(job.spec, "--to tflite"))
    assert runtime
    _refuse_unsound(job.spec, model)
    export = _export(model, job, runtime, tell)
    if export.aliases and export.plan:
        plain = _export(model, replace(job, passes=job.passes - {"alias"}), runtime, tell)
        if _cost(plain) <= _cost(export):
            return plain._replace(drops_alias=True)
    return export


def _cost(export: ModelExport) -> int:
    measured = export.after.measured
    return measured.needed_bytes if measured else export.after.peak_bytes


def _export(model: Model, job: Job, runtime: Runtime, tell: Callable[[str], None]) -> ModelExport:
    spec, options, aliases = job.spec, job.arena, "alias" in job.passes
    afresh = Job(lower(_afresh(spec)), passes=job.passes, planner=job.planner, search=job.search)
    data, as_is = model.data, Pipeline(replace(job, passes=frozenset())).layout_as_is
    if is_unsafe := not as_is.valid:
        data, as_is = embed(model, spec, {}), Pipeline(afresh).layout_as_is
    analysis = run(afresh)
    if not analysis.valid:
        raise UnsafeLayoutError(
            f"the layout is unsafe: {analysis.layout.first_hazard()}", "Use another planner."
        )
    before = runtime.arena_size(as_is.peak_bytes, None)
    kept = ModelExport(
        data,
        analysis,
        None,
        before,
        before,
        replaces_unsafe=is_unsafe,
        subgraphs=len(model.graphs),
        aliases=aliases,
    )
    asked = embed(model, analysis.spec, offsets_of(analysis.layout))
    tell("Measuring")
    baseline = _baseline(data, spec, options)
    if aliases and (isinstance(baseline, str) or baseline.outputs is None):
        raise InputError(
            "--alias counts on kernels that can work in place, which must be tested, and "
            + (baseline if isinstance(baseline, str) else "the model does not run on this host"),
            "Drop --alias.",
            model.place,
        )
    if isinstance(baseline, Trial):
        return _measured(kept, asked, model, baseline, job, runtime)
    kept = kept._replace(unmeasured=baseline)
    moved = sum(align_up(r.nbytes, ALIGNMENT) for r in spec.tensors if r.lifespan.is_long)
    peak = analysis.peak_bytes + (0 if is_unsafe else moved)
    if peak > as_is.peak_bytes:
        return kept._replace(objection=f"its tensors take {peak:,} B")
    return kept._replace(data=asked, plan=_words(analysis), after=runtime.arena_size(peak, None))


def _refuse_unsound(spec: Spec, model: Model) -> None:
    if accelerator := accelerator_of(model):
        cause = f"the model is compiled for {quoted(accelerator)}, and its offsets are built in"
        remedy = "Leave its plan to the accelerator's compiler."
    elif spec.window is not None:
        cause, remedy = "an offline plan must hold at every step", "Drop --window."
    elif spec.keep:
        cause = "TFLite Micro may put kernel scratch over a tensor that only --keep holds"
        remedy = "Drop --keep, and make the tensor an output of the model."
    else:
        return
    raise InputError(cause, remedy, model.place)


def _afresh(spec: Spec) -> Spec:
    """The spec without its stored plan, and so with every variable in the tail."""
    tensors = [
        request._replace(
            stored_offset=None,
            lifespan=Lifespan.UNMANAGED if request.lifespan.is_long else request.lifespan,
        )
        for request in spec.tensors
    ]
    return replace(spec, tensors=tensors)


def _words(analysis: Analysis) -> str:
    return f"the plan by '{analysis.planner}'"


def _baseline(data: bytes, spec: Spec, options: ArenaOptions) -> Trial | str:
    """The model as it is in the interpreter, or why that cannot be had."""
    if not options.measure and not interpreter.is_installed():
        return "the interpreter (the extra 'tflm') is not installed"
    try:
        return try_model(data, spec, RUNS)
    except InterpreterError as error:
        if options.measure:
            raise
        return error.faults[0].cause


def _measured(
    kept: ModelExport, asked: bytes, model: Model, baseline: Trial, job: Job, runtime: Runtime
) -> ModelExport:
    """The plan asked for, unless it does harm or a variation of `best` leaves scratch more room."""
    analysis = kept.analysis
    trial = _try(asked, analysis.spec, baseline)
    objection = _objection(trial, baseline)
    passed = [_Candidate(_words(analysis), asked, trial)] if trial and not objection else []
    overhead = trial.measurement.head_bytes - analysis.peak_bytes if trial else 0
    tried = {asked}
    if objection or (overhead > 0 and analysis.planner == "best"):
        for words, offsets in alternatives(analysis, overhead):
            if (data := embed(model, analysis.spec, offsets)) in tried:
                continue
            tried.add(data)
            other = _try(data, analysis.spec, baseline)
            if other and not _objection(other, baseline):
                passed.append(_Candidate(words, data, other))
                if other.measurement.head_bytes <= analysis.lower_bound_bytes:
                    break
    best = min(passed, key=lambda c: c.cost, default=_Candidate(None, kept.data, baseline))
    if trial and not objection and best.data is not asked:
        objection = f"it needs {trial.measurement.needed_bytes:,} B"
    return kept._replace(
        data=best.data,
        plan=best.plan,
        before=runtime.arena_size(kept.before.peak_bytes, baseline.measurement),
        after=runtime.arena_size(_peak_of(best.data, job), best.trial.measurement),
        tried=len(tried),
        objection=objection,
        compared=baseline.outputs is not None,
    )


def _peak_of(data: bytes, job: Job) -> int:
    """What `check` will find for the tensors of the model that is written."""
    written = Job.open(Source(job.spec.name, data), job.reading, passes=job.passes)
    return Pipeline(written).layout_as_is.peak_bytes


def _try(data: bytes, spec: Spec, baseline: Trial) -> Trial | None:
    try:
        return try_model(data, spec, 0 if baseline.outputs is None else RUNS)
    except InterpreterError:
        return None


def _objection(trial: Trial | None, baseline: Trial) -> str:
    if trial is None:
        return "the interpreter does not load it"
    if trial.outputs != baseline.outputs:
        return "it changes the model's outputs"
    new, old = trial.measurement, baseline.measurement
    if new.needed_bytes > old.needed_bytes or new.total_bytes > old.total_bytes:
        return f"it grows the head to {new.head_bytes:,} B"
    return ""


_BRIEF = SearchOptions(effort=0.2)


def alternatives(analysis: Analysis, overhead: int) -> Iterator[tuple[str, Offsets]]:
    """Other plans, each with a few words on it, for when kernel scratch spoils the tightest one.

    The runtime places scratch after the tensors of an offline plan, in the first hole that is
    large enough, or else on top. `overhead` is what it was measured to add to the analysis's peak.
    """
    layout = analysis.layout
    if analysis.planner != "best":
        layout = plan_layout(analysis.schedule, "best", _BRIEF)
        yield "the plan by 'best'", offsets_of(layout)
    offsets, peak = offsets_of(layout), layout.peak_bytes
    if overhead > 0:
        for ceiling in (peak, peak + overhead // 2):
            for hole in (overhead, None):
                yield "a plan with holes for kernel scratch", _with_holes(analysis, ceiling, hole)
    sizes = {row.name: row.extent for row in layout.tensors if row.name in offsets}
    distinct = sorted(set(sizes.values()))
    for least in sorted({distinct[len(distinct) * k // 4] for k in (1, 2, 3) if distinct}):
        large = {name: offset for name, offset in offsets.items() if sizes[name] >= least}
        yield f"a plan for the tensors of {least:,} B or more", large
    own = plan_layout(analysis.schedule, TfliteMicro.planner)
    yield f"the plan by '{own.planner}'", offsets_of(own)
    yield "a plan that leaves every tensor to the runtime", {}


def _with_holes(analysis: Analysis, ceiling: int, hole: int | None) -> Offsets:
    """Each step with room under `ceiling` keeps `hole` bytes, or all that room, in one piece."""
    spec, curve = analysis.spec, analysis.pools[0].live
    stem = "?" * max(len(request.name) for request in spec.tensors)
    holes = []
    for step, live in zip(curve.steps[:-1].tolist(), curve.totals.tolist(), strict=False):
        room = (ceiling - live) // ALIGNMENT * ALIGNMENT
        if step and room >= (hole or 1):
            holes.append(TensorRequest(f"{stem}{step}", size=hole or room, orders=(step,)))
    return offsets_of(
        plan_layout(lower(replace(spec, tensors=[*spec.tensors, *holes])), "best", _BRIEF)
    )
