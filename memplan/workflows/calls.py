"""The commands as programs call them: checked keywords in place of a `Job`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError, Place
from memplan.core.outputs import about_to_write, atomic_write, refuse_outputs_among
from memplan.core.units import parse_bytes, parse_percent
from memplan.formats.plans import open_layout
from memplan.formats.registry import FORMATS, format_for_output, open_input, read
from memplan.passes.base import get_passes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.pool import arguments
from memplan.spec.model import ReadOptions, Spec
from memplan.spec.tensors import Window
from memplan.targets.base import TargetOptions
from memplan.targets.usage import Budget
from memplan.workflows.advice import run_with_advice
from memplan.workflows.compare import choose_planners, compare_jobs
from memplan.workflows.comparison import Comparison
from memplan.workflows.job import DEFAULT_SLOWDOWN, Job, LoadedSpec
from memplan.workflows.pipeline import run
from memplan.workflows.shrink import flags_for, shrink_job
from memplan.workflows.shrinking import Shrinking

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def load(
    path: str | os.PathLike[str],
    *,
    symbols: Mapping[str, int] | None = None,
    window: Window | None = None,
    keep: str | Sequence[str] = (),
    alignment: int | None = None,
    bounds: Mapping[str, int | str] | None = None,
    alias: bool = False,
    reorder: bool = False,
    trim: bool = False,
    trail: bool = False,
    recompute: bool = False,
    offload: bool = False,
    lookahead: int | None = None,
    module: str | None = None,
) -> Spec:
    """Read a spec, a trace, a model or a dump. The keywords act as the options of those names."""
    _require_path(path)
    ends = None if window is None else arguments.dimensions("window", window)
    if ends is not None and len(ends) != 2:
        raise InputError(f"the window is {window!r}", "Give (first, last); both are included.")
    if not isinstance(module, str | None):
        raise InputError(f"the module is {module!r}", "Give a name or a pattern, as text.")
    given = arguments.by_name("symbols", symbols)
    options = ReadOptions(
        symbols={name: arguments.whole(f"symbol {name!r}", n) for name, n in given.items()},
        window=None if ends is None else arguments.window(*ends),
        keep=arguments.names("keep", keep),
        alignment=arguments.optional_whole("alignment", alignment, 1),
        bounds={k: parse_bytes(size) for k, size in arguments.by_name("bounds", bounds).items()},
        lookahead=arguments.optional_whole("lookahead", lookahead, 0),
        module=module,
    )
    names = "alias", "reorder", "trim", "trail", "recompute", "offload"
    passes = frozenset(compress(names, (alias, reorder, trim, trail, recompute, offload)))
    spec = read(open_input(path), options).spec
    for each in get_passes(passes):
        each.require(spec)
    return LoadedSpec(**vars(spec), reading=options, passes=passes)


def save(spec: Spec, path: str | os.PathLike[str]) -> None:
    """Write a spec as YAML, without a plan. One that was traced or read as YAML keeps its symbols.

    Passes are options of a run, and are not applied.
    """
    from memplan.formats.yaml.writer import write_unplanned

    job = Job.of(spec)
    _require_path(path)
    if format_for_output(os.fspath(path)) != FORMATS["yaml"]:
        cause = "a spec is saved as YAML, but this file name has another suffix"
        raise InputError(cause, "End it with .yaml.", Place(os.fspath(path)))
    source = spec.source
    is_as_written = spec.format == "yaml" and job.reading == ReadOptions()
    is_copy = source and is_as_written and source.suffix != ".json"
    with about_to_write([os.fspath(path)]), atomic_write(path) as file:
        refuse_outputs_among([source.name] if source and not is_copy else [])
        if source and is_copy:
            file.write(source.data)
        else:
            file.writelines(
                piece.encode()
                for piece in write_unplanned(
                    replace(job.spec, notes=[*job.spec.notes, *job.target.findings])
                )
            )


def analyze(
    spec: Spec,
    planner: PlannerLike = "best",
    *,
    budget: Budget | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    measure: bool = False,
    reserve: int | str | None = None,
    device: str | None = None,
    kernels: str | None = None,
    flash: int | str | None = None,
    with_models: Paths = (),
    sdk: str | None = None,
) -> Analysis:
    """Plan a spec and explain the result. An unsafe or oversized layout is a diagnostic."""
    search = SearchOptions(effort, time_limit)
    target = target_options(device, kernels, sdk, reserve, flash, with_models)._replace(
        measure=measure
    )
    job = Job.of(spec, planner=planner, search=search, budget=budget, target=target)
    return run_with_advice(replace(job, keep_interrupted=True))


def verify(
    spec: Spec,
    layout: str | os.PathLike[str] | None = None,
    *,
    budget: Budget | None = None,
    device: str | None = None,
    kernels: str | None = None,
    sdk: str | None = None,
) -> Analysis:
    """Check the offsets in the file `layout`, or else the spec's own, and explain the result."""
    job = Job.of(spec, target_options(device, kernels, sdk), budget=budget, partial_figure="accept")
    return run(replace(job, layout="stored" if layout is None else open_layout(layout)))


def compare(
    specs: Spec | Sequence[Spec],
    planners: PlannerLike | Sequence[PlannerLike] = "all",
    *,
    against: PlannerLike | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    device: str | None = None,
    kernels: str | None = None,
    sdk: str | None = None,
) -> Comparison:
    """Run planners on specs. `all` stands for every built-in and installed planner.

    A planner that refuses, fails or overlaps tensors gets a result that says so.
    """
    given = list(specs) if isinstance(specs, Sequence) else [specs]
    if not given or not all(isinstance(spec, Spec) for spec in given):
        raise InputError("there is no Spec to compare", "Pass what memplan.load(path) returns.")
    if isinstance(planners, str) or not isinstance(planners, Sequence):
        planners = [planners]
    lineup = choose_planners(planners, against)
    search = SearchOptions(effort, time_limit)
    target = target_options(device, kernels, sdk)
    return compare_jobs([Job.of(spec, search=search, target=target) for spec in given], lineup)


def shrink(
    spec: Spec | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    device: str | None = None,
    kernels: str | None = None,
    budget: Budget | None = None,
    tile: bool = False,
    skip: str | Sequence[str] = (),
    effort: float = 1.0,
    reserve: int | str | None = None,
    flash: int | str | None = None,
    with_models: Paths = (),
    self_test: str | os.PathLike[str] | None = None,
    reuse_io: bool = False,
    sdk: str | None = None,
    flash_tables: bool = False,
    strip: bool = False,
    max_slowdown: float | str = DEFAULT_SLOWDOWN,
) -> Shrinking:
    """Make a spec or a model, or the file at a path, need less memory, as the command does.

    The result's `data` is the new file. It is written to `output` too, unless it has not `passed`.
    """
    path, test = (None if file is None else os.fspath(file) for file in (output, self_test))
    with about_to_write(filter(None, [path, test])):
        spec = load(spec) if isinstance(spec, str | os.PathLike) else spec
        target = target_options(device, kernels, sdk, reserve, flash, with_models)
        job = Job.of(
            spec, budget=budget, target=target, search=SearchOptions(effort), reuse_io=reuse_io
        )
        refuse_outputs_among([*([spec.source.name] if spec.source else []), *spec.companions])
        job = replace(job, strip=strip, max_slowdown=parse_percent(str(max_slowdown)))
        flags = flags_for(tile, flash_tables)
        return shrink_job(job, arguments.names("skip", skip), flags, path, self_test=test)


def _require_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"the path is {path!r}", "Give a file's path, as text or a Path.")


def target_options(
    device: str | None,
    kernels: str | None,
    sdk: str | None,
    reserve: int | str | None = None,
    flash: int | str | None = None,
    others: Paths = (),
) -> TargetOptions:
    for what, name in ("device", device), ("kernels", kernels), ("sdk", sdk):
        if not isinstance(name, str | None):
            raise InputError(f"'{what}' is {name!r}", "Give a name, as text.")
    paths = others if isinstance(others, list | tuple) else [others]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"'with_models' is {others!r}", "Give the paths of model files.")
    reserve, flash = (None if size is None else parse_bytes(size) for size in (reserve, flash))
    return TargetOptions(False, reserve, device, kernels, sdk, flash, tuple(map(str, paths)))
