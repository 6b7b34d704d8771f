"""The one budget rule: a `Usage` gives the bytes of each part, and `Limits.judge` compares them.

A *part* is anything that a limit can be set on: a pool, a runtime's arena, the head or the tail of
that arena, the flash that the model files take, or the unmanaged tensors.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.pool import arguments

ARENA, HEAD, TAIL, FLASH = "arena", "head", "tail", "flash"
UNMANAGED = "unmanaged"
"""The tensors that are in no pool, such as weights. No plan changes their size."""

Budget = int | str | Mapping[str, int | str]
"""A size, or a size for each of some pools and parts, by name."""
UNNAMED = ""
"""The key of a size that names no pool, where it stands beside one for `UNMANAGED`."""

_NONE: Mapping[str, int] = {}


def pool_part(pool: str) -> str:
    """The part that is this pool alone."""
    return f"pool {quoted(pool, len(pool))}"


def part_holding(pool: str, parts: Collection[str]) -> str:
    """The part that a limit on this pool is for: its own, or else the arena that holds it."""
    return pool_part(pool) if pool_part(pool) in parts else ARENA


def is_for_plan(budget: Budget | None, pools: Collection[str]) -> bool:
    """Whether the budget limits something that a plan can change."""
    if isinstance(budget, Mapping) and UNMANAGED not in pools:
        return budget.keys() != {UNMANAGED}
    return budget is not None


def merged_budgets(earlier: Budget, later: Budget) -> Budget:
    """The later budget wins. A size for the plan and one for `UNMANAGED` leave each other alone."""
    old, new = (dict(b) if isinstance(b, Mapping) else {UNNAMED: b} for b in (earlier, later))
    if UNNAMED in new:
        old = {name: size for name, size in old.items() if name == UNMANAGED}
    elif new.keys() != {UNMANAGED}:
        old.pop(UNNAMED, None)
    sizes = old | new
    return sizes[UNNAMED] if sizes.keys() == {UNNAMED} else sizes


class Breakdown(NamedTuple):
    """An arena that was measured on this host, or computed for a device."""

    head_bytes: int
    """The planned tensors and the kernels' scratch buffers."""
    tail_bytes: int
    """What persists: variables, kernel state and the interpreter's own structures."""
    total_bytes: int
    needed_bytes: int
    """The smallest arena that works. It is above the total if loading takes more than running."""
    uses: Mapping[str, int] = _NONE
    """On a device, what the bytes of `needed_bytes` are for."""


class Usage(NamedTuple):
    """The memory that one layout needs."""

    parts: Mapping[str, int]
    """The bytes of each part, with the reserve."""
    total_bytes: int
    """All the RAM, counted once. This is the figure that `shrink` lowers."""
    peak_bytes: int
    """What is planned in the arena, or in all the pools where there is no arena."""
    not_counted: Sequence[str] = ()
    """In words, the memory that is needed too, and whose size is not known."""
    is_arena_known: bool = True
    """False if some of that memory is in the arena itself, and no reserve allows for it."""
    reserve: int | None = None
    breakdown: Breakdown | None = None
    header: str = ""
    """A file that the firmware must include for these figures to hold."""
    is_recorded: bool = False
    """Whether the parts are what an allocator took in a recorded run, whatever the layout."""

    @classmethod
    def of_pools(cls, peaks: Mapping[str, int], unmanaged_bytes: int) -> "Usage":
        """For tensors that need no memory but their pools'."""
        total = sum(peaks.values())
        parts = {pool_part(name): peak for name, peak in peaks.items()}
        return cls(parts | {UNMANAGED: unmanaged_bytes}, total, total)

    @property
    def arena_bytes(self) -> int | None:
        """None if there is no arena, or if its size is not known."""
        return self.parts.get(ARENA) if self.is_arena_known else None

    @property
    def assumption(self) -> str:
        """A sentence on `header`, or nothing."""
        return self.header and f"The arena's figure assumes that the firmware uses {self.header}."

    @property
    def is_partial(self) -> bool:
        """Whether some memory is neither counted nor allowed for."""
        return bool(self.not_counted) and self.reserve is None

    @property
    def rests_on_reserve(self) -> bool:
        """Whether the figures are enough only if the reserve covers what is not counted."""
        return bool(self.not_counted) and self.reserve is not None


class Judgement(NamedTuple):
    """How a usage stands to the limits."""

    rooms: Mapping[str, int]
    """What is left of each limit. It is negative where the limit is exceeded."""

    @property
    def exceeded(self) -> list[str]:
        return [part for part, room in self.rooms.items() if room < 0]

    @property
    def excess_bytes(self) -> int:
        """The pools' excesses added up, or another part's if it is larger; plus `UNMANAGED`'s."""
        over = {part: -room for part, room in self.rooms.items() if room < 0}
        others = [over.pop(part) for part in (ARENA, HEAD, TAIL, FLASH) if part in over]
        return over.pop(UNMANAGED, 0) + max([sum(over.values()), *others])

    def room_for(self, pool: str, is_first: bool) -> int | None:
        """The least room in the parts that hold this pool. An arena holds the first pool."""
        parts = (pool_part(pool), ARENA, HEAD, TAIL) if is_first else (pool_part(pool),)
        return min((self.rooms[part] for part in parts if part in self.rooms), default=None)


class Limits(NamedTuple):
    """The most bytes that each part may take."""

    asked: Mapping[str, int] = _NONE
    """The user's budgets, and the capacities that the input declares."""
    physical: Mapping[str, int] = _NONE
    """A chip's memories. They limit whatever is asked."""
    external_ram_bytes: int | None = None
    """A board's PSRAM or SDRAM. It holds the arena if more is asked than the chip's RAM has."""

    @property
    def by_part(self) -> dict[str, int]:
        limits, physical = dict(self.asked), dict(self.physical)
        asked_ram = limits.get(ARENA, limits.get(HEAD, 0) + limits.get(TAIL, 0))
        if self.external_ram_bytes and asked_ram > physical[ARENA]:
            physical[ARENA] = self.external_ram_bytes
        for part, size in physical.items():
            limits[part] = min(size, limits.get(part, size))
        return limits

    @property
    def has_limit_on_plan(self) -> bool:
        return bool(self.by_part.keys() - {UNMANAGED})

    def judge(self, usage: Usage) -> Judgement:
        """Every comparison of memory with a budget is made here."""
        return Judgement({part: limit - usage.parts[part] for part, limit in self.by_part.items()})

    def with_budget(
        self, budget: Budget | None, name: str, pools: Sequence[str], parts: Collection[str]
    ) -> "Limits":
        """With the budget in place of the limits that it names, for the input called `name`."""
        if budget is not None and not isinstance(budget, Mapping):
            budget = {UNNAMED: budget}
        sizes = arguments.by_name("the budget", budget)
        if UNNAMED in sizes and ARENA not in parts and len(pools) > 1:
            raise InputError(
                f"{quoted(name)} has {len(pools)} pools, so a budget must name its pool",
                f"Write, for example, --budget {pools[0]}={sizes[UNNAMED]}.",
            )
        asked = {_part_named(key, pools, parts): parse_bytes(size) for key, size in sizes.items()}
        return self._replace(asked={**self.asked, **asked})


def _part_named(name: str, pools: Sequence[str], parts: Collection[str]) -> str:
    if name in pools:
        return part_holding(name, parts)
    if name == UNNAMED:
        return ARENA if ARENA in parts else pool_part(pools[0])
    if name == UNMANAGED:
        return UNMANAGED
    if name not in (HEAD, TAIL) or ARENA not in parts:
        remedy = suggest(name, [*pools, UNMANAGED])
        raise InputError(f"the budget names an unknown pool, {quoted(name)}", remedy)
    if name not in parts:
        cause = "a budget for the head or the tail is for a model's two arenas on a device"
        raise InputError(cause, "Add --device NAME, or give one budget.")
    return name
