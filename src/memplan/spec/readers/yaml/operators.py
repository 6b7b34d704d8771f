"""The `ops` of a spec, and its lists of names."""

from memplan.core.errors import InputError
from memplan.core.limits import MAX_NESTING
from memplan.spec.document import Fields, Node, too_deep
from memplan.spec.fields import FieldReader, boolean, choice, text
from memplan.spec.model import Operator
from memplan.spec.readers.yaml.entries import Entries
from memplan.spec.readers.yaml.values import Values

OPERATOR_KEYS = frozenset(
    {"name", "reads", "writes", "until", "after", "effects", "body", "when", "aliasing"}
)


_aliasing = choice("reshape", "elementwise")


class OperatorReader:
    def __init__(self, reader: FieldReader, values: Values, entries: Entries) -> None:
        self._reader, self._values, self._entries = reader, values, entries
        self._count = self._depth = 0

    def read(self, node: Node) -> tuple[Operator, ...]:
        ops = []
        for container, key, entry in self._entries.of(node):
            if isinstance(entry, Fields):
                ops.append(self._operator(entry, key if isinstance(key, str) else None))
            else:
                remedy = "Write {name: relu, reads: [x], writes: [y]}."
                self._reader.fault(container, key, "an operator must be a mapping", remedy)
        return tuple(ops)

    def names(self, node: Node) -> tuple[str, ...]:
        """A list of names, which may use `repeat`; or names in one text, between commas."""
        if isinstance(node, str):
            return tuple(map(self._values.name, text(node).split(",")))
        if isinstance(node, Fields):
            raise InputError("this is not a list of names", "Write [a, b].")
        if all(isinstance(item, str) for item in node):
            return tuple(map(self._values.name, node))
        return tuple([self._values.name(entry) for _, _, entry in self._entries.of(node)])

    def _operator(self, entry: Fields, key: str | None) -> Operator:
        get, fields = self._reader.get, self._reader.known(entry, OPERATOR_KEYS)
        place = self._reader.document.place(fields)
        if self._depth > MAX_NESTING:
            raise too_deep(place)
        self._count += 1
        name = get(fields, "name", self._values.name) or self._values.name(
            key or f"op{self._count}"
        )
        self._depth += 1
        body = get(fields, "body", self.read)
        self._depth -= 1
        return Operator(
            name,
            reads=get(fields, "reads", self.names) or (),
            writes=get(fields, "writes", self.names) or (),
            until=get(fields, "until", self._values.name),
            after=get(fields, "after", self.names) or (),
            effects=bool(get(fields, "effects", boolean)),
            body=body or (),
            place=place,
            aliasing=get(fields, "aliasing", _aliasing) or "",
        )
