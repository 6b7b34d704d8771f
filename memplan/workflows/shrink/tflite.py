"""`shrink` for a TFLite model, whose plan is written into the file and tried in the interpreter."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from memplan.core.files import Source
from memplan.devices.tflm.trails import LIBRARIES
from memplan.formats.tflite.reader import accelerator_of
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.writer import embed, model_source
from memplan.workflows.job import Job
from memplan.workflows.offline_plan import ModelExport, Shrunk, export_model, refuse_unsound
from memplan.workflows.pipeline import Pipeline, run
from memplan.workflows.shrink.ladder import Ladder
from memplan.workflows.shrink.result import Shrinking, result


def shrink_model(ladder: Ladder, tell: Callable[[str], None]) -> Shrinking:
    job, before = ladder.pipeline.job, ladder.pipeline.attempt_as_is()
    model = Model.of(model_source(job.spec, "shrink"))
    data, checks = model.data, "nothing was changed"
    if accelerator := accelerator_of(model):
        checks = "nothing was changed: the accelerator's compiler fixed the offsets"
    else:
        refuse_unsound(job.spec, model)
        if model.plan_fault or not before.layout.valid:
            data, checks = embed(model, job.spec, {}), "the model's unsafe plan was dropped"
            before = Pipeline(_on(data, job)).attempt_as_is()
    analysis = run(replace(job, layout="stored") if data is model.data else _on(data, job))
    is_fixed = accelerator or any(
        found.severity == "error" and found.code != "over-budget" for found in analysis.diagnostics
    )
    stages, verified = [] if is_fixed else ladder.climb(before, tell), data == model.data
    if stages:
        last = stages[-1].job
        assert last.spec.source
        # A rewritten model has gained even if its plan is no better than the runtime's own.
        is_rewritten = last.spec.source.data != model.data
        last = last.on_source(last.spec.source)
        export = export_model(last, tell, is_rewritten, Shrunk(data, stages[-1].pipeline))
        planned = run(_on(export.data, job))
        if export.plan and planned.valid and planned.needed_bytes < before.bytes:
            data, analysis = export.data, planned
            verified, checks = export.evidence.would_show_a_fault, _checks(export)
        else:
            ladder.dropped[:0] = (stage.step for stage in stages)
            stages, checks = [], f"{checks}: the plan was passed over, as {export.objection}"
    found = result(ladder, before, stages, data, analysis, verified, checks)
    return found if is_fixed else replace(found, untried=[*_untried(ladder, analysis.over_budget)])


def _untried(ladder: Ladder, is_over_budget: bool) -> Iterator[str]:
    runtime = ladder.pipeline.runtime
    if not (device := runtime and runtime.device):
        yield "--device NAME"
        return
    if device.kernels not in LIBRARIES:
        yield "--kernels reference"
    if is_over_budget and ladder.is_tile_open:
        yield "--tile"


def _on(data: bytes, job: Job) -> Job:
    """The job that checks a version of the model as it stands."""
    assert job.spec.source
    return replace(job.on_source(Source(job.spec.source.name, data)), layout="stored")


def _checks(export: ModelExport) -> str:
    if export.unmeasured:
        return f"outputs were not compared: {export.unmeasured}"
    return f"outputs: {export.evidence.words}"
