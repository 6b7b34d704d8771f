"""The operators that ESP-NN replaces. It takes only int8; other types keep the reference kernels.

Its portable C, both the optimized and the ANSI form, makes each pixel in turn, in the reference
kernels' order. The depthwise kernel reads four channels before it stores any, and softmax keeps a
row in scratch. Neither needs more room, so the reference rules hold wherever a kernel has no fault.
The assembly kernels of the ESP32-S3 and the ESP32-P4 were not run, and get no overlap.
"""

from collections.abc import Iterable

from memplan.targets.tflm.faults.esp_nn import CHECKS
from memplan.targets.tflm.kernels.base import Call
from memplan.targets.tflm.overlaps import reference
from memplan.targets.tflm.overlaps.base import SafeDistance, expect

PORTABLE = "plain"
"""The variant of the builds whose kernels are all in C."""

_REPLACED = "ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MUL SOFTMAX"


def _distances(call: Call) -> Iterable[SafeDistance]:
    kind = call.node.kind
    expect(call.input().type != "int8" or call.variant == PORTABLE)
    expect(kind not in CHECKS or not any(CHECKS[kind](call)))
    return reference.RULES[kind].distances(call)


RULES = {kind: reference.RULES[kind]._replace(distances=_distances) for kind in _REPLACED.split()}
