"""`devices MODEL`: the model's arena on every device, and where it fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from memplan.analysis.result import Analysis
from memplan.planning.planner import SearchOptions
from memplan.targets.chips import DEVICES, Device, kernels_for
from memplan.targets.registry import builds_on
from memplan.targets.usage import ARENA, FLASH, Usage
from memplan.workflows.chooser import choose
from memplan.workflows.job import Job
from memplan.workflows.pipeline import run
from memplan.workflows.shrink import steps_to_shrink

Verdict = Literal[
    "fits",
    "fits once exported",
    "fits once shrunk",
    "fits external RAM",
    "too little RAM",
    "too little flash",
    "unknown",
]


class Fitting(NamedTuple):
    """A model on one device, with that device's optimized kernels."""

    device: Device
    kernels: str
    analysis: Analysis
    """The analysis on the first device that has the same builds as this one."""
    needed_bytes: int | None
    """The arena of the file as it is; None if it is unknown, or the runtime cannot run it."""
    verdict: Verdict | None
    """None for a bare core, which has no memory to fit in."""
    shrunk_bytes: int | None = None
    """The arena after `shrink` with no options, if the model needs that to fit."""


def fittings(job: Job) -> Iterator[Fitting]:
    """Devices with the same kernels and the same SDKs share one analysis."""
    job = replace(job, search=SearchOptions(effort=0.1))
    firsts: dict[object, str] = {}

    @cache
    def analysis_on(name: str) -> Analysis:
        return run(job.with_target(job.target.options._replace(device=name)))

    @cache
    def shrunk_on(name: str) -> Usage | None:
        on_device = job.with_target(job.target.options._replace(device=name))
        if on_device.target.why_fixed():
            return None
        kept = choose(on_device.afresh(), steps_to_shrink(on_device, ()), None).kept
        return kept[-1].plan.usage if kept else None

    for device in DEVICES:
        first = firsts.setdefault(builds_on(device.name), device.name)
        analysis = analysis_on(first)
        as_is = analysis.arena.as_is.usage if analysis.arena and analysis.runs_as_is else None
        verdict = _verdict(device, as_is, analysis.usage) if device.ram_bytes else None
        is_short = verdict in ("too little RAM", "fits external RAM")
        shrunk = None
        if is_short and _may_fit_once_shrunk(device, analysis):
            usage = shrunk_on(first)
            if usage and not device.limits(usage.parts[FLASH]).judge(usage).exceeded:
                verdict, shrunk = "fits once shrunk", usage.arena_bytes
        needed = as_is.arena_bytes if as_is else None
        yield Fitting(device, kernels_for(device), analysis, needed, verdict, shrunk)


def _may_fit_once_shrunk(device: Device, analysis: Analysis) -> bool:
    """A quick test: without options, `shrink` makes neither the tail nor a tensor smaller."""
    largest = max((row.size for row in analysis.tensors if row.offset is not None), default=0)
    tail = analysis.usage.breakdown.tail_bytes if analysis.usage.breakdown else 0
    return largest + tail <= (device.ram_bytes or 0)


def _verdict(device: Device, as_is: Usage | None, planned: Usage) -> Verdict:
    if as_is is None or not as_is.is_arena_known:
        return "unknown"
    limits = device.limits(as_is.parts[FLASH])
    if not limits.judge(as_is).exceeded:
        return "fits"
    if not (short := limits.judge(planned).exceeded):
        return "fits once exported"
    if device.external_ram_bytes:
        limits = limits._replace(asked={ARENA: device.external_ram_bytes})
        if not (short := limits.judge(as_is).exceeded):
            return "fits external RAM"
    return "too little RAM" if ARENA in short else "too little flash"
