"""One module per format. Each has `read(source, options) -> Reading`."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from memplan.core.errors import Fault, LimitError, Place
from memplan.core.limits import MAX_TENSORS
from memplan.spec.model import Spec


class Reading(NamedTuple):
    """As much of a spec as could be read, so that all its faults are reported in one run."""

    spec: Spec
    faults: Sequence[Fault] = ()
    excused: Container[str] = ()
    """Tensors that `faults` already speak of; nothing more is said about them."""
    bounds_used: Container[str] = ()
    """Those keys of `ReadOptions.bounds` that matched a tensor."""


def too_many_tensors(place: Place) -> LimitError:
    return LimitError(
        f"there are more than {MAX_TENSORS:,} tensors", "Plan the input in parts.", place
    )
