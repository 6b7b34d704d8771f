"""What readers and writers take and give, whatever their format."""

import re
import shlex
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from typing import NamedTuple, Self, TypeVar

from memplan.core.errors import Fault, InputError, LimitError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_TENSORS
from memplan.core.text import printable, quoted
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Note, Spec
from memplan.spec.tensors import Transfer

T = TypeVar("T")

EMPTY = Note("empty", "warning", "The input lists no tensors, so there is nothing to plan.")


class Reading(NamedTuple):
    """As much of a spec as could be read, so that all its faults are reported in one run."""

    spec: Spec
    faults: Sequence[Fault] = ()
    reported: Container[str] = ()
    """Tensors that `faults` already speak of; nothing more is said about them."""
    bounds_used: Container[str] = ()
    """Those keys of `ReadOptions.bounds` that matched a tensor."""


class Unwrapped(NamedTuple):
    """A file of one format that was found inside a file of another."""

    source: Source
    """Its bytes, under the outer file's name."""
    notes: Sequence[Note] = ()


class Embedded(bytes):
    """A model's bytes, with what a writer needs to put another model in their place."""

    section: str
    """The linker section of the C array that held them."""
    bundle: bytes
    """The bundled program that held them."""
    lengths: Sequence[tuple[str, str]]
    """The name and C type of each constant for the array's length. A macro has no type."""

    def __new__(
        cls,
        data: bytes,
        section: str = "",
        lengths: Sequence[tuple[str, str]] = (),
        bundle: bytes = b"",
    ) -> Self:
        self = super().__new__(cls, data)
        self.section, self.lengths, self.bundle = section, lengths, bundle
        return self


def too_many_tensors(place: Place) -> LimitError:
    return LimitError(
        f"there are more than {MAX_TENSORS:,} tensors", "Plan the input in parts.", place
    )


class Bounds:
    """The sizes that `--bound` gives. Each key is a tensor's name, or a pattern."""

    def __init__(self, given: Mapping[str, int]) -> None:
        self._given = given
        self._patterns = {key: re.compile(translate(key)).match for key in given}

    def keys_for(self, name: str) -> list[str]:
        return [key for key, matches in self._patterns.items() if key == name or matches(name)]

    def of(self, name: str) -> int | None:
        """That given for the name itself, or else the largest among the patterns that match."""
        largest = max((self._given[key] for key in self.keys_for(name)), default=None)
        return self._given.get(name, largest)

    def unmatched(self, names: Iterable[str]) -> Iterator[str]:
        used = {key for name in (names if self._given else ()) for key in self.keys_for(name)}
        return (key for key in self._given if key not in used)


def modules_matching(pattern: str | None, spellings: Mapping[T, Sequence[str]]) -> list[T]:
    """The programs that `--module` picks, given the names that each goes by; all without it."""
    return [
        module
        for module, names in spellings.items()
        if pattern is None or any(name == pattern or fnmatchcase(name, pattern) for name in names)
    ]


def bound_remedy(name: str) -> str:
    """The name is whole, and quoted for a shell, so that the option can be pasted."""
    return f"Add --bound {printable(shlex.quote(f'{name}=SIZE'))} with the most bytes it can take."


def set_options(symbols: Iterable[str]) -> str:
    """`--set NAME=N` for each symbol, quoted for a shell. A symbol may itself be called `N`."""
    settings = ("N=NUMBER" if name == "N" else f"{name}=N" for name in symbols)
    return " ".join(f"--set {printable(shlex.quote(setting))}" for setting in settings)


def unmatched_symbol(name: str, remedy: str) -> Fault:
    return Fault(f"the option that sets {quoted(name)} matches no symbol in this file", remedy)


class Export(NamedTuple):
    """What a writer is given besides the spec: the layout, and what the user asked for."""

    layout: TensorLayout
    applied: Sequence[str] = ()
    """The options of the passes that made the spec what it is, in their order."""
    conditions: Sequence[str] = ()
    """Sentences on what a runtime must do for the layout to hold."""
    is_part_of_arena: bool = False
    """Whether the runtime needs more memory than the layout's."""
    arena_bytes: int | None = None
    """The runtime's whole arena for the model file, if that is known."""
    arena_scope: str = ""
    """Words for what that figure holds for, such as `on this host`."""
    transfers: Sequence[Transfer] = ()
    """Those that `--offload` chose."""
    offsets: bool = False
    """Whether to write the offsets into a format that can do without."""
    strip: bool = False
    """Whether to drop from a model the names and other data that a device never reads."""
    prefix: str | None = None
    path: str | None = None
    """Where the result will be written, if to a file."""


def refuse_reruns_and_transfers(export: Export, kind: str, place: Place | None) -> None:
    """For a model file that records only the order of its operators."""
    for flag in export.applied:
        if flag in ("--recompute", "--offload"):
            raise InputError(f"{kind} cannot hold what {flag} changes", "Use --to yaml.", place)
