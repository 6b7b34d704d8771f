"""The `Spec`: what every input becomes, whatever its format."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from memplan.core.columns import Columns
from memplan.core.errors import Place
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.spec.recording import Recording
from memplan.spec.tensors import PoolSpec, Requests, TensorRequest, Trail, Window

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
    trail: tuple[Trail, ...] = ()
    """How its one output may overlap what it reads. Entries for one input are alternatives."""
    scratch: int = 0
    """Bytes of working memory. Lowering makes them the tensor `scratch_name`."""
    cost: int | None = None
    """The work of running it once, in any one unit; None if it is not known."""
    frees: tuple[str, ...] = ()
    """Tensors that it does not use, but that the program holds until it is done."""
    kind: str = ""
    """Its type in a model's own words, such as `Softmax`, where advice depends on that."""

    @property
    def scratch_name(self) -> str:
        return f"{self.name}/scratch"


FILL_INPUTS = "fill_inputs"
"""The first operator of a model whose inputs are filled at step 1, since step 0 is taken."""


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


UNSUPPORTED = "unsupported"
"""The code of a note that the input's runtime would refuse or misread it."""
OUT_OF_MEMORY = "out-of-memory"
"""The code of a note that a recorded run ended in an out-of-memory error."""
DAMAGED_PLAN = "damaged-plan"
"""The code of a note that the plan stored in the input cannot be used, and was not read."""


class ConstantsAndState(NamedTuple):
    """What a model holds besides the tensors that are planned."""

    constant_bytes: int
    """Read from the model file itself. Data that several tensors share counts once."""
    state_bytes: int
    """Variables, which the runtime keeps in a part of its arena that no plan covers."""


ANY_SDK, UPSTREAM_SDK = "any", "upstream"
"""The default stands for every SDK. A stored figure that names no SDK is upstream's."""


class Kernels(NamedTuple):
    """A kernel library on a device, by the names that `--device`, `--kernels` and `--sdk` take."""

    device: str
    kernels: str
    sdk: str = ANY_SDK

    @property
    def scope(self) -> str:
        """In words that can follow a figure."""
        sdk = "" if self.sdk == ANY_SDK else f" in the SDK {self.sdk}"
        return f"on {self.device} with {self.kernels} kernels{sdk}"


class KernelTrails(NamedTuple):
    """For `--trail`: how far these kernels let each output overlap its operator's inputs."""

    kernels: Kernels
    by_output: Mapping[str, tuple[Trail, ...]]


@dataclass(frozen=True)
class ReadOptions:
    """What the user overrides in a file while it is read."""

    symbols: Mapping[str, int] = field(default_factory=dict)
    window: Window | None = None
    keep: Sequence[str] = ()
    alignment: int | None = None
    bounds: Mapping[str, int] = field(default_factory=dict)
    """By name or pattern, the most bytes of a model's tensors whose size depends on data."""
    lookahead: int | None = None
    module: str | None = None
    """A name or a pattern that picks among the programs of a dump."""
    is_one_of_several: bool = False
    """Whether a symbol that is set may match nothing here, since it may be for another input."""


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """Tensors, and either their orders or the operators that use them. All symbols are resolved.

    `tensors` and `ops` may be given as rows, and are stored by column.
    """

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
    residents: ConstantsAndState | None = None
    left_to_runtime: Set[str] = frozenset()
    """Tensors whose offsets a plan in the file cannot fix. The runtime fits them in around it."""
    made_for: Kernels | None = None
    """The kernels that a model's overlapping outputs count on."""
    kernel_trails: KernelTrails | None = None
    """The overlaps that the device's kernels allow; None without a device."""
    source: Source | None = None
    """The file that it was read from. A model's writer starts from those bytes."""
    format: str = ""
    """The name of that file's format."""
    companions: tuple[Path, ...] = ()
    """Other files that belong to the input, such as a model's external weights."""
    trim: bool = False
    """Whether each byte of a group lives only from the first to the last use that covers it."""
    lookahead: int = 0
    """The steps that it takes to move a tensor out of its pool, or back."""
    recording: Recording = field(default_factory=dict)
    """If the input is a recording of an allocator, what else that tells of each device."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensors", Columns.of(TensorRequest, self.tensors))
        object.__setattr__(self, "ops", Columns.of(Operator, self.ops))

    @property
    def tensor_columns(self) -> Requests:
        return Columns.of(TensorRequest, self.tensors)

    @property
    def op_columns(self) -> Columns[Operator]:
        return Columns.of(Operator, self.ops)

    @property
    def is_unsupported(self) -> bool:
        """Whether its runtime would refuse it or misread it, so that no arena is enough."""
        return any(note.code == UNSUPPORTED for note in self.notes)

    @property
    def stored_by(self) -> str:
        """Whose plan the stored offsets are: a runtime's, or a recorded allocator's."""
        return "allocator" if self.recording else self.runtime

    @property
    def plan_damage(self) -> Note | None:
        """Why the plan that the input holds could not be read."""
        return next((note for note in self.notes if note.code == DAMAGED_PLAN), None)

    @property
    def application_inputs(self) -> Sequence[str]:
        """The tensors that the caller fills: `inputs`, or what the step `FILL_INPUTS` writes."""
        is_filled_late = self.ops and self.ops[0].name == FILL_INPUTS
        return self.ops[0].writes if is_filled_late else self.inputs

    @property
    def place(self) -> Place | None:
        """Its file, for a fault that no one line has."""
        return Place(self.source.name) if self.source else None

    def __repr__(self) -> str:
        return f"<Spec {self.name!r}: {len(self.tensors)} tensors, {len(self.ops)} operators>"


class OperatorStep(NamedTuple):
    """An operator at its step. `body_end` is the step of the last operator nested in it."""

    number: int
    op: Operator
    body_end: int


def number_steps(ops: Sequence[Operator], first: int = 1) -> list[OperatorStep]:
    """Every operator in running order, each one before its body."""
    steps: list[OperatorStep] = []
    for op in ops:
        number = first + len(steps)
        body = number_steps(op.body, number + 1) if op.body else ()
        steps += OperatorStep(number, op, number + len(body)), *body
    return steps


def outermost_steps(ops: Sequence[Operator]) -> Iterator[OperatorStep]:
    """The steps of `ops` themselves, without those of their bodies."""
    steps, position = number_steps(ops), 0
    while position < len(steps):
        yield steps[position]
        position = steps[position].body_end
