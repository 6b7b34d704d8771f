"""How far each operator's output may lie over its inputs, given the order that its kernel works in.

A kernel is a run of steps, each of which reads and then writes. An input is safe if no step writes
a byte that a later step reads. Every rule here works that out for one kernel's loops. Their order
is no promise of the runtime's, so a rule stands only as far as it was tested.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import lcm

from memplan.core.units import align_up
from memplan.formats.tflite.graph import Node
from memplan.formats.tflite.schema import Model
from memplan.planning.problem import NO_LIMIT
from memplan.targets.tflm.build import Build
from memplan.targets.tflm.kernels.base import FORMULA_ERRORS, Call
from memplan.targets.tflm.overlaps import cmsis_nn, esp_nn, reference
from memplan.targets.tflm.overlaps.base import NoRuleError, Rule, SafeDistance

__all__ = [
    "LIBRARIES",
    "NO_LIMIT",
    "TESTED",
    "SafeDistance",
    "has_untested_kernels",
    "is_accelerated",
    "trails_of",
]

TESTED = (
    "TFLite Micro 90b983c2 (August 2026) with its reference kernels and with CMSIS-NN 4ab83cc3, "
    "the CMSIS-NN kernels of the Arduino, Edge Impulse, Zephyr and Infineon SDKs, "
    "the portable C of ESP-NN 1.2.3, of 1.1.2 and of Edge Impulse's copy, "
    "and the reference kernels of the tflite-micro package 0.dev20261023182759"
)
"""The releases that the rules were tested on."""

LIBRARIES: Mapping[str, Mapping[str, Rule]] = {
    "reference": reference.RULES,
    "cmsis-nn": reference.RULES | cmsis_nn.RULES,
    "esp-nn": reference.RULES | esp_nn.RULES,
}
"""The rules of each kernel library, by operator. An operator that is not here gets no overlap."""


def trails_of(
    model: Model, builds: Sequence[Build]
) -> Mapping[tuple[int, int], tuple[SafeDistance, ...]]:
    """The operators whose output may overlap an input on all the builds, by subgraph and position.

    Several entries for one input are alternatives. Entries for different inputs hold at once. At
    these distances the output is right, but the input is destroyed, so nothing may need it later.
    """
    builds = list({_what_rules_see(build): build for build in builds}.values())
    return {
        (index, position): distances
        for index, graph in enumerate(model.graphs)
        for position, node in enumerate(graph.nodes)
        if _may_overlap(model, node) and (distances := _common_distances(model, node, builds))
    }


def _what_rules_see(build: Build) -> object:
    """Most SDKs loop in the same order, so their distances are worked out once."""
    return build.kernels, build.variant, build.accelerated, build.sdk.quirks & cmsis_nn.QUIRKS


def is_accelerated(model: Model, node: Node, build: Build) -> bool:
    """Whether an accelerator may take the layer. Its limits on shapes differ between releases."""
    return node.kind in build.accelerated and any(
        model.tensors[number].type != "float32" for number in node.outputs
    )


def has_untested_kernels(build: Build) -> bool:
    """Whether its int8 layers run in assembly that was never tried with an overlap."""
    return build.kernels == "esp-nn" and build.variant != esp_nn.PORTABLE


def _may_overlap(model: Model, node: Node) -> bool:
    if node.is_custom or len(node.outputs) != 1 or node.outputs[0] in node.inputs:
        return False
    numbers = (*node.inputs, *node.outputs)
    if not model.unknown_shapes.isdisjoint(numbers) or not _is_planned(model, node.outputs[0]):
        return False
    return all(size >= 1 for number in numbers for size in model.tensors[number].shape)


def _common_distances(
    model: Model, node: Node, builds: Sequence[Build]
) -> tuple[SafeDistance, ...]:
    calls: dict[object, tuple[Rule, Build]] = {}
    for build in builds:
        rule = LIBRARIES[build.kernels].get(node.kind)
        if rule is None or is_accelerated(model, node, build):
            return ()
        # A reference kernel has the same rule on every build, so it is worked out once.
        calls[None if rule is reference.RULES[node.kind] else build] = rule, build
    distances = reduce(
        _shared, (_distances(rule, Call(model, node, on)) for rule, on in calls.values())
    )
    size = model.tensors[node.outputs[0]].nbytes
    return tuple(
        distance
        for distance in distances
        if distance.least < size and _is_planned(model, distance.tensor)
    )


def _distances(rule: Rule, call: Call) -> list[SafeDistance]:
    try:
        is_tested = (call.input().type, call.output().type) in rule.types
        return list(dict.fromkeys(rule.distances(call))) if is_tested else []
    except (NoRuleError, *FORMULA_ERRORS):
        return []


def _shared(ours: list[SafeDistance], theirs: list[SafeDistance]) -> list[SafeDistance]:
    """The distances that both lists allow."""
    if ours == theirs:
        return ours
    shared = []
    for one, other in product(ours, theirs):
        multiple = lcm(one.multiple, other.multiple)
        least, most = align_up(max(one.least, other.least), multiple), min(one.most, other.most)
        if one.tensor == other.tensor and least <= most:
            shared.append(SafeDistance(one.tensor, least, most, multiple))
    return list(dict.fromkeys(shared))


def _is_planned(model: Model, number: int) -> bool:
    tensor = model.tensors[number]
    return not (tensor.is_constant or tensor.is_variable)
