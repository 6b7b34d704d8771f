"""`load` and `analyze` as programs call them: checked keywords in place of option objects."""

import os
from collections.abc import Mapping, Sequence

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError
from memplan.core.units import parse_bytes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.pool import arguments
from memplan.spec.model import ReadOptions, Spec, require_spec
from memplan.spec.tensors import Window
from memplan.workflows.arena import ArenaOptions, analyze_arena
from memplan.workflows.inputs import open_spec
from memplan.workflows.pipeline import Budget, with_budget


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
) -> Spec:
    """Read a spec, a trace or a model. The keywords act as the command line's options do."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"the path is {path!r}", "Give a file's path, as text or a Path.")
    ends = None if window is None else arguments.dimensions("window", window)
    if ends is not None and len(ends) != 2:
        raise InputError(f"the window is {window!r}", "Give (first, last); both are included.")
    given = arguments.by_name("symbols", symbols)
    options = ReadOptions(
        symbols={name: arguments.whole(f"symbol {name!r}", n) for name, n in given.items()},
        window=None if ends is None else arguments.window(*ends),
        keep=arguments.names("keep", keep),
        alignment=arguments.optional_whole("alignment", alignment, 1),
        bounds={k: parse_bytes(size) for k, size in arguments.by_name("bounds", bounds).items()},
        alias=alias,
        reorder=reorder,
    )
    return open_spec(path, options)


def analyze(
    spec: Spec,
    planner: PlannerLike = "best",
    *,
    budget: Budget | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    measure: bool = False,
    reserve: int | str | None = None,
) -> Analysis:
    """Plan a spec and explain the result. An unsafe or oversized layout is a diagnostic."""
    require_spec(spec)
    search = SearchOptions(effort, time_limit)
    arena = ArenaOptions(measure, None if reserve is None else parse_bytes(reserve))
    return analyze_arena(with_budget(spec, budget), planner, search, arena, advise=True)
