"""Lists whose entries may be repeated (`repeat`) or dropped (`when`)."""

from collections.abc import Iterator

from memplan.core.errors import InputError
from memplan.core.limits import MAX_NESTING, MAX_NODES, MAX_TENSORS
from memplan.core.text import quoted
from memplan.spec.document import Fields, Items, Key, Node, too_deep, too_many_nodes
from memplan.spec.fields import FieldReader, plain_key, text
from memplan.spec.readers import too_many_tensors
from memplan.spec.readers.yaml.expressions import NAME
from memplan.spec.readers.yaml.scope import Scope
from memplan.spec.readers.yaml.values import Values

Entry = tuple[Items | Fields, Key, Node]
"""An entry's container, its index or name there, and the entry."""

_REPEAT_KEYS = frozenset({"repeat", "as", "items", "when"})


class Entries:
    def __init__(self, reader: FieldReader, scope: Scope, values: Values) -> None:
        self._reader, self._scope, self._values = reader, scope, values
        lowered = reader.document.text.lower()
        self._has_repeat, self._has_when = "repeat" in lowered, "when" in lowered
        self._nodes = reader.document.nodes
        self._weights: dict[int, int] = {}
        self._steering: dict[int, set[str]] = {}
        self._mentioned: set[int] = set()
        self._plain_keys: dict[str, str] = {}

    def of(self, node: Node, are_tensors: bool = False) -> Iterator[Entry]:
        """The entries of a list or mapping. While one is in hand, its variables are in scope."""
        if isinstance(node, str):
            raise InputError("this is not a list", "Write one entry per line, each after '- '.")
        count = len(node)
        if self._has_repeat or count > MAX_TENSORS:
            count = self._measure(node, 1, 0)
        if are_tensors and count > MAX_TENSORS:
            raise too_many_tensors(self._reader.document.place(node))
        return self._expand(node) if self._has_repeat or self._has_when else _each(node)

    def _expand(self, node: Items | Fields) -> Iterator[Entry]:
        for container, key, entry in _each(node):
            if not isinstance(entry, Fields):
                yield container, key, entry
            elif not self._is_wanted(entry):
                self._mention(entry)
            elif self._key(entry, "repeat") is None:
                yield container, key, entry
            elif loop := self._loop(entry):
                count, variable, items = loop
                if not count:
                    self._mention(items)
                for _ in self._turns(variable, count):
                    yield from self._expand(items)

    def _measure(self, node: Items | Fields, times: int, depth: int) -> int:
        """How many entries `node` expands to, found without building them.

        It is expanded `times` over; the nodes that this makes count towards the limit.
        """
        if depth > MAX_NESTING:
            raise too_deep(self._reader.document.place(node))
        total = 0
        for _, _, entry in _each(node):
            if isinstance(entry, Fields) and not self._is_wanted(entry):
                continue
            if not isinstance(entry, Fields) or self._key(entry, "repeat") is None:
                total += self._key(entry, "extend") is None
            elif (loop := self._loop(entry)) and loop[0]:
                count, variable, items = loop
                self._nodes += times * (count - 1) * self._weight(items)
                if self._nodes > MAX_NODES:
                    raise too_many_nodes(self._reader.document.place(entry))
                alike = 1 if variable in self._steered_by(items) else count
                for _ in self._turns(variable, count // alike):
                    total += alike * self._measure(items, times * alike, depth + 1)
        return total

    def _turns(self, variable: str, count: int) -> Iterator[None]:
        outer = self._scope.variables
        try:
            for turn in range(count):
                self._scope.variables = {**outer, variable: turn}
                yield
        finally:
            self._scope.variables = outer

    def _loop(self, entry: Fields) -> tuple[int, str, Items | Fields] | None:
        fields = self._reader.known(entry, _REPEAT_KEYS)
        count = self._reader.get(fields, "repeat", self._values.count)
        variable = self._reader.get(fields, "as", _variable) if "as" in fields else "i"
        items = fields.get("items", "")
        if isinstance(items, str):
            remedy = "List what to repeat under 'items'."
            self._reader.fault(fields, "repeat", "'repeat' has no list of 'items'", remedy)
        elif count is not None and variable is not None:
            return count, variable, items
        return None

    def _is_wanted(self, entry: Fields) -> bool:
        key = self._key(entry, "when")
        return key is None or bool(self._reader.get(entry, key, self._scope.condition))

    def _key(self, entry: Node, wanted: str) -> str | None:
        """How `entry` spells the key `wanted`, if it has it."""
        for key in entry if isinstance(entry, Fields) else ():
            if key not in self._plain_keys:
                self._plain_keys[key] = plain_key(key)
            if self._plain_keys[key] == wanted:
                return key
        return None

    def _weight(self, node: Items | Fields) -> int:
        if id(node) not in self._weights:
            inner = (1 + len(n) * isinstance(n, Fields) for n in _descendants(node))
            self._weights[id(node)] = sum(inner)
        return self._weights[id(node)]

    def _steered_by(self, node: Items | Fields) -> set[str]:
        """The names that decide how many entries `node` has."""
        if id(node) not in self._steering:
            self._steering[id(node)] = {
                name
                for inner in _descendants(node)
                if isinstance(inner, Fields)
                for key, value in inner.items()
                if isinstance(value, str) and plain_key(key) in ("repeat", "when")
                for name in NAME.findall(value)
            }
        return self._steering[id(node)]

    def _mention(self, node: Items | Fields) -> None:
        if id(node) not in self._mentioned:
            self._mentioned.add(id(node))
            self._scope.mention(" ".join(n for n in _descendants(node) if isinstance(n, str)))


def _each(node: Items | Fields) -> Iterator[Entry]:
    pairs = node.items() if isinstance(node, Fields) else enumerate(node)
    return ((node, key, entry) for key, entry in pairs)


def _descendants(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, str):
            pending += node.values() if isinstance(node, Fields) else node


def _variable(node: Node) -> str:
    if (name := text(node)).isidentifier() and name != "end":
        return name
    raise InputError(f"{quoted(name)} cannot name a variable", "Use a name such as i.")
