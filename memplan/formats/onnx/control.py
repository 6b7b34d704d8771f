"""Operators with bodies: If, Loop, Scan, and unknown ones.

Such an operator writes its outputs and its bodies' inputs, so those live until it ends. Each body
closes with a step that reads its results and hands them over.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.formats.onnx.graph import Graph
from memplan.formats.onnx.rules.call import Call, InvalidNodeError, agreed, axis_of, with_dim
from memplan.formats.onnx.sizes import WhyUnknown
from memplan.formats.onnx.values import (
    BOOL,
    ENDLESS,
    INT64,
    UNTYPED,
    Dim,
    Kind,
    Upto,
    Value,
    joined,
    most,
    outline,
)
from memplan.spec.model import Operator

_MOST_ROUNDS = 256
"""A loop of up to this many rounds is followed round by round if what it carries grows."""


class Walker(Protocol):
    values: dict[str, Value]

    def run(self, graph: Graph) -> list[Operator]: ...

    def define(self, name: str, value: Value, why: WhyUnknown) -> None: ...

    def in_memory(self, names: Sequence[str]) -> tuple[str, ...]: ...


class Outcome(NamedTuple):
    results: Sequence[Value]
    body: Sequence[Operator] = ()
    body_inputs: Sequence[str] = ()
    open_ended: range = range(0)
    """The results that grow until the data stops a loop."""
    kind: Kind | None = None
    """Of the results, if that does not follow from all that the node uses."""


def follow(walker: Walker, call: Call) -> Outcome | None:
    """None if the operator is unknown."""
    if call.node.op == "If":
        return _branch(walker, call)
    if call.node.op == "Loop":
        return _loop(walker, call)
    return _scan(walker, call) if call.node.op == "Scan" and call.node.version >= 9 else None


def follow_unknown(walker: Walker, call: Call) -> Outcome:
    """Nothing is known of what an unknown operator hands to its bodies, or makes of them."""
    body, inputs = [], list[str]()
    why = WhyUnknown(f"is set by {quoted(call.node.name)}, an unknown operator", is_static=True)
    for graph in call.node.bodies.values():
        for name in graph.inputs:
            walker.define(name, Value(), why)
        body += _closed(walker, call, graph)
        inputs += graph.inputs
    return Outcome([Value()] * len(call.node.outputs), body, inputs)


def _closed(walker: Walker, call: Call, graph: Graph) -> list[Operator]:
    ops = walker.run(graph)
    reads = walker.in_memory((*graph.outputs, *graph.inputs))
    writes = (*graph.inputs, *filter(None, call.node.outputs))
    return [*ops, Operator(graph.name, reads, writes)]


def _branch(walker: Walker, call: Call) -> Outcome:
    graphs = [call.node.bodies["then_branch"], call.node.bodies["else_branch"]]
    if (condition := call.arg().known) is not None:
        graphs = [graphs[not condition.item()]]
    if any(graph.inputs for graph in graphs):
        raise InvalidNodeError("a branch has inputs")
    body = [op for graph in graphs for op in _closed(walker, call, graph)]
    branches = [[walker.values[name] for name in graph.outputs] for graph in graphs]
    results = [reduce(joined, choices) for choices in zip(*branches, strict=True)]
    if len(body) == 1:  # one branch, and all of it was folded
        return Outcome(results, body, kind=max(value.kind for value in (call.arg(), *results)))
    return Outcome(results, body)


def _loop(walker: Walker, call: Call) -> Outcome:
    graph = call.node.bodies["body"]
    counter, going, *_ = graph.inputs
    limits = call.ranges(0) if call.has(0) else None
    least, rounds = (max(int(limit), 0) for limit in limits[0]) if limits else (0, ENDLESS)
    counts = Value(INT64, ())
    if limits:
        counts = replace(counts, contents=np.array(0), ceiling=np.array(max(rounds - 1, 0)))
    walker.define(counter, counts, WhyUnknown(""))
    dims = call.arg(1).shape if call.has(1) and call.arg(1).count == 1 else ()
    true = np.ones(dims or (), bool) if call.has(1) else None
    walker.define(going, Value(BOOL, dims or (), contents=true), WhyUnknown(""))
    initial = [call.arg(index) for index in range(2, len(call.args))]
    body, finals = _carry(walker, call, initial, graph.inputs[2:], graph.outputs[1:], rounds)

    goes_on = graph.outputs[0] == going or _is_true(walker.values[graph.outputs[0]])
    runs_out = goes_on and (not call.has(1) or _is_true(call.arg(1)))
    if not (runs_out and least):
        finals = list(map(joined, initial, finals))
    length = rounds if runs_out and least == rounds else Upto(rounds)
    stacks = [
        _stacked(walker.values[name], 0, length) for name in graph.outputs[1 + len(initial) :]
    ]
    open_ended = range(0) if runs_out else range(len(finals), len(finals) + len(stacks))
    return Outcome([*finals, *stacks], body, graph.inputs, open_ended)


def _scan(walker: Walker, call: Call) -> Outcome:
    graph, scanned = call.node.bodies["body"], call.attribute("num_scan_inputs")
    states = len(call.args) - scanned
    if not 0 < scanned <= len(call.args):
        raise InvalidNodeError("'num_scan_inputs' does not fit its inputs")
    lengths: list[Dim] = []
    axes = call.attribute("scan_input_axes", [0] * scanned)
    for name, whole, axis in zip(graph.inputs[states:], call.given[states:], axes, strict=True):
        lengths.append(Upto() if whole.dims is None else whole.dims[axis])
        part = whole.rearranged(None if whole.dims is None else with_dim(whole.dims, axis))
        walker.define(name, part, WhyUnknown("depends on the data"))
    length, initial = agreed(*lengths), call.given[:states]
    body, finals = _carry(walker, call, initial, graph.inputs[:states], graph.outputs, most(length))
    parts = [walker.values[name] for name in graph.outputs[states:]]
    axes = call.attribute("scan_output_axes", [0] * len(parts))
    stacks = [_stacked(part, axis, length) for part, axis in zip(parts, axes, strict=True)]
    return Outcome([*map(joined, initial, finals), *stacks], body, graph.inputs)


def _carry(
    walker: Walker,
    call: Call,
    initial: Sequence[Value],
    inputs: Sequence[str],
    outputs: Sequence[str],
    rounds: int,
) -> tuple[list[Operator], list[Value]]:
    """Follow the body until what is known of its inputs holds for every round."""
    why = WhyUnknown(f"grows with each round of {quoted(call.node.name)}")
    states, done = [value.like() for value in initial], 0
    while True:
        for name, state, first in zip(inputs, states, initial, strict=True):
            walker.define(name, state, why)
            _check_room(name, walker.values[name], first)
        body, done = _closed(walker, call, call.node.bodies["body"]), done + 1
        finals = [walker.values[outputs[i]].like() for i in range(len(states))]
        wider = list(map(joined, states, finals))
        if done > 1 and rounds > _MOST_ROUNDS:
            wider = list(map(_without_limits, states, wider))
        is_unsized = any(value.unsized for value in finals)
        if is_unsized or done >= rounds or list(map(outline, wider)) == list(map(outline, states)):
            return body, finals
        states = wider


def _check_room(name: str, carried: Value, first: Value) -> None:
    if carried.nbytes is not None and (first.nbytes or 0) > carried.nbytes and first.is_exact:
        raise InputError(
            f"--bound gives {quoted(name)} less than the {first.nbytes:,} bytes it starts with",
            "Give the most bytes that it takes in any round.",
        )


def _without_limits(before: Value, after: Value) -> Value:
    """What has grown once more is taken to grow without end."""
    if outline(before) == outline(after):
        return after
    if before.dims is None or after.dims is None:
        return Value(after.element, unsized=after.unsized)
    pairs = zip(before.dims, after.dims, strict=True)
    dims = tuple(new if most(new) == most(old) else Upto() for old, new in pairs)
    return Value(after.element, dims, unsized=after.unsized)


def _is_true(value: Value) -> bool:
    return value.known is not None and bool(value.known.all())


def _stacked(part: Value, axis: int, length: Dim) -> Value:
    if part.dims is None or part.element == UNTYPED:
        return Value(part.element, unsized=part.unsized).capped(part.count * most(length))
    axis = axis_of(axis, len(part.dims) + 1)
    stack = Value(
        part.element, (*part.dims[:axis], length, *part.dims[axis:]), unsized=part.unsized
    )
    return stack.capped(part.count * most(length))
