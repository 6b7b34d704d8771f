"""Buffers that may go to any of several pools, and what one choice for each of them costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memplan.core.limits import INT_LIMIT
from memplan.planning.layout import Layout, run_planner
from memplan.planning.planner import Planner, SearchOptions
from memplan.planning.sections import Ints, covering_sum, find_sections
from memplan.pool.buffers import Buffers
from memplan.pool.spilling.footprints import Footprints
from memplan.spec.tensors import PoolSpec

_TRIAL_EFFORT = 0.01

Cost = tuple[int, ...]
"""Compared in order: unsafe pools, bytes over capacity, the later pools' peaks from the last
backwards, bytes that left their first choice, and how often those are touched."""


class Assignment(NamedTuple):
    homes: Ints
    """Each buffer's pool."""
    layouts: list[Layout]
    cost: Cost

    @property
    def fits(self) -> bool:
        return not any(self.cost[:2])


class Choices:
    def __init__(
        self,
        buffers: Buffers,
        touches: Ints,
        pools: Sequence[PoolSpec],
        planner: Planner,
        options: SearchOptions,
    ) -> None:
        self.buffers, self.pools, self._planner = buffers, pools, planner
        brief = SearchOptions(min(options.effort, 1) * _TRIAL_EFFORT)
        self._trial_options = options if planner.runs_apart else brief
        self.allowed: list[tuple[int, ...]] = buffers.allowed.tolist()
        self.preferred, self.touches = buffers.preferred, touches
        self.capacity = [INT_LIMIT if pool.capacity is None else pool.capacity for pool in pools]
        problems = [buffers.problem_in(pool) for pool in pools]
        self.extent = [problem.size for problem in problems]
        """Per pool, each buffer's bytes there."""
        self.size = np.minimum.reduce(self.extent)
        self.sections = find_sections(problems[0].first, problems[0].last, self.size)
        self._footprints = None
        if not all(problem.is_plain for problem in problems):
            self._footprints = Footprints(problems)
            self.sections = self._footprints.sections
        self._problems = problems
        # "Later" has a meaning only if no tensor prefers the pools in another order.
        in_order = all(sorted(allowed) == list(allowed) for allowed in self.allowed)
        self.later_pools = list(range(len(pools) - 1, 0, -1)) if in_order else []
        self._planned: dict[tuple[int, bytes], Layout] = {}
        self.work = 0
        """Spent on planning so far, in units of about a microsecond."""

    def load(self, pool: int, homes: Ints) -> Ints:
        """The pool's live bytes in each section. No plan of it needs less."""
        if self._footprints:
            return self._footprints.load(pool, homes == pool)
        step, _, lo, hi = self.sections
        return covering_sum(lo, hi, self.extent[pool] * (homes == pool), len(step))

    def shift(self, load: Ints, pool: int, buffer: int, sign: int) -> Ints:
        """Add a buffer to a pool's load, or take it out. Returns the load over its life."""
        _, _, lo, hi = self.sections
        covered = load[lo[buffer] : hi[buffer] + 1]
        if self._footprints:
            self._footprints.shift(load, pool, buffer, sign)
        else:
            covered += sign * self.extent[pool][buffer]
        return covered

    def plan(self, pool: int, homes: Ints, options: SearchOptions | None = None) -> Layout:
        """Plan one pool: briefly and only once, unless `options` say how hard."""
        members = homes == pool
        key = pool, np.packbits(members).tobytes()
        if options or key not in self._planned:
            budgeted = replace(options or self._trial_options, budget=self.pools[pool].capacity)
            layout = run_planner(self._planner, self._problems[pool].select(members), budgeted)
            self._planned[key] = layout
            self.work += 800 + 10 * len(layout.problem) + 30_000 * (layout.stop == "effort")
            if layout.stop == "interrupted" and not options:
                raise KeyboardInterrupt
        return self._planned[key]

    def attempt(self, homes: Ints) -> Assignment:
        layouts = [self.plan(pool, homes) for pool in range(len(self.pools))]
        return self.judged(homes, layouts)

    def judged(self, homes: Ints, layouts: list[Layout]) -> Assignment:
        peaks = [layout.peak_bytes for layout in layouts]
        unsafe = sum(not layout.valid for layout in layouts)
        return Assignment(homes.copy(), layouts, (unsafe, *self.cost(homes, peaks)))

    def cost(self, homes: Ints, peaks: Sequence[int]) -> Cost:
        """All of a `Cost` but its first figure."""
        excess = sum(max(peak - most, 0) for peak, most in zip(peaks, self.capacity, strict=True))
        spilled = homes != self.preferred
        later = (peaks[pool] for pool in self.later_pools)
        return excess, *later, int(self.size[spilled].sum()), int(self.touches[spilled].sum())
