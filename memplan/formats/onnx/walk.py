"""One pass over the nodes, which sizes every value and keeps the operators that must run.

A value is a *constant* if it is computed deterministically from weights alone. It is a *shape* if
it is a short vector computed from dims and constants. Nodes that make only such values are folded
away. All else is *planned*, and that includes whatever is sized by a shape, such as a mask.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from memplan.core.errors import InputError, LimitError, MemplanError
from memplan.core.limits import INT_LIMIT, MAX_RANK, MAX_TENSORS
from memplan.core.text import printable, quoted
from memplan.formats.onnx import control, rules
from memplan.formats.onnx.defaults import Defaults
from memplan.formats.onnx.folding import with_contents
from memplan.formats.onnx.graph import Graph, Model, Node
from memplan.formats.onnx.rules.call import Call, Convention, InvalidNodeError
from memplan.formats.onnx.sizes import Sizes, WhyUnknown
from memplan.formats.onnx.values import (
    ELEMENTS,
    STRING,
    Kind,
    Value,
    describe,
    most,
)
from memplan.spec.model import Operator

LONGEST_SHAPE = 2 * MAX_RANK
_SIZED_FROM = {"ConstantOfShape": 0, "Range": 0, "NonZero": 0} | dict.fromkeys(
    ("Expand", "Tile", "Slice", "Split", "Pad", "Compress"), 1
)
"""From this input on, contents decide the size of the result."""
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


class CannotRunError(InputError):
    """A node does not take the dims that it is given."""


class Walk:
    def __init__(self, model: Model, sizes: Sizes, convention: Convention) -> None:
        self.defaults = Defaults(model)
        self._convention = convention
        self.values = dict(model.weights)
        self._sizes = sizes
        self._outputs = frozenset(model.graph.outputs)
        self._visits_left = 2 * MAX_TENSORS

    def define(self, name: str, value: Value, why: WhyUnknown) -> None:
        """Size a planned value."""
        _check(name, value)
        value = value if value.kind == Kind.PLANNED else replace(value, kind=Kind.PLANNED)
        self.values[name] = self._sizes.apply_bound(name, value, why)

    def in_memory(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(n for n in dict.fromkeys(names) if n and self.values[n].kind != Kind.SHAPE)

    def run(self, graph: Graph) -> list[Operator]:
        self._visits_left -= len(graph.nodes) + 1
        if self._visits_left < 0:
            raise LimitError("the loops nest too deeply to be followed", "Plan the model in parts.")
        ops = []
        for node in graph.nodes:
            args = [self.values[name] if name else None for name in node.inputs]
            call = Call(node, args, self._convention)
            try:
                with np.errstate(all="ignore"):
                    op = self._visit(call)
            except MemplanError:
                raise
            except _MALFORMED as error:  # no rule checks all that a damaged node can get wrong
                raise _cannot_run(call, error) from error
            if op is not None:
                ops.append(op)
        return ops

    def _visit(self, call: Call) -> Operator | None:
        node = call.node
        self.defaults.enter(call)
        outcome, is_known = self._outcome(call)
        self.defaults.record(call, outcome.results)
        made = [(n, v) for n, v in zip(node.outputs, outcome.results, strict=True) if n]
        effects = not is_known or rules.is_random(call) or any(op.effects for op in outcome.body)
        kind = Kind.PLANNED if effects else self._kind(call, outcome, made)
        if kind != Kind.PLANNED:
            for name, value in made:
                _check(name, value)
                self.values[name] = replace(value, kind=kind)
            return None
        for name, value in made:
            is_open_ended = node.outputs.index(name) in outcome.open_ended
            self.define(name, value, _why_unknown(call, value, is_known, is_open_ended))
        inner = {name for op in _flattened(outcome.body) for name in op.reads}
        reads = self.in_memory([*node.inputs, *(name for name in node.uses if name in inner)])
        is_hinted = len(made) == 1 and node.inputs and reads[:1] == node.inputs[:1]
        return Operator(
            node.name,
            reads,
            (*(name for name, _ in made), *outcome.body_inputs),
            effects=effects,
            body=tuple(outcome.body),
            origin=node.position,
            kind=node.op,
            aliasing=rules.aliasing_of(call, made[0][1]) if is_hinted else "",
        )

    def _outcome(self, call: Call) -> tuple[control.Outcome, bool]:
        """What a node makes, and whether its operator is a known one."""
        if any(arg.unsized for arg in call.given):
            return control.Outcome([Value(unsized=True)] * len(call.node.outputs)), True
        outcome = None
        if call.node.bodies:
            outcome = control.follow(self, call)
        elif (results := rules.results_of(call)) is not None:
            outcome = control.Outcome(with_contents(call, results))
        return outcome or control.follow_unknown(self, call), outcome is not None

    def _kind(self, call: Call, outcome: control.Outcome, made: list[tuple[str, Value]]) -> Kind:
        node, kind = call.node, outcome.kind
        if node.op == "Constant":
            return Kind.CONSTANT
        if not all(value.is_exact and value.element in ELEMENTS for _, value in made):
            return Kind.PLANNED
        if node.op in rules.MEASURING and made and made[0][1].known is not None:
            kind = Kind.SHAPE if call.arg().kind == Kind.PLANNED else Kind.CONSTANT
        elif kind is None:
            kind = max((self.values[name].kind for name in node.uses), default=Kind.CONSTANT)
        if kind != Kind.SHAPE:
            return kind
        sizing = call.given[_SIZED_FROM.get(node.op, len(call.args)) :]
        is_short = all(
            value.known is not None and value.count <= LONGEST_SHAPE and name not in self._outputs
            for name, value in made
        )
        return kind if is_short and all(a.kind == Kind.CONSTANT for a in sizing) else Kind.PLANNED


def _flattened(ops: Sequence[Operator]) -> Iterator[Operator]:
    for op in ops:
        yield op
        yield from _flattened(op.body)


def _cited(node: Node) -> str:
    return f"{quoted(node.name)} ({printable(node.op[:80])})"


def _why_unknown(call: Call, result: Value, is_known: bool, is_open_ended: bool) -> WhyUnknown:
    if result.is_exact and result.element != STRING:
        return WhyUnknown("depends on an element type that is unknown")
    node, maker = call.node, _cited(call.node)
    if not is_known:
        return WhyUnknown(f"is set by {maker}, an unknown operator", is_static=True)
    if is_open_ended:
        return WhyUnknown(f"depends on how many rounds {maker} runs", is_chosen_by_data=True)
    if all(arg.is_exact and arg.ceiling is None for arg in call.given):
        return WhyUnknown(f"depends on the data that {maker} is given", node.op in rules.SELECTING)
    return WhyUnknown(f"does not follow from the bounds on the inputs of {maker}")


def _check(name: str, value: Value) -> None:
    dims = value.dims or ()
    if not all(isinstance(most(dim), int) and most(dim) >= 0 for dim in dims):
        raise CannotRunError(
            f"{quoted(name)} would be {describe(value)}, which has an impossible dimension",
            "An input may be too small: check the symbols' values.",
        )
    if len(dims) > MAX_RANK:
        raise LimitError(f"{quoted(name)} has more than {MAX_RANK} dims", "Merge some of them.")
    if value.is_exact and max((value.nbytes or 0, *map(most, dims))) >= INT_LIMIT:
        raise LimitError(f"{quoted(name)} takes 2^62 bytes or more", "Check the symbols' values.")


def _cannot_run(call: Call, error: Exception) -> InputError:
    why = (
        str(error)
        if isinstance(error, InvalidNodeError)
        else "its inputs or attributes do not fit it"
    )
    given = ", ".join(map(describe, call.given[:6])) or "no input"
    return CannotRunError(
        f"{_cited(call.node)} cannot run on {given}: {printable(why[:200])}",
        "Check the symbols' values. If they are right, the model is faulty: export it again.",
    )
