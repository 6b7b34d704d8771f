"""Lists whose entries may be repeated (`repeat`) or dropped (`when`)."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from memplan.core.errors import InputError
from memplan.core.limits import MAX_NODES, MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.base import too_many_tensors
from memplan.formats.text.document import (
    Fields,
    Items,
    Key,
    Node,
    Verbatim,
    children,
    scalar_weight,
    too_many_nodes,
)
from memplan.formats.text.fields import FieldReader, text
from memplan.formats.yaml.expressions import NAME
from memplan.formats.yaml.scope import Scope
from memplan.formats.yaml.values import Values, unbracketed

Entry = tuple[Items | Fields, Key, Node]
"""An entry's container, its index or name there, and the entry."""

REPEAT_KEYS = frozenset({"repeat", "as", "items", "when"})
_FAILURES_PER_LOOP = 500


class _Loop(NamedTuple):
    turns: int
    variable: str
    items: Items | Fields


class _Survey(NamedTuple):
    """What a container holds, at any depth."""

    weight: int
    steering: frozenset[str]
    """The names that decide how many entries it has."""
    overrides: frozenset[str]
    """The symbols given by `--set` that it mentions."""


class Entries:
    def __init__(self, reader: FieldReader, scope: Scope, values: Values) -> None:
        self._reader, self._scope, self._values = reader, scope, values
        self.losses = 0
        """Rises whenever a fault keeps entries from being read at all."""
        self._nodes = reader.document.nodes
        self._surveys: dict[int, _Survey] = {}
        self._spellings: dict[str, list[str]] = {"repeat": [], "when": [], "extend": []}
        for key in reader.document.keys:
            if (plain := key.strip().lower()) in self._spellings:
                self._spellings[plain].append(key)

    def check_size(self, node: Node, are_tensors: bool = False) -> None:
        """Refuse a top-level list that expands past a limit, without building its entries."""
        if isinstance(node, str):
            return
        most = MAX_TENSORS if are_tensors else MAX_NODES
        if (self._spellings["repeat"] or len(node) > most) and self._count(node, 1, most) > most:
            raise too_many_tensors(self._reader.document.place(node))

    def of(self, node: Node) -> Iterator[Entry]:
        """The entries of a list or mapping. While one is in hand, its variables are in scope."""
        if isinstance(node, str):
            self.losses += 1
            raise InputError("this is not a list", "Write one entry per line, each after '- '.")
        return (
            self._expand(node)
            if self._spellings["repeat"] or self._spellings["when"]
            else _each(node)
        )

    def mappings(self, node: Node, keys: Set[str], example: str) -> Iterator[tuple[Fields, bool]]:
        """Each entry as `mapping` gives it, and whether its keys were all sound.

        A top-level list is emptied on the way, since a large one takes much memory.
        """
        is_spent = self._reader.document.is_read_once(node)
        for container, key, entry in self.of(node):
            failures = self._reader.failures
            if (fields := self.mapping((container, key, entry), keys, example)) is not None:
                yield fields, self._reader.failures == failures
            if is_spent and container is node:
                container[key] = ""  # type: ignore[index]

    def mapping(self, found: Entry, keys: Set[str], example: str) -> Fields | None:
        """An entry's fields. Where the entries are a mapping's, its key becomes its `name`."""
        container, key, entry = found
        if not isinstance(entry, Fields):
            self.losses += 1
            self._reader.fault(container, key, "this entry is not a mapping", f"Write {example}.")
            return None
        fields = self._reader.known(entry, keys)
        if not isinstance(key, str) or "extend" in fields:
            return fields
        named = Fields({"name": key, **fields})
        named.at = fields.at
        if not isinstance(name := named["name"], str) or name.strip() != key.strip():
            cause = f"{quoted(key)} has another 'name' among its keys"
            self._reader.fault(fields, "name", cause, "Remove 'name'.")
        return named

    def names(self, node: Node) -> tuple[str, ...]:
        """A list of names, which may use `repeat`; or names in one text, between commas."""
        name = self._values.name
        if isinstance(node, Verbatim):
            return (name(node),)
        if isinstance(node, str):
            return tuple(map(name, unbracketed(text(node)).split(",")))
        if isinstance(node, Fields):
            raise InputError("this is not a list of names", "Write [a, b].")
        if Fields not in map(type, node):
            return tuple(map(name, node))
        return tuple([name(entry) for _, _, entry in self.of(node)])

    def _expand(self, node: Items | Fields) -> Iterator[Entry]:
        for container, key, entry in _each(node):
            if not isinstance(entry, Fields):
                yield container, key, entry
            elif not self._is_wanted(entry):
                self._scope.mention(self._survey(entry).overrides)
            elif self._key(entry, "repeat") is None:
                yield container, key, entry
            elif loop := self._loop(entry):
                self._scope.mention(self._survey(loop.items).overrides if not loop.turns else ())
                for _ in self._turns(loop.variable, loop.turns):
                    yield from self._expand(loop.items)

    def _count(self, node: Items | Fields, times: int, most: int) -> int:
        """How many entries `node` expands to, or some number above `most`.

        It is itself expanded `times` over; the nodes that this makes count towards their limit.
        """
        total = 0
        for entry in children(node):
            if total > most:
                break
            if not isinstance(entry, Fields):
                total += 1
            elif not self._is_wanted(entry):
                continue
            elif self._key(entry, "repeat") is None:
                total += self._key(entry, "extend") is None
                for value in entry.values():  # a body or a list of names may repeat too
                    if not isinstance(value, str) and Fields in map(type, children(value)):
                        self._count(value, times, MAX_NODES)
            elif (loop := self._loop(entry)) and loop.turns:
                survey = self._survey(loop.items)
                self._nodes += times * (loop.turns - 1) * survey.weight
                if self._nodes > MAX_NODES:
                    raise too_many_nodes(self._reader.document.place(entry))
                alike = 1 if loop.variable in survey.steering else loop.turns
                for _ in self._turns(loop.variable, loop.turns // alike):
                    total += alike * self._count(loop.items, times * alike, most)
                    if total > most:
                        break
        return total

    def _turns(self, variable: str, count: int) -> Iterator[None]:
        """Gives up on a loop that fails turn after turn: its first fault has said it all."""
        outer, failures = self._scope.variables, self._reader.failures
        try:
            for turn in range(count):
                if self._reader.failures - failures > _FAILURES_PER_LOOP:
                    self.losses += 1
                    return
                self._scope.variables = {**outer, variable: turn}
                yield
        finally:
            self._scope.variables = outer

    def _loop(self, entry: Fields) -> _Loop | None:
        fields = self._reader.known(entry, REPEAT_KEYS)
        turns = self._reader.get(fields, "repeat", self._values.count)
        variable = self._reader.get(fields, "as", _variable) if "as" in fields else "i"
        items = fields.get("items", "")
        if isinstance(items, str):
            remedy = "List what to repeat under 'items'."
            self._reader.fault(fields, "repeat", "'repeat' has no list of 'items'", remedy)
        elif turns is not None and variable is not None:
            return _Loop(turns if items else 0, variable, items)
        self.losses += 1
        return None

    def _is_wanted(self, entry: Fields) -> bool:
        if (key := self._key(entry, "when")) is None:
            return True
        wanted = self._reader.get(entry, key, self._scope.condition)
        self.losses += wanted is None
        return bool(wanted)

    def _key(self, entry: Fields, wanted: str) -> str | None:
        """How `entry` spells the key `wanted`, if it has it."""
        for key in self._spellings[wanted]:
            if key in entry:
                return key
        return None

    def _survey(self, node: Items | Fields) -> _Survey:
        if node.at not in self._surveys:
            weight, steering, overrides = 1, set[str](), set[str]()
            for _, key, value in _each(node):
                if isinstance(key, str):
                    weight += scalar_weight(key)
                    overrides |= self._scope.overrides_in(key)
                if isinstance(value, str):
                    weight += scalar_weight(value)
                    overrides |= self._scope.overrides_in(value)
                    if key in self._spellings["repeat"] or key in self._spellings["when"]:
                        steering.update(NAME.findall(value))
                else:
                    inner = self._survey(value)
                    weight += inner.weight
                    steering |= inner.steering
                    overrides |= inner.overrides
            self._surveys[node.at] = _Survey(weight, frozenset(steering), frozenset(overrides))
        return self._surveys[node.at]


def _each(node: Items | Fields) -> Iterator[Entry]:
    pairs = node.items() if isinstance(node, Fields) else enumerate(node)
    return ((node, key, entry) for key, entry in pairs)


def _variable(node: Node) -> str:
    if (name := text(node)).isidentifier() and name != "end":
        return name
    raise InputError(f"{quoted(name)} cannot name a variable", "Use a name such as i.")
