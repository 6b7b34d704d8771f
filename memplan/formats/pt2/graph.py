"""A walk through an exported graph, which finds the storage of every tensor."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from memplan.core.errors import InputError, LimitError, Place
from memplan.core.lifespans import Lifespan
from memplan.core.limits import MAX_NESTING, MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.base import Bounds, bound_remedy, too_many_tensors
from memplan.formats.pt2 import operators
from memplan.formats.pt2.archive import Json
from memplan.formats.pt2.geometry import Geometry
from memplan.formats.pt2.nodes import Node, tensors_in
from memplan.formats.pt2.symbols import Symbols, UnboundedError
from memplan.spec.model import Operator
from memplan.spec.tensors import TensorRequest


class Value(NamedTuple):
    """A tensor of the graph."""

    name: str
    """The tensor of the spec that stands for it."""
    root: str
    geometry: Geometry | None
    """None if only `--bound` tells its size."""
    holds: tuple[str, ...] = ()
    """Other storages that it may be a view of, and that must therefore live as long as it does."""


@dataclass
class Scope:
    """One graph's names. An operand of a branch or a loop is None: its operator keeps it live."""

    graph: Json
    depth: int = 0
    values: dict[str, Value | None] = field(default_factory=dict)
    makers: dict[str, str] = field(default_factory=dict)
    """For each view or number, the operator that makes it. No write shows that dependency."""

    def found(self, names: Iterable[str]) -> list[Value]:
        return [value for name in names if (value := self.values[name])]


def uses_of(values: Iterable[Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable((v.name, *v.holds) for v in values)))


def _storages_of(values: Iterable[Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable((v.root, *v.holds) for v in values)))


class Walk:
    def __init__(self, symbols: Symbols, bounds: Bounds, place: Place) -> None:
        self._symbols, self._bounds, self._place = symbols, bounds, place
        self.requests: dict[str, TensorRequest] = {}
        self.made_by: dict[str, Node] = {}
        self.mutated: set[str] = set()
        self.given_to_custom: set[str] = set()
        """What custom operators take. The file does not tell whether they write it."""
        self.unknown = Counter[str]()
        self.bounds_used: set[str] = set()
        self.fused_attention: list[tuple[str, int]] = []
        """Each such operator's result, and the bytes of the scores that it does not show."""
        self._roots: dict[str, Geometry | None] = {}
        self._tensor_names, self._operator_names = Counter[str](), Counter[str]()

    def storage(self, scope: Scope, key: str, name: str, node: Node | None = None) -> Value:
        """A tensor with bytes of its own."""
        name = _unique(name, self._tensor_names)
        request = TensorRequest(name, place=node.place if node else None)
        try:
            geometry: Geometry | None = self._geometry(scope, key, name)
        except UnboundedError as error:
            if (bound := self._bounds.of(name)) is None:
                cause, remedy, _ = error.faults[0]
                cause, remedy = (
                    f"the size of {quoted(name)} {cause}",
                    f"{bound_remedy(name)} {remedy}",
                )
                raise InputError(cause, remedy, self._place) from error
            self.bounds_used.update(self._bounds.keys_for(name))
            geometry, request = None, request._replace(size=bound)
        if geometry and geometry.span > geometry.nbytes and geometry.is_exact:
            request = request._replace(size=geometry.span, dtype=geometry.dtype)
        elif geometry:
            request = request._replace(dims=geometry.dims, dtype=geometry.dtype)
        self._add(request)
        self._roots[name] = geometry
        if node:
            self.made_by[name] = node
        value = scope.values[key] = Value(name, name, geometry)
        return value

    def _add(self, request: TensorRequest) -> None:
        self.requests[request.name] = request
        if len(self.requests) > MAX_TENSORS:
            raise too_many_tensors(self._place)

    def _geometry(self, scope: Scope, key: str, name: str) -> Geometry:
        return Geometry.of(name, scope.graph["tensor_values"][key], self._symbols)

    def _known_geometry(self, scope: Scope, key: str) -> Geometry | None:
        try:
            return self._geometry(scope, key, key)
        except UnboundedError:
            return None

    def _view(self, scope: Scope, key: str, name: str, base: Value | None, node: Node) -> None:
        """A view that a spec cannot describe goes by the name of its whole storage."""
        if base is None:
            scope.values[key] = None
            return
        geometry, whole = self._known_geometry(scope, key), self._roots[base.root]
        root = self.requests[base.root]
        value = base._replace(geometry=geometry)
        if geometry != base.geometry:
            value = value._replace(name=base.root)
            if geometry and whole and geometry.is_exact and root.lifespan and geometry.nbytes:
                start = geometry.dtype.bytes_for([geometry.offset])
                start -= whole.dtype.bytes_for([whole.offset])
                unit = max(root.element.alignment, geometry.dtype.alignment)
                if start % unit == 0 and 0 <= start <= root.nbytes - geometry.span:
                    value = value._replace(name=_unique(name, self._tensor_names))
                    self._add(
                        TensorRequest(
                            value.name,
                            geometry.dims,
                            dtype=geometry.dtype,
                            place=node.place,
                            view_of=base.root,
                            start=start // root.element.alignment,
                            strides=() if geometry.is_contiguous else geometry.strides,
                        )
                    )
        scope.values[key] = value

    def operators(self, scope: Scope) -> list[Operator]:
        if scope.depth > MAX_NESTING:
            raise LimitError("the graphs nest too deeply", "Flatten the model.", self._place)
        entries = enumerate(scope.graph["nodes"])
        return [self._operator(scope, Node(entry))._replace(origin=i) for i, entry in entries]

    def _operator(self, scope: Scope, node: Node) -> Operator:
        operands = scope.found(node.operands)
        makers = (scope.makers.get(name) for name in (*node.operands, *node.numbers))
        op = Operator(
            _unique(node.name, self._operator_names),
            uses_of(operands),
            after=tuple(dict.fromkeys(filter(None, makers))),
            place=node.place,
            kind=node.kind,
        )
        if node.graphs:
            op = self._with_body(scope, node, op, operands)
        elif (bases := self._bases(scope, node)) is not None:
            for (key, name), base in zip(node.named_results(op.name), bases, strict=True):
                self._view(scope, key, name, scope.values[base], node)
        else:
            op = self._computing(scope, node, op, operands)
        for key in (*node.results, *node.number_results):
            value = scope.values.get(key)
            if not (value and value.name in op.writes):
                scope.makers[key] = op.name
        return op

    def _bases(self, scope: Scope, node: Node) -> Sequence[str] | None:
        """For an operator that only makes views, the operand of each."""
        if node.namespace != "aten" or not node.operands or not node.results:
            return None
        kind, first = node.kind, node.operands[0]
        if kind in operators.VIEWS_OF_EACH:
            return node.operands
        is_view = kind in operators.VIEWS
        if kind in operators.DROPOUTS:
            is_view = node.argument("train") is False or node.argument("p") == 0
        elif kind in operators.RESHAPES or kind in operators.CONVERSIONS:
            old, new = (self._known_geometry(scope, key) for key in (first, node.results[0]))
            if old and new and kind in operators.RESHAPES:
                is_view = old.is_contiguous if kind == "ravel" else old.can_be_viewed_as(new.dims)
            elif old and new:
                is_view = new.is_laid_out_as(old) and not node.argument("copy")
        return [first] * len(node.results) if is_view else None

    def _computing(self, scope: Scope, node: Node, op: Operator, operands: list[Value]) -> Operator:
        changed, returned = node.changed()
        if not node.is_known:
            self.unknown[node.title] += 1
            if node.namespace not in ("aten", "higher_order"):
                self.given_to_custom.update(_storages_of(operands))
        written = _storages_of(scope.found(changed))
        self.mutated.update(written)
        results = node.named_results(op.name)
        for (key, name), base in zip(results, returned, strict=False):
            out, filled = scope.values[base], self._known_geometry(scope, key)
            if out and filled and filled.is_exact:  # PyTorch resizes an `out` that is too small
                self._enlarge(out.root, filled.span)
            self._view(scope, key, name, out, node)
        fresh = [self.storage(scope, key, name, node) for key, name in results[len(returned) :]]
        if node.namespace == "aten" and node.kind in operators.OVER_WHOLE_STORAGE and fresh:
            for copied in scope.found(node.operands[:1]):
                self._enlarge(fresh[0].root, self.requests[copied.root].nbytes)
        if not node.is_known or self._may_alias(node, fresh, operands):
            self._hold(scope, node, operands)
        if node.kind == "scaled_dot_product_attention" and fresh:
            self._note_scores(scope, node, fresh[0])
        is_pointwise = node.namespace == "aten" and node.kind in operators.ELEMENTWISE
        return op._replace(
            reads=tuple(dict.fromkeys((*op.reads, *written))),
            writes=(*written, *(value.name for value in fresh)),
            effects=node.has_effects,
            aliasing="elementwise" if is_pointwise and self._lie_alike(fresh, operands) else "",
        )

    def _enlarge(self, root: str, size: int) -> None:
        if (request := self.requests[root]).nbytes < size:
            self.requests[root] = request._replace(dims=None, size=size, dtype=request.element)

    def _lie_alike(self, fresh: list[Value], operands: list[Value]) -> bool:
        """Whether every operand whose storage has the result's size is laid out as the result."""
        if len(fresh) != 1 or not (result := fresh[0].geometry) or not result.is_exact:
            return False
        return not any(value.holds for value in operands) and all(
            value.geometry and value.geometry.is_laid_out_as(result)
            for value in operands
            if self.requests[value.root].nbytes == result.nbytes
        )

    def _may_alias(self, node: Node, fresh: list[Value], operands: list[Value]) -> bool:
        if node.kind == "einsum":
            return len(node.operands) == 1
        is_doubtful = node.kind in operators.RESHAPES or node.kind in operators.CONVERSIONS
        return is_doubtful and not all(value.geometry for value in (*fresh, *operands))

    def _hold(self, scope: Scope, node: Node, operands: list[Value]) -> None:
        """The results may be views of the operands, which therefore live as long as they do."""
        roots = _storages_of(operands)
        holds = tuple(root for root in roots if node.is_known or self.requests[root].lifespan)
        for key in node.results:
            if value := scope.values[key]:
                scope.values[key] = value._replace(holds=holds)

    def _note_scores(self, scope: Scope, node: Node, result: Value) -> None:
        query, key = (self._known_geometry(scope, name) for name in node.operands[:2])
        if query and key:
            scores = query.dtype.bytes_for((*query.dims[:-1], key.dims[-2]))
            self.fused_attention.append((result.name, scores))

    def _with_body(self, scope: Scope, node: Node, op: Operator, operands: list[Value]) -> Operator:
        if node.kind in operators.WRAPPERS:
            (graph,) = node.graphs
            names = list(tensors_in(graph["inputs"]))
            inner = Scope(graph, scope.depth + 1)
            inner.values = dict(
                zip(names, map(scope.values.__getitem__, node.operands), strict=True)
            )
            body = self.operators(inner)
            results = [inner.values[name] for name in tensors_in(graph["outputs"])]
            scope.values.update(zip(node.results, results, strict=True))
            return op._replace(body=tuple(body), effects=True)
        body = []
        for graph in node.graphs:
            inner = Scope(graph, scope.depth + 1, dict.fromkeys(tensors_in(graph["inputs"])))
            body += self.operators(inner)
            returned = inner.found(tensors_in(graph["outputs"]))
            name = _unique(f"{op.name}/return", self._operator_names)
            body.append(Operator(name, uses_of(returned), place=node.place))
        fresh = [self.storage(scope, key, name, node) for key, name in node.named_results(op.name)]
        if node.kind not in operators.CONTROL_FLOW:
            self.unknown[node.title] += 1
            self._hold(scope, node, operands)
        return op._replace(writes=uses_of(fresh), body=tuple(body), effects=True)

    def declare(self, name: str, lifespan: Lifespan) -> None:
        self.requests[name] = self.requests[name]._replace(lifespan=lifespan)


def _unique(name: str, taken: Counter[str]) -> str:
    base = name
    while name in taken:
        taken[base] += 1
        name = f"{base}#{taken[base]}"
    taken[name] = 0
    return name
