"""A model's tensors as requests: their names, their sizes, and which of them are planned."""

from collections import Counter
from collections.abc import Mapping, Sequence

from memplan.core.dtypes import DTYPES
from memplan.core.errors import Fault
from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted
from memplan.core.units import align_up
from memplan.formats.base import Bounds, bound_remedy
from memplan.formats.tflite.schema import ONLINE, Model, Tensor
from memplan.spec.model import Residents
from memplan.spec.tensors import TensorRequest

ALIGNMENT = 16
"""TFLite Micro aligns every buffer in its arena to this, and rounds its size up to it."""

# By TensorType. The runtime gives a whole byte to an element that is narrower, and four to a
# resource handle. Strings (5) and variants (14) have no fixed size.
_TYPES = """
    float32 float16 int32 uint8 int64 - bool int16 complex64 int8 float64 complex128 uint64 int32 -
    uint32 uint16 int8 bfloat16 int8 uint8 float8_e4m3fn float8_e5m2
"""
_ELEMENTS = {code: DTYPES[name] for code, name in enumerate(_TYPES.split()) if name != "-"}
_UNSIZED = {5: "holds strings", 14: "is a variant"}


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

    def _request(self, tensor: Tensor, name: str, offset: int) -> TensorRequest:
        request = TensorRequest(name, place=self._model.place, lifespan=Lifespan.UNMANAGED)
        if is_sized := tensor.type in _ELEMENTS and min(tensor.shape, default=0) >= 0:
            request = request._replace(dims=tensor.shape, dtype=_ELEMENTS[tensor.type])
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

    def residents(self) -> Residents:
        constants, state = set(), sum(self._resources().values())
        for tensor, request in zip(self._model.tensors, self.requests, strict=True):
            if not tensor.is_variable:
                constants.add(tensor.data)
            elif not request.lifespan:
                state += align_up(request.nbytes, ALIGNMENT)
        return Residents(sum(map(len, constants)), state)

    def _resources(self) -> dict[str, int]:
        """The bytes of each resource variable, which are those of the value assigned to it."""
        nodes = [node for graph in self._model.graphs for node in graph.nodes]
        handles = {n.outputs[0]: n.resource for n in nodes if n.kind == "VAR_HANDLE" and n.outputs}
        return {
            handles[node.inputs[0]]: self.requests[node.inputs[1]].nbytes
            for node in nodes
            if node.kind == "ASSIGN_VARIABLE" and len(node.inputs) > 1 and node.inputs[0] in handles
        }


def _of_size(request: TensorRequest, size: int) -> TensorRequest:
    return request._replace(dims=None, dtype=None, size=size)


def _unsized(tensor: Tensor, name: str) -> Fault:
    why = _UNSIZED.get(tensor.type, f"has the unknown type {tensor.type}")
    if tensor.type in _ELEMENTS:
        why = f"has the shape {list(tensor.shape)}"
    return Fault(f"{quoted(name)} {why}, so the file does not give its size", bound_remedy(name))
