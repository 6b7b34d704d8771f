"""The operators of a model that halt or compute wrongly on some builds, whatever its layout.

The operators and types that upstream has no kernel for are in `targets.tflm.support`. Those that
only other SDKs lack are found here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from memplan.core.text import listed, quoted
from memplan.formats.tflite.graph import Node
from memplan.formats.tflite.schema import ONLINE, Model
from memplan.formats.tflite.tensors import unique_names
from memplan.spec.model import UNSUPPORTED, Note
from memplan.targets.tflm.build import Build
from memplan.targets.tflm.faults import cmsis_nn, esp_nn, older, reference
from memplan.targets.tflm.faults.base import MAY_HALT, NEEDS_SDK, Check, Fault
from memplan.targets.tflm.kernels.base import FORMULA_ERRORS, Call, Convolution
from memplan.targets.tflm.kernels.cmsis_nn import dense_is_convolution
from memplan.targets.tflm.needs import misreads_plan, needs_of
from memplan.targets.tflm.quirks import Quirk
from memplan.targets.tflm.sdks import UPSTREAM, Sdk
from memplan.targets.tflm.support.signatures import has_kernel

_LEAST_DENSE_SCRATCH_INDEX = 4
_DENSE_SCRATCH_INDEX = Fault(
    MAY_HALT,
    "fails an assertion in the CMSIS-NN kernel. The kernel runs it as a 1x1 convolution, and "
    f"wrongly asserts that earlier operators have {_LEAST_DENSE_SCRATCH_INDEX} scratch buffers",
    "Build with NDEBUG, and its results are right; or reshape its input to 2 dimensions.",
)
_SUBGRAPH_PLAN = Fault(
    UNSUPPORTED,
    "runs a subgraph, to which the runtime gives the first subgraph's offsets from the file's plan",
    "Use the model without its plan.",
)

_Key = tuple[int, int]
"""An operator's subgraph, and its position there."""


def findings(model: Model, builds: Sequence[Build]) -> Iterator[Note]:
    """A warning for each fault that any of the builds has, with the operators in the file's order.

    A model is `unsupported` if upstream or every SDK fails on it. If only others do, the code is
    `needs-sdk`.

    A note's tensors are the outputs of all the operators that have the fault. Unlike the
    operators' names, they are the same after reordering.
    """
    operators: defaultdict[Fault, set[_Key]] = defaultdict(set)
    sdks: defaultdict[Fault, dict[str, None]] = defaultdict(dict)
    for build in builds:
        for fault, key in _faults(model, build):
            operators[fault].add(key)
            sdks[fault][build.sdk.name] = None
    covered = {build.sdk.name for build in builds}
    failing = {name for fault in sdks if fault.code == UNSUPPORTED for name in sdks[fault]}
    names = unique_names(model.tensors) if operators else []
    for fault, keys in operators.items():
        code, cause, remedy = fault
        index, position = min(keys)
        nodes = [model.graphs[graph].nodes[at] for graph, at in sorted(keys)]
        where = f" of subgraph {index}" if index else ""
        subject = f"operator {quoted(nodes[0].name(position))}{where}"
        only = list(sdks[fault]) if len(sdks[fault]) < len(covered) else []
        start = f"With {listed(only, len(only))}, the" if only else "The"
        others = f" The same holds for {len(keys) - 1:,} more." if len(keys) > 1 else ""
        message = f"{start} {subject} {cause}.{others} {remedy}"
        if code == UNSUPPORTED and failing != covered:
            message += " If the firmware has another SDK, name it with --sdk."
            code = UNSUPPORTED if UPSTREAM.name in sdks[fault] else NEEDS_SDK
        outputs = tuple(names[number] for node in nodes for number in node.outputs)
        yield Note(code, "warning", message, outputs)


def missing_operators(kinds: Iterable[str], builds: Sequence[Build]) -> dict[str, list[str]]:
    """Those of these operators that some of the builds lack, each with the names of those SDKs."""
    lacking = {
        kind: list(dict.fromkeys(b.sdk.name for b in builds if kind in b.sdk.missing))
        for kind in kinds
    }
    return {kind: names for kind, names in lacking.items() if names}


def may_fail_in_strips(model: Model, node: Node, builds: Sequence[Build]) -> bool:
    """Whether the operator has a fault, or would have one in a strip of a single row."""
    if any(_faults_of(model, node, build) for build in builds):
        return True
    if node.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return False
    with suppress(*FORMULA_ERRORS):
        for build in builds:
            call = Call(model, node, build)
            conv = Convolution.of(call)
            strip = conv._replace(rows=conv.rows._replace(input=1, output=1))
            if any(cmsis_nn.one_row_faults(call, strip)):
                return True
    return False


def _faults(model: Model, build: Build) -> Iterator[tuple[Fault, _Key]]:
    is_misread = misreads_plan(model, build) and any(at != ONLINE for at in model.plan or ())
    for index, graph in enumerate(model.graphs):
        for position, node in enumerate(graph.nodes):
            yield from ((fault, (index, position)) for fault in _faults_of(model, node, build))
            if node.calls and is_misread:
                yield _SUBGRAPH_PLAN, (index, position)
    yield from ((_DENSE_SCRATCH_INDEX, key) for key in _halting_dense_layers(model, build))


def _faults_of(model: Model, node: Node, build: Build) -> list[Fault]:
    faults: list[Fault] = []
    if has_kernel(node.kind, node.is_custom):
        for check in _checks(node.kind, build.kernels_of(node.kind), build.sdk):
            with suppress(*FORMULA_ERRORS):
                faults += check(Call(model, node, build))
    return [fault for fault in faults if fault.code != MAY_HALT or build.sdk.has_assertions]


@cache
def _checks(kind: str, kernels: str, sdk: Sdk) -> Sequence[Check]:
    if kind in sdk.missing:
        return [older.missing_kernel]
    tables, by_quirk = [reference.CHECKS], [*older.CHECKS.items()]
    if kernels == "cmsis-nn":
        tables.append(cmsis_nn.CHECKS)
        by_quirk += older.CMSIS_NN_CHECKS.items()
    elif kernels == "esp-nn":
        tables.append(esp_nn.CHECKS)
        by_quirk += esp_nn.OLDER_CHECKS.items()
    tables += (table for quirk, table in by_quirk if quirk in sdk.quirks)
    lacks_types = any(word.startswith(f"{kind}:") for word in sdk.missing)
    checks = [table[kind] for table in tables if kind in table]
    return [older.missing_types, *checks] if lacks_types else checks


def _halting_dense_layers(model: Model, build: Build) -> Iterator[_Key]:
    """The kernel compares its scratch buffer's index with 4, where it means to check for one.

    The runtime numbers scratch buffers through all subgraphs, in the order of their operators.
    """
    has_check = build.sdk.has_assertions and Quirk.BEFORE_LATE_2024 not in build.sdk.quirks
    if build.kernels != "cmsis-nn" or not has_check:
        return
    layers = {
        (index, position)
        for index, graph in enumerate(model.graphs)
        for position, node in enumerate(graph.nodes)
        if node.kind == "FULLY_CONNECTED"
        and _copies_multiplier_to_scratch(Call(model, node, build))
    }
    earlier = 0
    for index, operators in enumerate(needs_of(model, build).graphs if layers else ()):
        for op in operators:
            if (index, op.position) in layers and earlier < _LEAST_DENSE_SCRATCH_INDEX:
                yield index, op.position
            earlier += len(op.scratch)


def _copies_multiplier_to_scratch(call: Call) -> bool:
    """Whether a dense layer copies its one multiplier to scratch, once for each channel."""
    with suppress(*FORMULA_ERRORS):
        is_int8 = call.input().type == call.input(1).type == "int8"
        return is_int8 and call.input(1).scales <= 1 and dense_is_convolution(call)
    return False
