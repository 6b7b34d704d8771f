"""What changed between two snapshots, with figures that add up to the change in the peak.

Each pool is compared at one step: the tightest of the side that has more bytes live, against the
same step of the other side. The change in the peak is then the sum of three things:

    the tensors' effects   what each adds to or takes from the bytes live at that step
    the shift              how far that step is below the tightest on the other side
    the holes              the change in what the peak has beyond its live bytes
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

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
"""`moved` is in time, and `regrouped` is a change of `shares`. `pieces` and `trails` are
changes of those fields. `joined` and `left` are for a tensor that is itself the same, but is live
at the compared step on one side only."""

_Pair = tuple[PlacedTensor | None, PlacedTensor | None]


class Change(NamedTuple):
    name: str
    """The new name, unless it was removed."""
    kinds: tuple[Kind, ...]
    effect_bytes: int
    old: PlacedTensor | None
    new: PlacedTensor | None


class PoolChange(NamedTuple):
    name: str
    old_peak_bytes: int
    new_peak_bytes: int
    old_step: int
    new_step: int
    """The step at which effects are counted, as each side numbers it."""
    shift_bytes: int
    holes_bytes: int


class Diff(NamedTuple):
    """`change_bytes` is the sum of `tensors_bytes`, `shift_bytes` and `holes_bytes`."""

    old: Snapshot
    new: Snapshot
    changes: Sequence[Change]
    """The largest effect first."""
    pools: Sequence[PoolChange]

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

    @property
    def has_trails(self) -> bool:
        """Then the peak can lie below the live bytes, and `holes_bytes` counts that too."""
        return any(row.trails for side in (self.old, self.new) for row in side.tensors)

    def shortened(self) -> list[Change]:
        return [change for change in self.changes if "shorter" in change.kinds]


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
    pools = [_compare_pool(name, old, new, steps) for name in pool_names]
    changes = []
    for was, now in pairs:
        effect = 0
        for pool in pools:
            effect += _bytes_at(now, pool.name, pool.new_step) if now else 0
            effect -= _bytes_at(was, pool.name, pool.old_step) if was else 0
        kinds = tuple(_kinds(was, now, steps, new_names))
        if effect and not kinds:
            kinds = ("joined",) if effect > 0 else ("left",)
        if kinds and (row := now or was):
            changes.append(Change(row.name, kinds, effect, was, now))
    sign = -1 if new.peak_bytes < old.peak_bytes else 1
    changes.sort(key=lambda change: _rank(change, sign))
    return Diff(old, new, changes, pools)


def _rank(change: Change, sign: int) -> tuple[object, ...]:
    """Among equal effects, those in the direction of the whole change come first."""
    sizes = [row.size if row else 0 for row in (change.old, change.new)]
    effect = change.effect_bytes
    return -abs(effect), -sign * effect, -abs(sizes[0] - sizes[1]), -max(sizes), change.name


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
    if {t._replace(input=new_names.get(t.input, t.input)) for t in old.trails} != set(new.trails):
        yield "trails"


def _shape(row: PlacedTensor, steps: StepMap) -> list[Box] | None:
    """Its pieces, wherever the tensor lies."""
    at = row.offset or 0
    if row.pieces is None:
        return None
    return [Box(steps(a), steps(b), start - at, stop - at) for a, b, start, stop in row.pieces]


def _length(row: PlacedTensor) -> int:
    return 0 if row.first is None or row.last is None else row.last - row.first + 1


def _compare_pool(name: str, old: Snapshot, new: Snapshot, steps: StepMap) -> PoolChange:
    (old_most, old_step), (new_most, new_step) = _tightest(old, name), _tightest(new, name)
    if new_most >= old_most:
        old_step = _within(steps.inverse(new_step), old)
        shift = sum(_bytes_at(row, name, old_step) for row in old.tensors) - old_most
    else:
        new_step = _within(steps(old_step), new)
        shift = new_most - sum(_bytes_at(row, name, new_step) for row in new.tensors)
    old_peak, new_peak = (dict(side.pools).get(name, 0) for side in (old, new))
    holes = (new_peak - new_most) - (old_peak - old_most)
    return PoolChange(name, old_peak, new_peak, old_step, new_step, shift, holes)


def _bytes_at(row: PlacedTensor, pool: str, step: int) -> int:
    """What it adds to the bytes live in a pool at a step; a group counts on its root."""
    if row.first is None or row.last is None or row.shares is not None:
        return 0
    if row.pool == pool and row.pieces is not None:
        return sum(stop - start for first, last, start, stop in row.pieces if first <= step <= last)
    return row.extent if row.pool == pool and row.first <= step <= row.last else 0


def _within(step: int, side: Snapshot) -> int:
    return min(max(step, side.window[0]), side.window[1])


def _tightest(side: Snapshot, pool: str) -> tuple[int, int]:
    """The most bytes that the side's rows hold in the pool at one step, and the first such step."""
    rises: Counter[int] = Counter()
    for row in side.tensors:
        for first, last, start, stop in row.boxes() if row.pool == pool and not row.shares else ():
            rises[first] += stop - start
            rises[last + 1] -= stop - start
    live, most, when = 0, 0, side.window[0]
    for step in sorted(rises):
        live += rises[step]
        if live > most:
            most, when = live, step
    return most, when


def diff(old: Analysis, new: Analysis) -> Diff:
    """The tensors that differ between two analyses, ranked by their effect on the peak."""
    for side in (old, new):
        if not isinstance(side, Analysis):
            raise InputError(f"{side!r} is not an Analysis", "Pass what memplan.analyze() returns.")
    return diff_snapshots(Snapshot.of(old), Snapshot.of(new))
