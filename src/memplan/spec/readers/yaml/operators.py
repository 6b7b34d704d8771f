"""The `ops` of a spec."""

from memplan.spec.document import Fields, Node
from memplan.spec.fields import FieldReader, Parsers, boolean, choice
from memplan.spec.model import Operator
from memplan.spec.readers.yaml.entries import Entries
from memplan.spec.readers.yaml.values import Values

OPERATOR_KEYS = frozenset(
    {"name", "reads", "writes", "until", "after", "effects", "aliasing", "body", "when"}
)
_EXAMPLE = "{name: relu, reads: [x], writes: [y]}"


class OperatorReader:
    def __init__(self, reader: FieldReader, values: Values, entries: Entries) -> None:
        self._reader, self._entries = reader, entries
        self._steps = 0
        self._parsers: Parsers = {
            "name": values.name,
            "reads": entries.names,
            "writes": entries.names,
            "until": values.name,
            "after": entries.names,
            "effects": boolean,
            "aliasing": choice("reshape", "elementwise"),
            "body": self.read,
        }

    def read(self, node: Node) -> tuple[Operator, ...]:
        entries = self._entries.mappings(node, OPERATOR_KEYS, _EXAMPLE)
        return tuple([self._operator(fields) for fields, _ in entries])

    def _operator(self, fields: Fields) -> Operator:
        self._steps += 1
        step, found = self._steps, self._reader.get_all(fields, self._parsers)
        if "name" not in found:
            found["name"] = f"op{step}"
        return Operator(place=self._reader.document.place(fields), **found)
