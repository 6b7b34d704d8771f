"""The layers that CMSIS-NN may get wrong with MVE, whether or not any tensors overlap.

Its kernel for an input of one row copies the last windows to scratch, and takes it that the first
of them hangs over the end by exactly one pixel. With a stride, that need not be so.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum

from memplan.devices.tflm.build import Build
from memplan.devices.tflm.kernels import cmsis_nn
from memplan.devices.tflm.kernels.base import FORMULA_ERRORS, Call, Convolution
from memplan.formats.tflite.graph import Node
from memplan.formats.tflite.schema import Model


class KernelFault(StrEnum):
    """The values are diagnostics' codes."""

    READS_PAST_INPUT = "reads-past-input"
    """It takes the bytes beyond its input for padding."""
    UNREAD_COLUMNS = "unread-columns"
    """The windows end short of the input. It pads the last one all the same, or gives up."""


def one_row_fault(conv: Convolution, variant: str, is_int4: bool = False) -> KernelFault | None:
    """For an int8 convolution without groups. The kernel for 4-bit weights copies nothing."""
    if variant != "mve" or cmsis_nn.is_pointwise(conv) or not cmsis_nn.is_one_row(conv):
        return None
    size, window, count, stride, _, padding = conv.columns
    overhang = (count - 1) * stride + window - padding - size
    if overhang < (-1 if is_int4 else 0):
        return KernelFault.UNREAD_COLUMNS
    return KernelFault.READS_PAST_INPUT if stride > 1 and overhang > 1 and not is_int4 else None


def faulty_operators(model: Model, build: Build) -> Iterator[tuple[KernelFault, str]]:
    """With their names."""
    for graph in model.graphs:
        for position, node in enumerate(graph.nodes):
            if fault := fault_of(model, node, build):
                yield fault, node.name(position)


def fault_of(model: Model, node: Node, build: Build, one_row: bool = False) -> KernelFault | None:
    """With `one_row`, the fault that it would have in a strip of a single row."""
    if node.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or build.variant != "mve":
        return None
    with suppress(*FORMULA_ERRORS):
        call = Call(model, node, build)
        conv, is_int4 = Convolution.of(call), call.input(1).type == "int4"
        if one_row:
            conv = conv._replace(rows=conv.rows._replace(input=1, output=1))
        if node.kind == "CONV_2D":
            is_plain = conv.channels == conv.filter_channels
        else:
            is_plain = not is_int4 and cmsis_nn.depthwise_is_convolution(conv, build.variant)
        if is_plain and call.input().type == "int8":
            return one_row_fault(conv, build.variant, is_int4)
    return None
