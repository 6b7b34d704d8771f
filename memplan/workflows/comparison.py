"""What a comparison found, and how its results are ranked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import fsum
from typing import Literal, NamedTuple

from memplan.core.errors import Fault, Place
from memplan.core.text import listed
from memplan.planning.planner import SearchOptions
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec
from memplan.targets.base import Target
from memplan.targets.usage import Limits

Status = Literal["optimal", "valid", "over-budget", "unsafe", "refused", "failed"]

_STANDING = {"optimal": 0, "valid": 0, "over-budget": 1, "unsafe": 2, "refused": 3, "failed": 4}


@dataclass(frozen=True, eq=False)
class PlannerResult:
    """What one planner made of one input."""

    planner: str
    layout: TensorLayout | None
    """None if the planner refused or failed. The workers of `--jobs` send back no layouts."""
    status: Status
    seconds: float
    """The planner's own time, without reading the input or verifying the layout."""
    reason: str = ""
    """Why it is unsafe, refused or failed."""
    optimal: bool = False
    """Whether one of the planners proved that no layout is better than this one."""
    gap_bytes: int | None = None
    """The peak minus the lower bound, if the layout is safe."""
    saving_bytes: int | None = None
    """The peak of the planner `against` minus this one's, if both layouts are safe."""
    arena_bytes: int | None = None
    """The whole arena with this layout in the model, if that was measured or is for a device."""
    pool_peaks: Mapping[str, int] = field(default_factory=dict)
    """The peak of each pool in bytes, by name. It is empty if there is no layout."""
    whole_buffers: bool = False
    """Whether the planner left the input's gaps, trimmed groups or trails unused."""

    @property
    def peak_bytes(self) -> int | None:
        return None if self.status in ("refused", "failed") else sum(self.pool_peaks.values())

    @property
    def valid(self) -> bool:
        """Whether the verifier found the layout safe."""
        return self.usable or self.status == "over-budget"

    @property
    def usable(self) -> bool:
        """Whether the layout is safe and within every capacity."""
        return self.status in ("optimal", "valid")


@dataclass(frozen=True, eq=False)
class InputComparison:
    """Every planner's result for one input."""

    name: str
    spec: Spec
    lower_bound_bytes: int
    """The best bound that any of the planners proved."""
    results: Sequence[PlannerResult]
    """The best first: usable layouts by peak, then over budget, unsafe, refused and failed."""
    has_choice: bool
    """Whether some tensor may go to several pools. Using the later pools less then ranks first."""
    target: Target
    limits: Limits
    runs: bool
    """False if the input has an error that no planner can fix, such as an unsupported operator."""

    @property
    def winner(self) -> PlannerResult | None:
        """The best usable result. In a tie, it is that of the planner that was named first."""
        return self.results[0] if self.results[0].usable else None

    @property
    def has_arenas(self) -> bool:
        return any(result.arena_bytes is not None for result in self.results)

    @property
    def caveats(self) -> list[str]:
        """What every planner's figure leaves out or assumes."""
        words = [note.message for note in self.spec.notes if note.severity != "info"]
        if self.has_arenas:
            header = self.target.header()
            assumption = f", if the firmware uses {header.name}" if header else ""
            words.insert(0, f"Each arena is the whole arena {self.target.scope}{assumption}.")
        elif self.target.states_arena:
            words.insert(0, f"Peaks do not count {listed(self.target.not_in_peak)}.")
        elif self.target.not_in_peak:
            rest = listed(self.target.not_in_peak)
            words.insert(
                0, f"Peaks are for tensors alone, without {rest}. --device NAME counts them."
            )
        return words

    def result(self, planner: str) -> PlannerResult:
        return {result.planner: result for result in self.results}[planner]

    def relative_gap(self, result: PlannerResult) -> float | None:
        """The result's gap as a fraction of the lower bound."""
        gap = result.gap_bytes
        return None if gap is None else gap / max(self.lower_bound_bytes, 1)

    def is_smallest(self, result: PlannerResult) -> bool:
        first = self.results[0]
        return result.usable and rank(result, self.has_choice) == rank(first, self.has_choice)


def rank(result: PlannerResult, has_choice: bool) -> tuple[int, ...]:
    """A sort key: the better result has the smaller."""
    later_first = reversed([*result.pool_peaks.values()]) if has_choice else ()
    return _STANDING[result.status], result.arena_bytes or 0, *later_first, result.peak_bytes or 0


class PlannerSummary(NamedTuple):
    """One planner over all inputs. A mean is None unless its layout is safe on every input."""

    planner: str
    wins: int
    """The number of inputs on which its layout is the best or tied for best."""
    mean_gap: float | None
    """The mean of its bytes above the bound, each as a fraction of the bound."""
    mean_saving: float | None
    """The mean of its savings, each as a fraction of the other planner's peak."""
    seconds: float


class BadInput(NamedTuple):
    """An input that could not be read or planned, which `--keep-going` passed over."""

    file: str
    symbols: Mapping[str, int]
    """The swept symbols' values, unless the file is bad at all of them."""
    faults: Sequence[Fault]

    @classmethod
    def of(cls, file: str, symbols: Mapping[str, int], faults: Sequence[Fault]) -> "BadInput":
        return cls(file, symbols, [f._replace(place=f.place or Place(file)) for f in faults])

    @property
    def name(self) -> str:
        return self.file + "".join(f" {symbol}={value}" for symbol, value in self.symbols.items())


@dataclass(frozen=True, eq=False)
class Comparison:
    """The results of some planners on some inputs."""

    inputs: Sequence[InputComparison]
    planners: Sequence[str]
    against: str | None = None
    bad_inputs: Sequence[BadInput] = ()
    skipped: Sequence[str] = ()
    """The files in the folders that were not taken for inputs."""
    search: SearchOptions = field(default_factory=SearchOptions)
    options: Mapping[str, object] = field(default_factory=dict)
    """The command's other options that affect the results."""

    @property
    def passed(self) -> bool:
        """Whether every input has a layout that is safe and within its budget."""
        return not self.bad_inputs and all(each.winner and each.runs for each in self.inputs)

    @cached_property
    def summary(self) -> list[PlannerSummary]:
        """A row per planner, the closest to the bound first."""
        rows = map(self._summarize, self.planners)
        return sorted(rows, key=lambda row: (row.mean_gap is None, row.mean_gap, -row.wins))

    def _summarize(self, planner: str) -> PlannerSummary:
        pairs = [(compared, compared.result(planner)) for compared in self.inputs]
        return PlannerSummary(
            planner,
            sum(compared.is_smallest(result) for compared, result in pairs),
            _mean_share([(r.gap_bytes, compared.lower_bound_bytes) for compared, r in pairs]),
            _mean_share(
                [(r.saving_bytes, (r.saving_bytes or 0) + (r.peak_bytes or 0)) for _, r in pairs]
            ),
            fsum(result.seconds for _, result in pairs),
        )


def _mean_share(pairs: Sequence[tuple[int | None, int]]) -> float | None:
    shares = [part / max(whole, 1) for part, whole in pairs if part is not None]
    return fsum(shares) / len(pairs) if len(shares) == len(pairs) else None
