"""The exceptions memplan raises. Each says where, what is wrong, and what to do about it."""

import re
from collections.abc import Iterable, Sequence
from heapq import nlargest
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import NamedTuple, Self

from memplan.core.text import listed, quoted

MAX_FAULTS = 50
"""Reading stops after this many different mistakes; more would only bury the first."""
MAX_GATHERED = 1000
"""It also stops after this many faults in all, counting each repeat of a mistake."""
_MOST_CHOICES = 20_000
_CITED = re.compile(r"(?<!\w)'.*?'(?!\w)|\d+(?:,\d{3})*")


class Place(NamedTuple):
    """A position in a file, counted from 1. A binary file or an option has no line (0)."""

    file: str
    line: int = 0
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Fault(NamedTuple):
    """One thing that is wrong."""

    cause: str
    remedy: str
    place: Place | None = None

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        return f"{where}{self.cause}\n  {self.remedy}"

    @property
    def mistake(self) -> tuple[str, str]:
        """What its repeats have in common: the remedy, and the cause without names and numbers."""
        return _CITED.sub("", self.cause), self.remedy


def first_faults(faults: Iterable[Fault]) -> list[Fault]:
    """As many of the faults as one run reports."""
    kept, mistakes = [], set()
    for fault in islice(faults, MAX_GATHERED):
        kept.append(fault)
        mistakes.add(fault.mistake)
        if len(mistakes) == MAX_FAULTS:
            break
    return kept


def without_repeats(faults: Iterable[Fault]) -> list[Fault]:
    """Each mistake once, at its first place. Its remedy also says where else it occurs."""
    by_mistake: dict[tuple[str, str], list[Fault]] = {}
    for fault in faults:
        by_mistake.setdefault(fault.mistake, []).append(fault)
    merged = []
    for first, *repeats in by_mistake.values():
        remedy = first.remedy
        if repeats:
            others = [*filter(None, dict.fromkeys(_difference(first, each) for each in repeats))]
            also = f": also {listed(others)}" if others else ""
            count = f"This mistake occurs {len(repeats) + 1:,} times{also}."
            # A remedy may end with a command to copy, which nothing may follow.
            remedy = f"{remedy} {count}" if remedy.endswith((".", "?")) else f"{count} {remedy}"
        merged.append(first._replace(remedy=remedy))
    return merged


def _difference(first: Fault, repeat: Fault) -> str:
    """What tells a repeat from the first fault, such as `'conv2' on line 7`."""
    cited = zip(_CITED.findall(first.cause), _CITED.findall(repeat.cause), strict=False)
    words = [new for old, new in cited if new != old and new.startswith("'")][:1]
    if repeat.place and first.place and repeat.place.file != first.place.file:
        words.append(f"in {repeat.place}")
    elif repeat.place and repeat.place.line:
        words.append(f"on line {repeat.place.line}" if words else f"line {repeat.place.line}")
    return " ".join(words)


class MemplanError(Exception):
    """The base of every error that memplan raises on purpose. `faults` lists what is wrong."""

    def __init__(self, cause: str, remedy: str, place: Place | None = None) -> None:
        super().__init__(cause, remedy, place)
        self.faults: tuple[Fault, ...] = (Fault(cause, remedy, place),)

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> Self:
        """One error that reports all of `faults`."""
        error = cls(*faults[0])
        error.faults = tuple(faults)
        return error

    def __str__(self) -> str:
        return "\n".join(map(str, without_repeats(self.faults)))


class InputError(MemplanError, ValueError):
    """A file, option or argument is wrong."""


class LimitError(InputError):
    """The input is larger than memplan accepts. Reading stops at once."""


class UnavailableError(InputError):
    """A file is sound, but cannot be read here: it is of a newer version, or was not fetched."""


class StateError(MemplanError, RuntimeError):
    """A call came at the wrong time, such as asking for an offset before planning."""


class PlannerError(MemplanError):
    """A planner cannot take this problem, or returned something that is not a layout."""


class UnsafeLayoutError(MemplanError):
    """Using this layout would corrupt a tensor."""


class MissingExtraError(MemplanError, ImportError):
    """An optional dependency is not installed."""


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a slip for, if any."""
    from difflib import get_close_matches

    word = word.lower()[:200]
    by_lower = {choice.lower(): choice for choice in islice(choices, _MOST_CHOICES)}
    pieces = [word[i : i + 3] for i in range(0, len(word), 2)]  # difflib is too slow to try all
    likely = nlargest(200, by_lower, key=lambda choice: sum(map(choice.__contains__, pieces)))
    found = get_close_matches(word, likely, n=1, cutoff=cutoff)
    return by_lower[found[0]] if found else None


def suggest(
    word: str, choices: Iterable[str], otherwise: str | None = None, cutoff: float = 0.6
) -> str:
    """A remedy for an unknown word: the closest choice, else `otherwise`, else the choices."""
    known = list(islice(choices, _MOST_CHOICES))
    if match := closest(word, known, cutoff):
        return f"Did you mean {quoted(match)}?"
    if otherwise:
        return otherwise
    return f"Use one of: {', '.join(known[:24])}{', ...' if len(known) > 24 else ''}."


def reason_for(error: Exception) -> str:
    """The system's words for why a file could not be used, to go inside a sentence."""
    return str(getattr(error, "strerror", None) or error).lower()


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it. `purpose` reads like "reading ONNX"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error})",
            f'In the memplan source folder, run: pip install ".[{extra}]"',
        ) from error
