"""Searching for a choice of pools that fits, and then for one that uses the later pools least."""

from dataclasses import replace
from typing import NamedTuple

from memplan.planning.planner import SearchOptions
from memplan.pool.spilling.choices import Assignment, Choices
from memplan.pool.spilling.exact import ExactSpiller
from memplan.pool.spilling.greedy import greedy_homes

_WORK = 2_000_000
_SECONDS_PER_EFFORT = 3
_PATIENCE = 4
"""The sweeps get this many times their work while nothing fits."""


class Spilling(NamedTuple):
    assignment: Assignment
    proved: bool
    """Whether no assignment fits at a lower cost; or, if this one does not fit, at all."""


def spill(choices: Choices, options: SearchOptions) -> Spilling:
    limit = options.time_limit
    work = int(_WORK * (options.effort if limit is None else limit / _SECONDS_PER_EFFORT))
    best = choices.attempt(choices.preferred)
    exact = None
    try:
        best = _planned_in_full(choices, best, options, only_if_close=True)
        if best.fits and not any(best.cost[2:]):
            return Spilling(_planned_in_full(choices, best, options), True)
        sweeping = choices.work + max(work, _WORK)
        for homes in greedy_homes(choices, sweeping) if not best.fits else ():
            best = min(best, choices.attempt(homes), key=lambda assignment: assignment.cost)
            if choices.work > sweeping * (1 if best.fits else _PATIENCE):
                break
        exact = ExactSpiller(choices, best)
        proved = exact.run(work)
        return Spilling(_planned_in_full(choices, exact.best, options), proved)
    except KeyboardInterrupt:
        best = exact.best if exact else best
        layouts = [replace(layout, stop="interrupted") for layout in best.layouts]
        return Spilling(best._replace(layouts=layouts), False)


def _planned_in_full(
    choices: Choices, assignment: Assignment, options: SearchOptions, only_if_close: bool = False
) -> Assignment:
    """The assignment with each pool planned with the user's effort.

    With `only_if_close`, just the pools that overflow although their bound does not.
    """
    layouts = list(assignment.layouts)
    for pool, brief in enumerate(layouts):
        close = brief.lower_bound_bytes <= choices.capacity[pool] < brief.peak_bytes
        if brief.stop == "effort" and (close or not only_if_close):
            full = choices.plan(pool, assignment.homes, options)
            better = full if full.peak_bytes <= brief.peak_bytes else brief
            layouts[pool] = replace(better, stop=full.stop)
            if full.stop == "interrupted":
                if only_if_close:
                    raise KeyboardInterrupt
                break
    return choices.judged(assignment.homes, layouts)
