"""Kernels that store an element only after their last read of that element of each input."""

from collections.abc import Iterator

from memplan.targets.tflm.kernels.base import Call
from memplan.targets.tflm.overlaps.base import SafeDistance, expect, first_input

_REORDERED_ELEMENTS = 64


def in_step(call: Call) -> Iterator[SafeDistance]:
    """An input that is broadcast is read again and again, so it gets no distance."""
    y = call.output()
    for number in call.node.inputs:
        x = call.model.tensors[number]
        if x.type == y.type and x.elements == y.elements:
            yield SafeDistance(number, 0)


def conversion(call: Call) -> Iterator[SafeDistance]:
    """A wider output catches up with the input at the last element."""
    x, y = call.input(), call.output()
    expect(x.elements == y.elements)
    least = (y.elements - 1) * max(y.element_bytes - x.element_bytes, 0)
    if x.type != y.type and min(x.element_bytes, y.element_bytes) > 1:
        # A compiler takes it that two such types never share memory. When it unrolls the loop, it
        # may move a store ahead of the loads of earlier elements.
        least += _REORDERED_ELEMENTS * max(x.element_bytes, y.element_bytes)
    yield SafeDistance(first_input(call), least)
