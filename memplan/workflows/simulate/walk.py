"""Carrying out a script in real memory."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from memplan.analysis.wording import LISTED
from memplan.pool.layout import TensorLayout
from memplan.runtime.arena import Arena
from memplan.runtime.elements import Array
from memplan.workflows.simulate.patterns import (
    SMALL,
    Damage,
    LargeRegion,
    Patterns,
    Region,
    StridedRegion,
)
from memplan.workflows.simulate.script import CHECK, WRITE, Action, Script


class Corruption(NamedTuple):
    """At `step` of `iteration` (from 1), `victim` no longer held what was written to it."""

    victim: str
    step: int
    iteration: int
    writer: str | None
    """The first to overwrite the first wrong byte; None if the memory changed by itself."""
    written_step: int | None
    """None if the writer was filled before the first step."""
    written_iteration: int | None
    pool: str
    byte: int
    """The first wrong byte, counted in the pool."""
    last_byte: int
    wrong_bytes: int


class Walk:
    """Runs a script. Each value is reported once, and the walk stops at `LISTED` corruptions."""

    def __init__(self, layout: TensorLayout, script: Script, arenas: Mapping[str, Arena]) -> None:
        self._layout, self._script = layout, script
        self._requests = list(layout.schedule.requests)
        self._pools = {arena: name for name, arena in arenas.items()}
        self._memories = {arena: arena.host.data for arena in arenas.values()}
        self._roots = {
            root: (arenas[pool.name], offset)
            for pool in layout.pools
            for root, offset in zip(pool.roots.tolist(), pool.offsets.tolist(), strict=True)
        }
        self._patterns = Patterns(len(layout.schedule.requests))
        self._regions: dict[int, Region | None] = {}
        self._history: list[tuple[Region, int, int, int]] = []
        """Every write: its bytes, tensor, step and iteration."""
        self._masks: dict[int, Array] = {}
        self._spoilt: set[int] = set()
        self.corruptions: list[Corruption] = []
        self.unplaced: dict[int, int] = {}
        """Tensors that are used but lie in no arena, with the step of that use."""
        self.checks = self.bytes_checked = self.bytes_written = self.iterations = 0

    @property
    def writes(self) -> int:
        return len(self._history)

    @property
    def stopped_early(self) -> bool:
        return len(self.corruptions) >= LISTED

    def run(self) -> None:
        script = self._script
        self.iterations = 1
        self._perform(script.opening + script.body)
        if script.opening and not self.stopped_early:
            self.iterations = 2
            self._perform(script.body + script.closing)

    def _perform(self, actions: Iterable[Action]) -> None:
        regions, links, piecemeal = (
            self._regions,
            self._layout.schedule.groups.links,
            self._script.piecemeal,
        )
        just_written = None
        for step, _, tensor, kind in actions:
            if kind not in (WRITE, CHECK):
                self._masks.pop(tensor, None)
                continue
            region = regions[tensor] if tensor in regions else self._place(tensor, step)
            if region is None or (kind == CHECK and just_written == (tensor, step)):
                continue
            value = links[tensor].value if tensor in links else tensor
            mask = self._mask(value) if value in piecemeal else None
            region.arena.map(region.start, region.stop)
            try:
                if kind == WRITE:
                    region.write()
                    if mask is not None:
                        region.within(mask)[...] = True
                    self.bytes_written += region.size
                    self._history.append((region, tensor, step, self.iterations))
                    just_written = tensor, step
                elif value not in self._spoilt and (damage := self._check(region, mask)):
                    self._spoilt.add(value)
                    self.corruptions.append(self._blame(region, damage, tensor, step))
                    if self.stopped_early:
                        return
            finally:
                region.arena.unmap()

    def _check(self, region: Region, mask: Array | None) -> Damage | None:
        intact = region.is_intact()
        if not intact and mask is not None and not region.within(mask).any():
            return None  # nothing of it has been written yet
        self.checks += 1
        self.bytes_checked += region.size
        return None if intact else region.damage(mask)

    def _mask(self, value: int) -> Array:
        if value not in self._masks:
            self._masks[value] = np.zeros(self._requests[value].nbytes, bool)
        return self._masks[value]

    def _place(self, tensor: int, step: int) -> Region | None:
        """The tensor's bytes, by its root's offset alone; None if it has none."""
        request, link = self._requests[tensor], self._layout.schedule.groups.links.get(tensor)
        root, value, delta, span = tensor, tensor, 0, request.nbytes
        if link:
            root, value, delta, span = link.root, link.value, link.delta, link.span
        arena, origin = self._roots.get(root, (None, 0))
        region = None
        if span and (arena is None or origin + delta + span > len(arena.host)):
            self.unplaced[tensor] = max(step, self._layout.window[0])
        elif span and arena:
            word = self._patterns.word(value, origin + delta)
            region = Region(arena, self._memories[arena], origin, origin + delta, span, word)
            if link and link.strides:
                itemsize = request.element.bits // 8
                region = StridedRegion(region, request.shape, link.strides, itemsize)
            elif span > SMALL:
                region = LargeRegion(region)
        self._regions[tensor] = region
        return region

    def _blame(self, victim: Region, damage: Damage, tensor: int, step: int) -> Corruption:
        requests, groups = self._requests, self._layout.schedule.groups
        writer: tuple[str | None, int | None, int | None] = None, None, None
        for region, other, when, iteration in reversed(self._history):
            if region.arena is victim.arena and region.covers(damage.first):
                if groups.value_of(other) == groups.value_of(tensor):
                    break
                inside = when >= self._layout.window[0]
                writer = requests[other].name, when if inside else None, iteration
        return Corruption(
            requests[tensor].name,
            step,
            self.iterations,
            *writer,
            self._pools[victim.arena],
            damage.first,
            damage.last,
            damage.wrong,
        )
