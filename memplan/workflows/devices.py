"""`devices MODEL`: the model's arena on every device, and where it fits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from memplan.analysis.result import Analysis
from memplan.devices.chips import DEVICES, Device, kernels_for
from memplan.devices.runtime import FLASH, WHOLE
from memplan.planning.planner import SearchOptions
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline

Verdict = Literal["fits", "fits once exported", "too little RAM", "too little flash", "unknown"]


class Fitting(NamedTuple):
    """A model on one device, with that device's optimized kernels."""

    device: Device
    kernels: str
    analysis: Analysis
    """On the device's core."""
    needed_bytes: int | None
    """The arena of the file as it is; None if it is unknown, or the runtime cannot run it."""
    verdict: Verdict | None
    """None for a bare core, which has no memory to fit in."""


def fittings(job: Job) -> Iterator[Fitting]:
    on_core: dict[str, Analysis] = {}
    job = replace(job, search=SearchOptions(effort=0.1))
    for device in DEVICES:
        if device.core not in on_core:
            pipeline = Pipeline(replace(job, arena=job.arena._replace(device=device.core)))
            job, on_core[device.core] = pipeline.job, pipeline.analyze()
        analysis = on_core[device.core]
        assert analysis.arena
        loads = analysis.passed and analysis.arena.as_is_valid
        needed = analysis.arena.as_is.needed_bytes if loads else None
        verdict = _verdict(device, analysis, needed) if device.ram_bytes else None
        yield Fitting(device, kernels_for(device), analysis, needed, verdict)


def _verdict(device: Device, analysis: Analysis, needed: int | None) -> Verdict:
    arena, memories = analysis.arena, {WHOLE: device.ram_bytes, FLASH: device.flash_bytes}
    if arena is None or needed is None:
        return "unknown"
    limits = {part: size for part, size in memories.items() if size is not None}
    if not arena.as_is.exceeded(limits):
        return "fits"
    if not (short := arena.planned.exceeded(limits)):
        return "fits once exported"
    return "too little RAM" if WHOLE in short else "too little flash"
