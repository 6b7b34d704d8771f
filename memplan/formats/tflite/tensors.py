"""A model's tensors as requests: their names, their sizes, and which of them are planned."""

from collections import Counter
from collections.abc import Mapping, Sequence

from memplan.core.errors import Fault
from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted
from memplan.core.units import align_up
from memplan.formats.base import Bounds, bound_remedy
from memplan.formats.tflite.graph import Tensor
from memplan.formats.tflite.schema import ONLINE, Model
from memplan.spec.model import ConstantsAndState
from memplan.spec.tensors import TensorRequest

ALIGNMENT = 16
"""TFLite Micro aligns every buffer in its arena to this, and rounds its size up to it."""

_UNSIZED = {"string": "holds strings", "variant": "is a variant"}


def unique_names(tensors: Sequence[Tensor]) -> list[str]:
    """Each tensor's name, with `#` and its number added if that is empty or repeated."""
    counts = Counter(tensor.name for tensor in tensors)
    names = []
    for number, tensor in enumerate(tensors):
        name = tensor.name
        if not name or counts[name] > 1:
            name += f"#{number}"
            while name in counts:
                name += f"#{number}"
        names.append(name)
    return names


class Tensors:
    """`requests` has one entry per tensor of the model, in its order."""

    def __init__(self, model: Model, bounds: Mapping[str, int]) -> None:
        self._model, self._bounds = model, Bounds(bounds)
        self.faults: list[Fault] = []
        self.bounds_used: set[str] = set()
        self.unbounded: list[str] = []
        """Planned tensors whose dimensions may vary, taken at the shape that is stored."""
        offsets = model.plan or [ONLINE] * len(model.tensors)
        self.requests = list(
            map(self._request, model.tensors, unique_names(model.tensors), offsets)
        )
        for handle in model.resources.handles:
            self.requests[handle] = self.requests[handle]._replace(
                lifespan=Lifespan.UNMANAGED, pad_to=1, stored_offset=None
            )

    def _request(self, tensor: Tensor, name: str, offset: int) -> TensorRequest:
        request = TensorRequest(name, place=self._model.place, lifespan=Lifespan.UNMANAGED)
        if is_sized := tensor.element is not None and min(tensor.shape, default=0) >= 0:
            request = request._replace(dims=tensor.shape, dtype=tensor.element)
        if tensor.is_constant and not tensor.is_variable:
            is_plain = len(tensor.data) in (0, request.nbytes)  # else packed, sparse or compressed
            return request if is_plain else _of_size(request, len(tensor.data))
        if not is_sized or tensor.is_dynamic:
            bound = self._bounds.of(name)
            self.bounds_used.update(self._bounds.keys_for(name))
            if bound is None and is_sized:
                self.unbounded.append(name)
            elif bound is None:
                self.faults.append(_unsized(tensor, name))
            elif bound > request.nbytes:
                request = _of_size(request, bound)
        if not request.nbytes or (tensor.is_variable and offset == ONLINE):
            return request
        return request._replace(
            lifespan=Lifespan.MAX if tensor.is_variable else Lifespan.ITERATION,
            pad_to=ALIGNMENT,
            stored_offset=None if offset == ONLINE else offset,
        )

    def residents(self) -> ConstantsAndState:
        model = self._model
        constants = {tensor.data for tensor in model.tensors if not tensor.is_variable}
        state = sum(model.resources.sizes.values()) + sum(
            align_up(self.requests[number].nbytes, ALIGNMENT)
            for number, entry in model.variables
            if model.plan is None or model.plan[entry] == ONLINE
        )
        return ConstantsAndState(sum(map(len, constants)), state)


def _of_size(request: TensorRequest, size: int) -> TensorRequest:
    return request._replace(dims=None, dtype=None, size=size)


def _unsized(tensor: Tensor, name: str) -> Fault:
    why = _UNSIZED.get(tensor.type, f"has the unknown {tensor.type}")
    if tensor.element:
        why = f"has the shape {list(tensor.shape)}"
    return Fault(f"{quoted(name)} {why}, so the file does not give its size", bound_remedy(name))
