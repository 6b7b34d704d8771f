"""The `Spec`: what every input becomes, whatever its format."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.spec.tensors import PoolSpec, TensorRequest, Window

Severity = Literal["error", "warning", "info"]


class Operator(NamedTuple):
    """One step of a graph. Those of its `body` take the steps that follow it."""

    name: str
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    until: str | None = None
    """A later operator through which its reads and writes stay live."""
    after: tuple[str, ...] = ()
    """Operators that must run before it, besides those whose results it reads."""
    effects: bool = False
    """Whether it has side effects; such operators keep their order among themselves."""
    body: tuple["Operator", ...] = ()
    place: Place | None = None
    origin: int = -1
    """Its position among its graph's operators in a model file, so that an export can move it."""
    aliasing: Literal["", "reshape", "elementwise"] = ""
    """For `--alias`: its one output is its first read's bytes under other dims; or each element
    of it depends only on the same element of any read of the same size."""


class Phase(NamedTuple):
    """Steps `first` through `last` do the work that `lifespan` names."""

    first: int
    last: int
    lifespan: Lifespan


class Note(NamedTuple):
    """Something a reader has to say about its input; it becomes a diagnostic."""

    code: str
    severity: Severity
    message: str
    tensors: tuple[str, ...] = ()


class Residents(NamedTuple):
    """What a model holds besides the tensors that are planned."""

    constant_bytes: int
    """Read from the model file itself. Data that several tensors share counts once."""
    state_bytes: int
    """Variables, which the runtime keeps in a part of its arena that no plan covers."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user overrides in a file while it is read."""

    symbols: Mapping[str, int] = field(default_factory=dict)
    window: Window | None = None
    keep: Sequence[str] = ()
    alignment: int | None = None
    bounds: Mapping[str, int] = field(default_factory=dict)
    """By name or pattern, the most bytes of a model's tensors whose size depends on data."""
    alias: bool = False
    reorder: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """Tensors, and either their orders or the operators that use them. All symbols are resolved."""

    name: str
    tensors: Sequence[TensorRequest]
    ops: Sequence[Operator] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    alignment: int | None = None
    pools: Sequence[PoolSpec] = (PoolSpec(),)
    window: Window | None = None
    keep: Sequence[str] = ()
    """Patterns of the tensors to hold from their first use to the window's end."""
    phases: Sequence[Phase] = ()
    step_names: Mapping[int, str] = field(default_factory=dict)
    """Names for steps that no operator names, such as `fc1.F`."""
    symbols: Mapping[str, int] = field(default_factory=dict)
    """The value that each symbol had."""
    notes: Sequence[Note] = ()
    unread_by_design: Set[str] = frozenset()
    """Tensors that a model needs though nothing reads them, and so are not `unused`."""
    runtime: str = ""
    """For a model whose runtime keeps more than tensors in its arena, that runtime's planner."""
    residents: Residents | None = None
    original: "Spec | None" = None
    """If `--alias` or `--reorder` made this spec, the one that it was made from."""
    rewritten_by: tuple[str, str] = ("", "")
    """That option, and a few words on how it worked."""
    source: Source | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    """With `source`, what it takes to read the spec again."""

    @property
    def place(self) -> Place | None:
        """Its file, for a fault that no one line has."""
        return Place(self.source.name) if self.source else None

    def __repr__(self) -> str:
        return f"<Spec {self.name!r}: {len(self.tensors)} tensors, {len(self.ops)} operators>"


def require_spec(spec: object) -> None:
    if not isinstance(spec, Spec):
        raise InputError(f"{spec!r} is not a Spec", "Pass what memplan.load(path) returns.")
