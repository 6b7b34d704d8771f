"""YAML and JSON as a tree of plain text, built from libyaml's events.

No scalar is converted here: a field's type decides how it is read, so `32:1:28:28` never becomes
a base-60 number, nor `no` a boolean. Only lists and mappings know their position. That of a
scalar is found by parsing again, when a fault needs it.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import yaml

from memplan.core.errors import InputError, LimitError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_NESTING, MAX_NODES
from memplan.core.text import quoted

Node: TypeAlias = "str | Items | Fields"
Key = str | int | None
"""Within a container: a mapping's key, a list's index, or None for the container itself."""

_COLUMN_BITS = 29
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "bool", "seq", "map")}


class Verbatim(str):
    """A scalar tagged `!!str`. As a name it keeps its outer spaces and its braces."""


class Items(list[Node]):
    __slots__ = ("at",)
    at: int


class Fields(dict[str, Node]):
    __slots__ = ("at",)
    at: int


def too_many_nodes(place: Place) -> LimitError:
    return LimitError(
        f"the file expands to more than {MAX_NODES:,} values",
        "Check its aliases and repeat counts.",
        place,
    )


def too_deep(place: Place) -> LimitError:
    return LimitError(f"nesting goes deeper than {MAX_NESTING} levels", "Flatten it.", place)


class Document:
    """A parsed file. In JSON, a key whose value is null counts as absent."""

    def __init__(self, source: Source) -> None:
        self.file, self.text = source.name, source.text()
        self.start = Place(source.name, 1)
        self._is_json = source.suffix == ".json"
        if self._is_json:  # libyaml knows neither surrogate pairs nor tabs before the first brace
            self.text = _SURROGATE_PAIR.sub(_join_surrogates, self.text).replace("\t", " ")
        self.repeated_keys: list[tuple[Fields, str]] = []
        self._anchors: dict[str, tuple[Node, int]] = {}
        self.nodes = 0
        """How many there are once aliases are expanded."""
        try:
            self.root = self._build()
        except yaml.YAMLError as error:
            raise self._syntax_error(error) from error

    def place(self, container: Items | Fields) -> Place:
        return self._place(container.at)

    def locate(self, wanted: Collection[tuple[int, Key]]) -> dict[tuple[int, Key], Place]:
        """The place of each (container's `at`, key); the container's own if it has no such key."""
        found = {(at, key): self._place(at) for at, key in wanted}
        open_containers: list[list[Any]] = []  # [at, is a mapping, children so far]
        containers, last = {at for at, _ in wanted}, max((at for at, _ in wanted), default=-1)
        for event in self._events():
            if isinstance(event, yaml.CollectionEndEvent):
                containers.discard(open_containers.pop()[0])
            elif isinstance(event, yaml.NodeEvent):
                at = _position(event)
                if at > last and not any(entry[0] in containers for entry in open_containers):
                    break
                if open_containers:
                    parent, is_mapping, child = open_containers[-1]
                    open_containers[-1][2] += 1
                    key = getattr(event, "value", 0) if is_mapping else child
                    if (parent, key) in found and not (is_mapping and child % 2):
                        found[parent, key] = self._place(at)
                if isinstance(event, yaml.CollectionStartEvent):
                    open_containers.append([at, isinstance(event, yaml.MappingStartEvent), 0])
        return found

    @cached_property
    def grouped_digits(self) -> set[str]:
        """Every `1,024` in the text: the parser does not tell it from `1, 024`."""
        return set(re.findall(r"(?<![0-9])(?=([0-9]{1,3},[0-9]{3})(?![0-9]))", self.text))

    def _events(self) -> Iterator[Any]:
        loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(self.text)
        return iter(loader.get_event, None)

    def _build(self) -> Node:
        scalar, shared_keys = yaml.ScalarEvent, dict[str, str]()
        documents = Items()
        parent: Any = documents
        key: Any = None  # in a mapping, the key that awaits its value
        in_mapping, nodes = False, 0
        outer: list[tuple[Any, Any, bool, str | None, int]] = []
        for event in self._events():
            kind = type(event)
            if kind is scalar:
                node = event.value
                nodes += 1
                if event.anchor or event.tag:
                    self._check_tag(event)
                    node = Verbatim(node) if event.tag == "tag:yaml.org,2002:str" else node
                    self._anchors[event.anchor] = node, 1
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if len(outer) == MAX_NESTING:
                    raise too_deep(self._place(_position(event)))
                if event.tag:
                    self._check_tag(event)
                outer.append((parent, key, in_mapping, event.anchor, nodes))
                in_mapping, key, mark = kind is yaml.MappingStartEvent, None, event.start_mark
                parent = Fields() if in_mapping else Items()
                parent.at = mark.line << _COLUMN_BITS | mark.column
                nodes += 1
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                node = self._merged(parent) if in_mapping and "<<" in parent else parent
                parent, key, in_mapping, anchor, before = outer.pop()
                if anchor:
                    self._anchors[anchor] = node, nodes - before
                if nodes > MAX_NODES:
                    raise too_many_nodes(self.place(node))
            elif kind is yaml.AliasEvent:
                node, weight = self._alias(event)
                nodes += weight
            else:
                continue
            if not in_mapping:
                parent.append(node)
            elif key is None:
                if not isinstance(node, str):
                    raise self._complex_key(node)
                key = shared_keys.setdefault(node, node)
            else:
                if node == "" or node == "null" or key in parent:
                    self._set_unusual(parent, key, node, event)
                else:
                    parent[key] = node
                key = None
        self.nodes = nodes
        return self._only(documents)

    def _set_unusual(self, fields: Fields, key: str, node: Node, event: Any) -> None:
        plain = isinstance(event, yaml.ScalarEvent) and not event.style
        if plain and node == "null" and self._is_json:
            return
        if plain and node == "" and fields:
            # Inside braces, a comma cuts `dims: (1, 3)` or `size: 1,024` short. Rejoin the value.
            last_key = next(reversed(fields))
            value = fields[last_key]
            if isinstance(value, str) and (
                value.count("(") > value.count(")") or (value[-1:] + key[:1]).isdecimal()
            ):
                tight = f"{value.rpartition(',')[2].strip('( ')},{key[:3]}" in self.grouped_digits
                fields[last_key] = f"{value},{'' if tight else ' '}{key}"
                return
        if key in fields:
            self.repeated_keys.append((fields, key))
        else:
            fields[key] = node

    def _merged(self, fields: Fields) -> Fields:
        bases = fields.pop("<<")
        for base in bases if isinstance(bases, Items) else [bases]:
            if not isinstance(base, Fields):
                raise InputError(
                    "'<<' merges something that is not a mapping",
                    "Give it the alias of a mapping, as in '<<: *name'.",
                    self.place(fields),
                )
            for key, value in base.items():
                fields.setdefault(key, value)
        return fields

    def _alias(self, event: Any) -> tuple[Node, int]:
        if event.anchor not in self._anchors:
            raise InputError(
                f"alias {quoted('*' + event.anchor)} has no finished anchor before it",
                "Put '&name' on an earlier value, or quote text that starts with '*'.",
                self._place(_position(event)),
            )
        return self._anchors[event.anchor]

    def _check_tag(self, event: Any) -> None:
        if event.tag and event.tag not in _PLAIN_TAGS and event.tag != _TUPLE_TAG:
            raise InputError(
                f"tag {quoted(event.tag)} is not supported",
                "Write the value itself, or quote text that starts with '!'.",
                self._place(_position(event)),
            )

    def _complex_key(self, node: Items | Fields) -> InputError:
        return InputError("a key must be text", _QUOTE_BRACES, self.place(node))

    def _only(self, documents: Items) -> Node:
        filled = [document for document in documents if document != ""]
        if len(filled) > 1:
            second = filled[1]
            raise InputError(
                f"the file holds {len(filled)} YAML documents",
                "Remove the '---' between them, or save each in a file of its own.",
                Place(self.file) if isinstance(second, str) else self.place(second),
            )
        if not filled:
            raise InputError("the file is empty", "It has only comments.", Place(self.file))
        return filled[0]

    def _syntax_error(self, error: yaml.YAMLError) -> InputError:
        if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
            control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", self.text)
            return InputError(
                f"the file holds the control character {quoted(control[0] if control else '?')}",
                "Remove it, or write it as an escape inside double quotes.",
                Place(self.file, self.text.count("\n", 0, control.start() if control else 0) + 1),
            )
        row = error.problem_mark.line
        place = Place(self.file, row + 1, error.problem_mark.column + 1)
        line = "".join(self.text.split("\n", row + 1)[row : row + 1])[:10_000]
        if re.match(r" *\t", line):
            return InputError("a tab is used as indentation", "Indent YAML with spaces.", place)
        remedy = "Check the indentation, brackets and quotes here and just above."
        if error.context_mark and error.context_mark.line != row:
            remedy = (
                f"Check indentation, brackets and quotes from line {error.context_mark.line + 1}."
            )
        if re.search(r"\w\{[^{}:]*\}", line) and not re.search(r"[\"'][^\"']*\w\{", line):
            remedy = _QUOTE_BRACES
        return InputError(
            f"invalid {'JSON' if self._is_json else 'YAML'}: {error.problem}", remedy, place
        )

    def _place(self, at: int) -> Place:
        return Place(self.file, (at >> _COLUMN_BITS) + 1, (at & (1 << _COLUMN_BITS) - 1) + 1)


_TUPLE_TAG = "tag:yaml.org,2002:python/tuple"  # what yaml.dump writes for a shape
_QUOTE_BRACES = 'Put a name that holds braces in quotes, as in "h{i}".'
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.I)


def _join_surrogates(match: re.Match[str]) -> str:
    return match[0] if len(match[0]) == 2 else str(json.loads(f'"{match[0]}"'))


def _position(event: Any) -> int:
    return int(event.start_mark.line << _COLUMN_BITS | event.start_mark.column)
