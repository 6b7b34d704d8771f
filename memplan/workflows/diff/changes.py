"""What changed between two snapshots, with figures that add up to the change in the peak.

The bytes *in use* at a step are the live bytes, less those that outputs share with the inputs that
they trail. Each pool is compared at one step: the tightest of the side that has more bytes in use,
against the same step of the other side. The change in the peak is then the sum of three things:

    the tensors' effects   what each adds to or takes from the bytes in use at that step
    the shift              how far that step is below the tightest on the other side
    the holes              the change in what the peak has beyond the most bytes in use
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from memplan.analysis.overlaps import Overlap, overlaps_in
from memplan.analysis.result import Analysis
from memplan.core.errors import InputError
from memplan.pool.boxes import Box
from memplan.pool.layout import PlacedTensor
from memplan.workflows.diff.snapshot import Snapshot
from memplan.workflows.diff.steps import StepMap

Kind = Literal[
    "added",
    "removed",
    "renamed",
    "resized",
    "longer",
    "shorter",
    "moved",
    "repooled",
    "regrouped",
    "pieces",
    "trails",
    "joined",
    "left",
]
"""`moved` is in time, and `regrouped` is a change of `shares`. `pieces` is a change of
that field, and `trails` a change in the bytes that it shares with its inputs. `joined` and `left`
are for a tensor that is itself the same, but is live at the compared step on one side only."""

_Pair = tuple[PlacedTensor | None, PlacedTensor | None]


class Change(NamedTuple):
    name: str
    """The new name, unless it was removed."""
    kinds: tuple[Kind, ...]
    effect_bytes: int
    old: PlacedTensor | None
    new: PlacedTensor | None
    old_overlap_bytes: int | None = 0
    new_overlap_bytes: int | None = 0
    """What it shares with the inputs that it trails; None if a baseline does not say."""


class PoolChange(NamedTuple):
    name: str
    old_peak_bytes: int
    new_peak_bytes: int
    old_step: int
    new_step: int
    """The step at which effects are counted, as each side numbers it."""
    shift_bytes: int
    holes_bytes: int


class ModuleChange(NamedTuple):
    """The bytes that one part of the user's program has live, on each side at its own peak."""

    module: str
    old_bytes: int
    new_bytes: int


class Diff(NamedTuple):
    """`change_bytes` is the sum of `tensors_bytes`, `shift_bytes` and `holes_bytes`."""

    old: Snapshot
    new: Snapshot
    changes: Sequence[Change]
    """The largest effect first."""
    pools: Sequence[PoolChange]
    overlap_bytes: int | None = 0
    """The part of `planner_bytes` that comes from outputs lying over their inputs. It is None if
    a side has trails but no offsets. `holes_bytes` then includes what the overlaps save."""
    modules: Sequence[ModuleChange] = ()
    """Those that differ, the largest change first; empty unless both sides name modules."""

    @property
    def change_bytes(self) -> int:
        return self.new.peak_bytes - self.old.peak_bytes

    @property
    def model_bytes(self) -> int:
        """The part of the change that no planner has a say in: that of `live_bytes`."""
        return self.new.live_bytes - self.old.live_bytes

    @property
    def planner_bytes(self) -> int:
        return self.change_bytes - self.model_bytes

    @property
    def tensors_bytes(self) -> int:
        return sum(change.effect_bytes for change in self.changes)

    @property
    def shift_bytes(self) -> int:
        return sum(pool.shift_bytes for pool in self.pools)

    @property
    def holes_bytes(self) -> int:
        return sum(pool.holes_bytes for pool in self.pools)

    def shortened(self) -> list[Change]:
        return [change for change in self.changes if "shorter" in change.kinds]


class _Side:
    """A snapshot, with the overlaps that are taken off its live bytes."""

    def __init__(self, snapshot: Snapshot, overlaps: Sequence[Overlap]) -> None:
        self.snapshot = snapshot
        self._overlaps = defaultdict[str, list[Overlap]](list)
        for overlap in overlaps:
            self._overlaps[overlap.output.name].append(overlap)

    def spells(self, row: PlacedTensor) -> list[tuple[int, int, int]]:
        """What a tensor adds to the bytes in use, as (first step, last step, bytes).

        A group counts on its root, and shared bytes are taken off the output.
        """
        held = [(a, b, stop - start) for a, b, start, stop in (() if row.shares else row.boxes())]
        return held + [(o.step, o.step, -o.shared_bytes) for o in self._overlaps.get(row.name, ())]

    def bytes_at(self, row: PlacedTensor | None, pool: str, step: int) -> int:
        if row is None or row.pool != pool:
            return 0
        return sum(count for first, last, count in self.spells(row) if first <= step <= last)

    def total_at(self, pool: str, step: int) -> int:
        return sum(self.bytes_at(row, pool, step) for row in self.snapshot.tensors)

    def tightest(self, pool: str) -> tuple[int, int]:
        """The most bytes in use in the pool at one step, and the first such step."""
        rises: Counter[int] = Counter()
        for row in self.snapshot.tensors:
            for first, last, count in self.spells(row) if row.pool == pool else ():
                rises[first] += count
                rises[last + 1] -= count
        used, most, when = 0, 0, self.snapshot.window[0]
        for step in sorted(rises):
            used += rises[step]
            if used > most:
                most, when = used, step
        return most, when

    def by_module(self) -> Counter[str]:
        """The bytes in use at each pool's tightest step, by where the tensors come from."""
        found = Counter[str]()
        for pool, _ in self.snapshot.pools:
            _, step = self.tightest(pool)
            for row in self.snapshot.tensors:
                found[row.module] += self.bytes_at(row, pool, step)
        return found

    def saving(self) -> int:
        """How far the overlaps lower the tightest steps."""
        pools = self.snapshot.pools if self._overlaps else ()
        apart = _Side(self.snapshot, ())
        return sum(apart.tightest(name)[0] - self.tightest(name)[0] for name, _ in pools)

    def within(self, step: int) -> int:
        start, end = self.snapshot.window
        return min(max(step, start), end)


def diff_snapshots(old: Snapshot, new: Snapshot) -> Diff:
    before = {row.name: row for row in old.tensors}
    after = {row.name: row for row in new.tensors}
    kept = [(before[name], row) for name, row in after.items() if name in before]
    gone = [row for name, row in before.items() if name not in after]
    fresh = [row for name, row in after.items() if name not in before]
    steps = StepMap.between(kept) if gone or fresh else StepMap()
    pairs = [*kept, *_pair_renamed(gone, fresh, steps)]
    new_names = {was.name: now.name for was, now in pairs if was and now}
    pool_names = dict.fromkeys(pool.name for pool in (*new.pools, *old.pools))
    overlaps = [overlaps_in(side.tensors) for side in (old, new)]
    are_known = None not in overlaps
    old_side, new_side = (
        _Side(side, found if found and are_known else ())
        for side, found in zip((old, new), overlaps, strict=True)
    )
    old_shared, new_shared = map(_shared_bytes, (old, new), overlaps)
    pools = [_compare_pool(name, old_side, new_side, steps) for name in pool_names]
    changes = []
    for was, now in pairs:
        effect = sum(
            new_side.bytes_at(now, pool.name, pool.new_step)
            - old_side.bytes_at(was, pool.name, pool.old_step)
            for pool in pools
        )
        shared = (
            old_shared.get(was.name, 0) if was else 0,
            new_shared.get(now.name, 0) if now else 0,
        )
        kinds = tuple(_kinds(was, now, steps, new_names))
        if was and now and _overlap_changed(was, now, *shared, effect):
            kinds += ("trails",)
        if effect and not kinds:
            kinds = ("joined",) if effect > 0 else ("left",)
        if kinds and (row := now or was):
            changes.append(Change(row.name, kinds, effect, was, now, *shared))
    sign = -1 if new.peak_bytes < old.peak_bytes else 1
    changes.sort(key=lambda change: _rank(change, sign))
    overlap_bytes = old_side.saving() - new_side.saving() if are_known else None
    return Diff(old, new, changes, pools, overlap_bytes, _module_changes(old_side, new_side))


def _module_changes(old: _Side, new: _Side) -> list[ModuleChange]:
    if not all(any(row.module for row in side.snapshot.tensors) for side in (old, new)):
        return []
    was, now = old.by_module(), new.by_module()
    found = [ModuleChange(name, was[name], now[name]) for name in {*was, *now}]
    found.sort(key=lambda change: (-abs(change.new_bytes - change.old_bytes), change.module))
    return [change for change in found if change.old_bytes != change.new_bytes]


def _shared_bytes(side: Snapshot, overlaps: Sequence[Overlap] | None) -> Mapping[str, int | None]:
    """By output, the bytes that it shares with its inputs, or None if that is unknown."""
    if overlaps is None:
        return {row.name: None for row in side.tensors if row.trails}
    shared = Counter[str]()
    for overlap in overlaps:
        shared[overlap.output.name] += overlap.shared_bytes
    return shared


def _overlap_changed(
    old: PlacedTensor, new: PlacedTensor, old_bytes: int | None, new_bytes: int | None, effect: int
) -> bool:
    """Other offsets alone are no change, unless they have an effect on the peak.

    Where the bytes are unknown, only a trail that came or went is sure to be a change.
    """
    if old_bytes is None or new_bytes is None:
        return bool(old.trails) != bool(new.trails)
    return old_bytes != new_bytes and (effect != 0 or old.trails != new.trails)


def _rank(change: Change, sign: int) -> tuple[object, ...]:
    """Among equal effects, those in the direction of the whole change come first."""
    old, new = (row.size if row else 0 for row in (change.old, change.new))
    own = (new - (change.new_overlap_bytes or 0)) - (old - (change.old_overlap_bytes or 0))
    effect = change.effect_bytes
    return -abs(effect), -sign * effect, -abs(own), -max(old, new), change.name


def _pair_renamed(
    gone: list[PlacedTensor], fresh: list[PlacedTensor], steps: StepMap
) -> Iterator[_Pair]:
    """A tensor that went and one that came are one, renamed, if all else about them agrees."""
    waiting: defaultdict[tuple[object, ...], list[PlacedTensor]] = defaultdict(list)
    for row in sorted(gone, key=lambda row: row.name, reverse=True):
        waiting[row.pool, row.size, row.shares is None, *_life(row, steps)].append(row)
    for row in sorted(fresh, key=lambda row: row.name):
        twins = waiting.get((row.pool, row.size, row.shares is None, row.first, row.last))
        yield twins.pop() if twins else None, row
    yield from ((row, None) for rows in waiting.values() for row in rows)


def _life(row: PlacedTensor, steps: StepMap) -> tuple[int | None, int | None]:
    if row.first is None or row.last is None:
        return None, None
    return steps(row.first), steps(row.last)


def _kinds(
    old: PlacedTensor | None, new: PlacedTensor | None, steps: StepMap, new_names: dict[str, str]
) -> Iterator[Kind]:
    if old is None or new is None:
        yield "added" if old is None else "removed"
        return
    if old.name != new.name:
        yield "renamed"
    both_live = old.first is not None and new.first is not None
    if old.size != new.size or (both_live and old.extent != new.extent):
        yield "resized"
    if (old.first, old.last) != (new.first, new.last):
        first, last = _life(old, steps)
        if (first, last) != (new.first, new.last) and _length(old) != _length(new):
            yield "longer" if _length(new) > _length(old) else "shorter"
        elif first != new.first and last != new.last:
            yield "moved"
    if both_live and old.pool != new.pool:
        yield "repooled"
    if (old.shares and new_names.get(old.shares, old.shares)) != new.shares:
        yield "regrouped"
    if both_live and _shape(old, steps) != _shape(new, StepMap()):
        yield "pieces"


def _shape(row: PlacedTensor, steps: StepMap) -> list[Box] | None:
    """Its pieces, wherever the tensor lies."""
    at = row.offset or 0
    if row.pieces is None:
        return None
    return [Box(steps(a), steps(b), start - at, stop - at) for a, b, start, stop in row.pieces]


def _length(row: PlacedTensor) -> int:
    return 0 if row.first is None or row.last is None else row.last - row.first + 1


def _compare_pool(name: str, old: _Side, new: _Side, steps: StepMap) -> PoolChange:
    (old_most, old_step), (new_most, new_step) = old.tightest(name), new.tightest(name)
    if new_most >= old_most:
        old_step = old.within(steps.inverse(new_step))
        shift = old.total_at(name, old_step) - old_most
    else:
        new_step = new.within(steps(old_step))
        shift = new_most - new.total_at(name, new_step)
    old_peak, new_peak = (dict(side.snapshot.pools).get(name, 0) for side in (old, new))
    holes = (new_peak - new_most) - (old_peak - old_most)
    return PoolChange(name, old_peak, new_peak, old_step, new_step, shift, holes)


def diff(old: Analysis, new: Analysis) -> Diff:
    """The tensors that differ between two analyses, ranked by their effect on the peak."""
    for side in (old, new):
        if not isinstance(side, Analysis):
            raise InputError(f"{side!r} is not an Analysis", "Pass what memplan.analyze() returns.")
    return diff_snapshots(Snapshot.of(old), Snapshot.of(new))
