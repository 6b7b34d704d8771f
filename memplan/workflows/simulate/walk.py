"""Carrying out a script in real memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memplan.analysis.wording import LISTED
from memplan.memory.arena import Arena
from memplan.memory.elements import Array
from memplan.pool.boxes import Box, Run
from memplan.pool.layout import TensorLayout
from memplan.pool.transfers import bytes_of, root_of
from memplan.spec.tensors import Transfer, step_of
from memplan.workflows.simulate.kernel import distance_kept, turns
from memplan.workflows.simulate.offload import Offload
from memplan.workflows.simulate.patterns import (
    SMALL,
    Damage,
    LargeRegion,
    Patterns,
    Region,
    StridedRegion,
)
from memplan.workflows.simulate.script import (
    CHECK,
    FORGET,
    GIVE_UP,
    LAST_TURN,
    RESTORE,
    SAVE,
    TAKE_BACK,
    WRITE,
    Action,
    Script,
)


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


class _Listed(NamedTuple):
    """A transfer that the plan lists, with its bytes counted in the arena."""

    root: int
    run: Run
    out: int
    back: int


class Walk:
    """Runs a script. Each value is reported once, and the walk stops at `LISTED` corruptions."""

    def __init__(
        self,
        layout: TensorLayout,
        script: Script,
        arenas: Mapping[str, Arena],
        transfers: Sequence[Transfer] = (),
    ) -> None:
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
        self._history: list[tuple[Region, int, int, int, int]] = []
        """Every change to the memory: its bytes, tensor, step, iteration and kind."""
        self._masks: dict[int, Array] = {}
        self._corrupted: set[int] = set()
        self.corruptions: list[Corruption] = []
        self.unplaced: dict[int, int] = {}
        """Tensors that are used but lie in no arena, with the step of that use."""
        self.checks = self.bytes_checked = self.bytes_written = self.iterations = 0
        self.writes = self.overlapped_writes = self.bytes_restored = 0
        self._pieces = {root: own for pool in layout.pools for root, own in pool.pieces.items()}
        self._trailed_roots = {
            (step, layout.schedule.groups.root_of(i))
            for (step, _), inputs in script.trails.items()
            for i in inputs
        }
        self._listed = list(self._in_arena(transfers))
        runs: dict[int, list[Run]] = {root: [] for root in self._pieces}
        for each in self._listed:
            runs.setdefault(each.root, []).append(each.run)
        self._offloads = {root: self._offload(root, own) for root, own in runs.items()}

    def _in_arena(self, transfers: Sequence[Transfer]) -> Iterator[_Listed]:
        """What a wrong transfer names outside the arena is left out; the verifier reports it."""
        schedule = self._layout.schedule
        for each in transfers:
            if (root := root_of(schedule, each)) in self._roots:
                (arena, origin), (start, stop) = self._roots[root], bytes_of(schedule, each)
                run = origin + start, min(origin + stop, len(arena.host))
                if run[0] < run[1]:
                    yield _Listed(root, run, each.out, each.back)

    def _offload(self, root: int, listed: Sequence[Run]) -> Offload:
        layout, (arena, origin) = self._layout, self._roots[root]
        gaps, whole = [], (origin, origin + layout.table[root].extent)
        for i in layout.schedule.groups.group_of(root):
            link = layout.schedule.groups.links.get(i)
            span = (origin + link.delta, origin + link.delta + link.span) if link else whole
            for gap in self._requests[i].gaps:
                gaps.append(Box(*(step_of(step, layout.window) for step in gap[:2]), *span))  # type: ignore[call-arg]
        span = origin, max(stop for _, stop in (whole, *listed))
        pieces = self._pieces.get(root, [Box(*layout.window, *whole)])
        return Offload(arena, span, pieces, [] if listed else gaps)

    @property
    def stopped_early(self) -> bool:
        return len(self.corruptions) >= LISTED

    def run(self) -> None:
        script, start = self._script, self._layout.window[0]
        settling = [(start, 0, root, TAKE_BACK) for root in self._offloads]
        body = sorted([*script.body, *self._moves()]) if self._offloads else script.body
        # What is restored at the very first step needs its initial value in the saved copy.
        early = [
            (start - 1, 0, i, SAVE)
            for i, each in enumerate(self._listed)
            if each.back == start <= each.out
        ]
        self.iterations = 1
        self._perform(settling + script.opening + early + body)
        if script.opening and not self.stopped_early:
            self.iterations = 2
            if self._layout.spec.trim:
                self._keep_only_what_lasts()
            self._perform(body + script.closing)

    def _keep_only_what_lasts(self) -> None:
        """Of a trimmed value, only the long-lived members' bytes reach the next iteration."""
        groups = self._layout.schedule.groups
        self._masks.clear()
        for _, _, tensor, _ in self._script.opening:
            region, value = self._regions.get(tensor), groups.value_of(tensor)
            if region and value in self._script.piecemeal:
                region.within(self._mask(value))[...] = True

    def _moves(self) -> Iterator[Action]:
        """What is given up goes first. For the first step, that is before anything is filled."""
        start, end = self._layout.window
        for i, each in enumerate(self._listed):
            yield each.out, LAST_TURN + 2, i, SAVE
            yield each.back - (each.back == start), -1, i, RESTORE
        for root, pieces in self._pieces.items():
            for step in {start, *(s for box in pieces for s in (box.first, box.last + 1))} - {
                end + 1
            }:
                when = step - (step == start)
                yield when, -2, root, GIVE_UP
                # A trace does not say which bytes are new, so they come once the inputs are read.
                request = self._requests[root]
                is_late = request.continuous and (step, root) in self._script.trails
                is_late = is_late and step not in (request.orders or ())[:1]
                yield (
                    (step, LAST_TURN + 1, root, TAKE_BACK)
                    if is_late
                    else (when, -1, root, TAKE_BACK)
                )
            if not self._layout.table[root].lifespan.is_long:
                yield end + 1, -2, root, GIVE_UP

    def _perform(self, actions: Iterable[Action]) -> None:
        regions, groups, trails = self._regions, self._layout.schedule.groups, self._script.trails
        done = set[tuple[int, int]]()  # checks that a write or a kernel has made needless
        just_written, start = None, self._layout.window[0]
        for step, _, tensor, kind in actions:
            if kind == FORGET:
                self._masks.pop(tensor, None)
                continue
            if kind in (GIVE_UP, TAKE_BACK):
                self._move(tensor, step, kind)
                continue
            if kind in (SAVE, RESTORE):
                self._transfer(self._listed[tensor], kind)
                continue
            region = regions[tensor] if tensor in regions else self._place(tensor, step)
            if region is None or (kind == CHECK and just_written == (tensor, step)):
                continue
            if trails and kind == CHECK and (tensor, step) in done:
                continue
            if trails and kind == WRITE and (inputs := self._trailed(tensor, region, step)):
                self._run_kernel(tensor, region, inputs, step)
                done.update((i, step) for i in inputs)
            elif (offload := self._offloads.get(groups.root_of(tensor))) and (
                self._may_be_away(tensor, step)
            ):
                with offload.wherever_it_is(
                    (region.start, region.stop), max(step, start), kind == WRITE
                ):
                    self._touch(tensor, region, step, kind)
            else:
                self._touch(tensor, region, step, kind)
            if kind == WRITE:
                just_written = tensor, step
            if self.stopped_early:
                return

    def _touch(self, tensor: int, region: Region, step: int, kind: int) -> None:
        value = self._layout.schedule.groups.value_of(tensor)
        mask = self._mask(value) if value in self._script.piecemeal else None
        region.arena.map(region.start, region.stop)
        try:
            if kind == WRITE:
                region.write()
                if mask is not None:
                    region.within(mask)[...] = True
                self.writes += 1
                self.bytes_written += region.size
                self._history.append((region, tensor, step, self.iterations, WRITE))
            elif value not in self._corrupted and (damage := self._check(region, mask)):
                self._corrupted.add(value)
                self.corruptions.append(self._blame(region, damage, tensor, step))
        finally:
            region.arena.unmap()

    def _may_be_away(self, tensor: int, step: int) -> bool:
        """Filling it before the run and checking it afterwards are no uses. A trace names none."""
        request = self._requests[tensor]
        if request.continuous or step < self._layout.window[0]:
            return True
        return step not in self._script.steps(request)

    def _move(self, root: int, step: int, kind: int) -> None:
        offload, step = self._offloads[root], max(step, self._layout.window[0])
        if kind == GIVE_UP:
            changed = offload.give_up(step, (step - 1, root) in self._trailed_roots)
        else:
            changed = offload.take_back(step)
        self._record(root, changed, step, kind)

    def _transfer(self, listed: _Listed, kind: int) -> None:
        if kind == SAVE:
            self._offloads[listed.root].save(listed.run)
        else:
            self._offloads[listed.root].restore(listed.run)
            self._record(listed.root, [listed.run], listed.back, TAKE_BACK)

    def _record(self, root: int, changed: Sequence[Run], step: int, kind: int) -> None:
        arena, origin = self._roots[root]
        for start, stop in changed:
            region = Region(arena, self._memories[arena], origin, start, stop - start, b"")
            self._history.append((region, root, step, self.iterations, kind))
            if kind == TAKE_BACK:
                self.bytes_restored += region.size

    def _trailed(self, output: int, written: Region, step: int) -> dict[int, tuple[Region, int]]:
        """The inputs that this write overlaps and trails, each with its kernel's distance."""
        found = {}
        for i, trails in self._script.trails.get((step, output), {}).items():
            read = self._regions[i] if i in self._regions else self._place(i, step)
            if read and read.arena is written.arena:
                distance = distance_kept(trails, read.start - written.start)
                if distance is not None and read.start < written.stop and written.start < read.stop:
                    found[i] = read, distance
        return found

    def _run_kernel(
        self, output: int, written: Region, inputs: Mapping[int, tuple[Region, int]], step: int
    ) -> None:
        """However many parts it takes, it counts as one write, and one check of each input."""
        writes, checks, groups = self.writes, self.checks, self._layout.schedule.groups
        for input, part in turns(written, inputs):
            tensor, kind = (output, WRITE) if input is None else (input, CHECK)
            offload = self._offloads.get(groups.root_of(tensor))
            if offload and self._requests[tensor].continuous:
                with offload.wherever_it_is((part.start, part.stop), step, kind == WRITE):
                    self._touch(tensor, part, step, kind)
            else:
                self._touch(tensor, part, step, kind)
        self.writes, self.checks = writes + 1, checks + len(inputs)
        self.overlapped_writes += 1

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
                region = StridedRegion(region, request.block_shape, link.strides, itemsize)
            elif span > SMALL:
                region = LargeRegion(region)
        self._regions[tensor] = region
        return region

    def _blame(self, victim: Region, damage: Damage, tensor: int, step: int) -> Corruption:
        requests, groups = self._requests, self._layout.schedule.groups
        writer: tuple[str | None, int | None, int | None] = None, None, None
        is_away = False  # what happens to the bytes between saving and restoring does no harm
        for region, other, when, iteration, kind in reversed(self._history):
            if region.arena is victim.arena and region.covers(damage.first):
                if kind != WRITE and other == groups.root_of(tensor):
                    is_away = kind == TAKE_BACK
                    continue
                if is_away:
                    continue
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
