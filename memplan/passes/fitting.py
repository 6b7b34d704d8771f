"""The loop shared by `--recompute` and `--offload`, which change a spec until it fits its pools.

Their searches count live bytes, while a layout may also have holes. So each result is planned, and
if it is over, the search is asked for that much less.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from memplan.core.columns import Ints
from memplan.core.errors import InputError
from memplan.formats.registry import FORMATS
from memplan.planning.occupancy import overlapping_distances
from memplan.planning.planner import SearchOptions
from memplan.planning.problem import Problem
from memplan.pool.layout import TensorLayout
from memplan.pool.live import LiveBytes
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import Spec

Record = TypeVar("Record")

_BRIEF = SearchOptions(effort=0.1)
_ATTEMPTS = 8


class Attempt(NamedTuple, Generic[Record]):
    spec: Spec
    record: Record
    live_bytes: int
    """The most that are live in the pool. If that is above the target, no fewer were found."""


def planned(schedule: Schedule) -> TensorLayout:
    """A brief plan, or a full one if the brief one neither fits nor proves that none can."""
    layout = plan_layout(schedule, "best", _BRIEF)
    return plan_layout(schedule) if layout.excess_bytes and not layout.cannot_fit else layout


def held_at(problem: Problem, live: LiveBytes, steps: Ints) -> Ints:
    """The live bytes at these sorted steps, less what an output may save by trailing an input."""
    totals = np.append(0, live.totals)[np.searchsorted(live.steps, steps, side="right")]
    distances, saved = overlapping_distances(problem), np.zeros(len(steps) + 1, np.int64)
    together = np.maximum(problem.first[distances.output], problem.first[distances.input])
    np.maximum.at(saved, np.searchsorted(steps, together), distances.shared_bytes(problem.size))
    return np.asarray(totals - saved[:-1])


def fit_pool(
    layout: TensorLayout, pool: int, attempt: Callable[[int], Attempt[Record]]
) -> tuple[TensorLayout, Record | None]:
    """The first attempt whose layout fits this pool; failing that, the one that is least over.

    `attempt` takes a target for the live bytes. The record is None if no attempt helped.
    """
    best: tuple[TensorLayout, Record | None] = layout, None
    own = layout.pools[pool]
    target = own.capacity_bytes or 0
    if (held := int(held_at(own.demand, own.live, own.live.steps).max(initial=0))) <= target:
        target = held - own.excess_bytes
    for number in range(_ATTEMPTS):
        spec, record, live_bytes = attempt(max(target, 0))
        trial = plan_layout(lower(spec), "best", _BRIEF)
        if trial.excess_bytes < best[0].excess_bytes:
            best = trial, record
        excess = trial.pools[pool].excess_bytes
        if not excess or live_bytes > target:
            break
        target = live_bytes - (excess << number // 2)
    return best


def has_free_schedule(spec: Spec) -> bool:
    """Whether the user's own code runs it, and so can follow a changed schedule."""
    return not spec.runtime and spec.window is None


def require_free_schedule(flag: str, spec: Spec) -> None:
    if spec.runtime:
        remedy = f"Drop {flag}. To make the model smaller, use 'memplan shrink'."
        if spec.format and not FORMATS[spec.format].writer:
            remedy = "To see what it could save, export the dump with --to yaml, and analyze that."
        raise InputError(
            f"{flag} makes a new schedule, which this model's runtime would not follow",
            remedy,
            spec.place,
        )
    if spec.window is not None:
        raise InputError(
            f"{flag} needs the whole schedule, and a window cuts it",
            "Drop --window, or the spec's 'window'.",
            spec.place,
        )
