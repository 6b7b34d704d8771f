"""How far each operator's output may lie over its inputs, given the order that its kernel works in.

A kernel is a run of steps, each of which reads and then writes. An input is safe if no step writes
a byte that a later step reads. Every rule here works that out for one kernel's loops. Their order
is no promise of the runtime's, so a rule stands only as far as it was tested.
"""

from collections.abc import Mapping

from memplan.devices.tflm.build import Build
from memplan.devices.tflm.kernels.base import FORMULA_ERRORS, Call
from memplan.devices.tflm.trails import cmsis_nn, reference
from memplan.devices.tflm.trails.base import Lead, NoRuleError, Rule
from memplan.formats.tflite.graph import Node
from memplan.formats.tflite.schema import Model
from memplan.planning.problem import NO_LIMIT

__all__ = ["LIBRARIES", "NO_LIMIT", "TESTED", "Lead", "trails_of"]

TESTED = (
    "TFLite Micro 90b983c2 (August 2026) with its reference kernels and with CMSIS-NN 4ab83cc3, "
    "and the reference kernels of the tflite-micro package 0.dev20261023182759"
)
"""The releases that the rules were tested on."""

LIBRARIES: Mapping[str, Mapping[str, Rule]] = {
    "reference": reference.RULES,
    "cmsis-nn": reference.RULES | cmsis_nn.RULES,
}
"""The rules of each kernel library, by operator. One that is not here gets no overlap."""


def trails_of(model: Model, build: Build) -> Mapping[tuple[int, int], tuple[Lead, ...]]:
    """The operators whose output may overlap an input, by subgraph and position in the file.

    Leads on one input are alternatives, and those on different inputs hold at once. They say that
    the output comes out right. The input does not survive, so nothing may need it afterwards.
    """
    rules = LIBRARIES.get(build.kernels, {})
    return {
        (index, position): leads
        for index, graph in enumerate(model.graphs)
        for position, node in enumerate(graph.nodes)
        if node.kind in rules and (leads := _leads(rules[node.kind], model, node, build))
    }


def _leads(rule: Rule, model: Model, node: Node, build: Build) -> tuple[Lead, ...]:
    if node.is_custom or len(node.outputs) != 1 or node.outputs[0] in node.inputs:
        return ()
    numbers = (*node.inputs, *node.outputs)
    if not model.unknown_shapes.isdisjoint(numbers) or not _is_planned(model, node.outputs[0]):
        return ()
    if any(size < 1 for number in numbers for size in model.tensors[number].shape):
        return ()
    call = Call(model, node, build)
    try:
        if (call.input().type, call.output().type) not in rule.types:
            return ()
        leads = dict.fromkeys(rule.leads(call))
    except (NoRuleError, *FORMULA_ERRORS):
        return ()
    size = call.output().nbytes
    return tuple(lead for lead in leads if lead.least < size and _is_planned(model, lead.tensor))


def _is_planned(model: Model, number: int) -> bool:
    tensor = model.tensors[number]
    return not (tensor.is_constant or tensor.is_variable)
