"""What a pass is, and the list of them. A pass is imported only when it is asked for."""

from collections.abc import Callable, Container, Iterable
from importlib import import_module
from typing import NamedTuple

from memplan.formats.plans import SavedOrder
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec

PASSES = {
    "alias": "Make a model's reshapes views and its element-wise operators in place.",
    "trim": "Let each byte of a group live only while a tensor in it needs that byte.",
    "trail": "Let a model's outputs overlap dying inputs, as the device's kernels allow.",
    "reorder": "Run the operators in the order that needs least.",
}
"""In the order in which they run, each with the help of its option. `NAME.py` defines `PASS`."""


class Move(NamedTuple):
    """An operator, its step, and the step that it had."""

    name: str
    step: int
    was: int


class Proposal(NamedTuple):
    """A changed spec, and a record of the change."""

    spec: Spec
    method: str
    """A few words on how it was found."""
    order: tuple[Move, ...] = ()
    """From a pass that orders operators, every outermost one in its new order."""
    nothing_fits: Callable[[], bool] | None = None
    """Given that the spec cannot fit: whether it is proved that no other result of the pass can."""


class Pass(NamedTuple):
    name: str
    advice: str
    """How to suggest it when a layout is over budget."""
    applies: Callable[[Spec], bool]
    """Whether it has anything to work on."""
    propose: Callable[[Schedule], Proposal]
    condition: Callable[[Spec], str]
    """A sentence on what a runtime must do to follow a plan of the changed spec."""
    only_if_better: bool = False
    """Whether the change is dropped unless the planner gains by it."""
    require: Callable[[Spec], None] = lambda spec: None
    """Raises `InputError` if it is a mistake to ask for the pass."""
    as_stored: Callable[[Schedule], Schedule] = lambda schedule: schedule
    """The input with as much of the change as a plan stored in it counts on."""
    restore: Callable[[Schedule, SavedOrder], Iterable[Proposal]] | None = None
    """The changes that a saved plan may be for, the likeliest first. By default, the proposal."""
    cost: str = ""
    """What is paid for it, in a few words; empty if nothing is."""


def get_passes(names: Container[str]) -> list[Pass]:
    return [import_module(f"memplan.passes.{name}").PASS for name in PASSES if name in names]
