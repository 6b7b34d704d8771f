"""The nodes of a YAML or JSON document, and the loop that builds them from libyaml's events.

That loop is most of the time that reading a large spec takes, so this module is compiled.
"""

import marshal
from array import array
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeAlias

import yaml

from memplan.core.errors import InputError, LimitError, Place
from memplan.core.limits import MAX_NESTING, MAX_NODES
from memplan.formats.text.positions import position_at
from memplan.formats.text.syntax import QUOTE_BRACES

BATCH_ENTRIES = 512
_LONGEST_PACKED = 16
NULLS = frozenset({"null", "Null", "NULL", "~"})
Node: TypeAlias = "str | Items | Fields"


class Verbatim(str):
    """A scalar tagged `!!str`. As a name it keeps its outer spaces and its braces."""


class Items(list[Node]):
    __slots__ = ("at",)
    at: int


class Fields(dict[str, Node]):
    __slots__ = ("at",)
    at: int


def children(node: Items | Fields) -> Iterable[Node]:
    return node.values() if isinstance(node, Fields) else node


def position_of(event: Any) -> int:
    mark = event.start_mark
    return position_at(mark.line, mark.column)  # type: ignore[no-any-return]


class Batch:
    """Consecutive entries of a long list or mapping, stored by column in a tenth of the memory.

    It stands in the place of each of them. All are mappings of scalars and short lists of scalars.
    """

    def __init__(
        self,
        names: list[str] | None,
        positions: list[int],
        keys: set[str],
        packed: bytes | memoryview,
    ) -> None:
        self.names = names
        """The entries' own keys, if they are those of a mapping."""
        self.positions, self.keys, self._packed = array("q", positions), keys, packed

    def columns(self) -> dict[str, list[Any]]:
        """By key, each entry's value: text, a tuple of texts, or None if it lacks the key."""
        return dict(marshal.loads(self._packed)[0])

    def entries(self) -> list[Fields]:
        columns, list_positions = marshal.loads(self._packed)
        entries = [Fields() for _ in self.positions]
        for entry, at in zip(entries, self.positions, strict=True):
            entry.at = at
        for key, column in columns.items():
            places = iter(list_positions[key])
            for entry, value in zip(entries, column, strict=True):
                if type(value) is tuple:
                    value = Items(value)
                    value.at = next(places)
                if value is not None:
                    entry[key] = value
        return entries


def _pack(container: Any, slots: list[Any]) -> bool:
    """Put a `Batch` in the place of these entries, if they are simple enough for one."""
    columns: dict[str, Any] = {}
    list_positions: dict[str, Any] = {}
    positions, count = [], len(slots)
    for row in range(count):
        entry = container[slots[row]]
        if type(entry) is not Fields or slots[row] == "<<":
            return False
        positions.append(entry.at)
        value: Any
        for key, value in entry.items():
            if key not in columns:
                columns[key], list_positions[key] = [None] * count, []
            if type(value) is Items and len(value) <= _LONGEST_PACKED:
                list_positions[key].append(value.at)
                value = tuple(value)
            columns[key][row] = value
    try:
        packed = marshal.dumps((columns, list_positions))
    except ValueError:  # it takes no subclass, and so no node but plain text
        return False
    batch = Batch(slots if type(container) is Fields else None, positions, set(columns), packed)
    for slot in slots:
        container[slot] = batch
    return True


def build_tree(events: Iterator[Any], document: Any, long_lists: Container[str]) -> Items:
    """The file's documents. Whatever is rare is left to the `Document`.

    The entries under the top-level keys `long_lists` are packed into batches as they come.
    """
    scalar, alias = yaml.ScalarEvent, yaml.AliasEvent
    mapping_start, mapping_end = yaml.MappingStartEvent, yaml.MappingEndEvent
    list_start, list_end = yaml.SequenceStartEvent, yaml.SequenceEndEvent
    keys, values = document.keys, dict[str, str]()  # one copy of each text, to save memory
    unusual = {"", *NULLS}
    documents = Items()
    parent: Any = documents
    key: Any = None  # in a mapping, the key that awaits its value
    in_mapping, nodes, depth = False, 0, 0
    outer: list[tuple[Any, Any, bool, str | None, int]] = []
    is_long, unpacked = False, list[Any]()

    for event in events:
        kind = type(event)
        if kind is scalar:
            nodes += 1
            node = event.value
            if event.anchor or event.tag:
                node = document.marked_scalar(event)
            elif key is not None or not in_mapping:
                node = values.setdefault(node, node)
        elif kind is mapping_start or kind is list_start:
            if depth == MAX_NESTING or event.tag:
                document.check_event(event, depth + 1)
            if depth == 1:
                is_long, unpacked = key in long_lists and not event.anchor and not outer[0][3], []
            outer.append((parent, key, in_mapping, event.anchor, nodes))
            in_mapping, key = kind is mapping_start, None
            parent = Fields() if in_mapping else Items()
            parent.at = position_of(event)
            nodes += 1
            depth += 1
            continue
        elif kind is mapping_end or kind is list_end:
            if nodes > MAX_NODES:
                raise too_many_nodes(document.place(parent))
            node = document.merged(parent) if in_mapping and "<<" in parent else parent
            parent, key, in_mapping, anchor, before = outer.pop()
            depth -= 1
            if anchor:
                document.add_anchor(anchor, node, nodes - before)
        elif kind is alias:
            node, weight, _ = document.follow_alias(event, depth - (key == "<<"))
            nodes += weight
        else:
            continue

        if not in_mapping:
            parent.append(node)
        elif key is None:
            if not isinstance(node, str):
                raise InputError("a key must be text", QUOTE_BRACES, document.place(node))
            key = keys.setdefault(node, node)
            continue
        elif key in parent or (kind is scalar and node in unusual):
            document.set_unusual(parent, key, node, event)
            key = None
            continue
        else:
            parent[key] = node
        if depth == 2 and is_long:
            unpacked.append(key if in_mapping else len(parent) - 1)
            if kind is mapping_end and (more := document.put_run(parent, node)):
                nodes, unpacked = before + more - in_mapping, []
            if len(unpacked) == BATCH_ENTRIES:
                if _pack(parent, unpacked):
                    values.clear()
                unpacked = []
        key = None
    document.nodes = nodes
    return documents


def too_many_nodes(place: Place) -> LimitError:
    return LimitError(
        f"the file expands to more than {MAX_NODES:,} values",
        "Check its aliases and repeat counts.",
        place,
    )
