"""What a pass is, and the list of them. A pass is imported only when it is asked for."""

from collections.abc import Callable, Container, Iterable
from importlib import import_module
from typing import NamedTuple

from memplan.formats.plans import SavedOrder
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec
from memplan.spec.tensors import Transfer

PASSES = {
    "alias": "Make a model's reshapes views and its element-wise operators in place.",
    "trim": "Hold only the parts of a tensor that it or its views need at each step.",
    "trail": "Write outputs over their inputs, where the device's kernels allow it.",
    "reorder": "Run the operators in the order that needs the least memory.",
    "recompute": "Drop tensors and compute them again later, to fit the budget.",
    "offload": "Move tensors to another memory between uses, to fit the budget.",
}
"""In the order in which they run, each with the help of its option. `NAME.py` defines `PASS`."""

MILDEST_FIRST = ("reorder", "trim", "alias", "trail", "recompute", "offload")
"""The order in which `shrink` tries them."""


class Move(NamedTuple):
    """An operator, its step, and the step that it had."""

    name: str
    step: int
    was: int


class Rerun(NamedTuple):
    """An operator of the input, and a step of the changed spec at which it runs again."""

    operator: str
    step: int
    cost: int


class Recomputed(NamedTuple):
    reruns: tuple[Rerun, ...]
    total_cost: int
    """The cost of running every operator once."""
    least_cost: int | None
    """No schedule that fits has a smaller `extra_cost`. None if this one does not fit."""

    @property
    def extra_cost(self) -> int:
        return sum(rerun.cost for rerun in self.reruns)


class Offloaded(NamedTuple):
    transfers: tuple[Transfer, ...]
    least_bytes: int | None
    """No choice that fits has fewer `moved_bytes`. None if this one does not fit."""

    @property
    def moved_bytes(self) -> int:
        """In one direction."""
        return sum(transfer.size for transfer in self.transfers)


class Proposal(NamedTuple):
    """A changed spec, and a record of the change."""

    spec: Spec
    method: str
    """A few words on how it was found."""
    order: tuple[Move, ...] = ()
    """From a pass that orders operators, every outermost one in its new order."""
    nothing_fits: Callable[[], bool] | None = None
    """Asked only if this spec cannot fit: is it proved that no other result of the pass can?"""
    recomputed: Recomputed | None = None
    offloaded: Offloaded | None = None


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
    """Applies those of the pass's changes that the plan stored in the input relies on."""
    restore: Callable[[Schedule, SavedOrder], Iterable[Proposal]] | None = None
    """The changes that a saved plan may be for, the likeliest first. By default, the proposal."""
    cost: str = ""
    """What is paid for it, in a few words; empty if nothing is."""
    needs_budget: bool = False
    """Whether it works toward the pools' capacities, at a price, and stops when they are met."""
    most_advised: int | None = None
    """Advice does not try the pass on an input with more tensors, as it would take too long."""


def get_passes(names: Container[str]) -> list[Pass]:
    return [import_module(f"memplan.passes.{name}").PASS for name in PASSES if name in names]
