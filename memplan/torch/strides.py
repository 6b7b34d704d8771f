"""The strides that CPU kernels give their results, where a fake tensor's may be wrong.

Given a transposed or channels-last operand, a kernel and its fake may lay out the result
differently. Later kernels then make other copies, and add up in another order.
"""

import torch

from memplan.torch.tape import Call, Geometry

_ALWAYS_CONTIGUOUS = {"mm", "addmm", "bmm"}


class TrueStrides:
    """Runs each distinct call that is in doubt once, on zeros."""

    def __init__(self) -> None:
        self._found: dict[str, list[Geometry | None]] = {}

    def of(self, call: Call) -> list[Geometry | None]:
        """One for each leaf of what the call returns; none at all if its fake is trusted."""
        if call.has_effects or call.is_random or call.name in _ALWAYS_CONTIGUOUS:
            return []
        if not any(_is_permuted(operand.geometry) for operand in call.operands):
            return []
        if (key := call.signature) not in self._found:
            self._found[key] = _observe(call)
        return self._found[key]


def _is_permuted(geometry: Geometry) -> bool:
    return list(geometry.strides) != sorted(geometry.strides, reverse=True)


def _observe(call: Call) -> list[Geometry | None]:
    try:
        results = call.run(call.zeros().get)
    except (RuntimeError, IndexError):
        return []  # this kernel does not accept zeros
    return [Geometry.of(each) if isinstance(each, torch.Tensor) else None for each in results]
