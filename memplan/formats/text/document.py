"""YAML and JSON as a tree of plain text, built from libyaml's events.

No scalar is converted here: a field's type decides how it is read, so `32:1:28:28` never becomes
a base-60 number, nor `no` a boolean. Only lists and mappings know their position. That of a
scalar is found by parsing again, when a fault needs it.
"""

import json
import re
from collections.abc import Collection, Container, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import yaml

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_NESTING, MAX_NODES
from memplan.core.text import quoted
from memplan.formats.text.building import NULLS, build_tree, position_of, too_many_nodes
from memplan.formats.text.positions import place_at
from memplan.formats.text.syntax import events_of, syntax_error, too_deep
from memplan.formats.text.tree import Fields, Items, Node, Verbatim, children

Key = str | int | None
"""Within a container: a mapping's key, a list's index, or None for the container itself."""

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "bool", "seq", "map", "python/tuple")}
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.I)
_COMMENT_OR_STRING = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'""")
_LONGEST_REJOINED = 1000
_CHUNK = 1 << 16


class _Anchor(NamedTuple):
    node: Node
    weight: int
    height: int


def scalar_weight(scalar: str) -> int:
    """What each copy counts towards the limit on nodes. A long text may hold a whole list."""
    return 1 if len(scalar) <= 256 else len(scalar) // 4


class Document:
    """A parsed file. A key whose value is null counts as absent in JSON, or if it is `nullable`.

    Under the top-level keys `long_lists`, read the entries with `entries_of`.
    """

    def __init__(
        self, source: Source, nullable: Container[str] = (), long_lists: Collection[str] = ()
    ) -> None:
        self.file, self.text = source.name, source.text()
        self.start = Place(source.name, 1)
        self._nullable = nullable
        self._is_json = source.suffix == ".json" or (
            source.suffix not in (".yaml", ".yml") and bool(re.match(r'\s*\{\s*"', self.text))
        )
        if self._is_json:  # libyaml knows neither surrogate pairs nor tabs before the first brace
            self.text = _SURROGATE_PAIR.sub(_join_surrogates, self.text).replace("\t", " ")
        self._refuse_oversize()
        self.root: Node = ""
        self.repeated_keys: list[tuple[Fields, str]] = []
        self.keys: dict[str, str] = {}
        """Every key of every mapping, as written."""
        self.nodes = 0
        """How many there are once aliases are expanded."""
        self._anchors: dict[str, _Anchor] = {}
        self._heights: dict[int, int] = {}
        try:
            self.root = self._only(build_tree(self._events(), self, long_lists))
        except (yaml.YAMLError, UnicodeError) as error:
            language = "JSON" if self._is_json else "YAML"
            raise syntax_error(error, self.file, self.text, language) from error

    def close(self) -> None:
        """Let go of the text and the tree, which a reader's cycles would keep alive."""
        self.text = self.root = ""
        self.keys.clear()
        self._anchors.clear()

    def place(self, container: Items | Fields) -> Place:
        return self._place(container.at)

    def is_read_once(self, node: Node) -> bool:
        """Whether `node` is a container right below the root, which no alias can lead to again."""
        if isinstance(node, str) or isinstance(self.root, str) or node.at in self._heights:
            return False
        return any(node is child for child in children(self.root))

    def locate(self, wanted: Collection[tuple[int, Key]]) -> dict[tuple[int, Key], Place]:
        """The place of each (container's `at`, key); the container's own if it has no such key."""
        found = {(at, key): self._place(at) for at, key in wanted}
        unfinished = {at for at, key in wanted if key is not None}
        open_containers: list[list[Any]] = []  # [at, is a mapping, children so far]
        for event in self._events():
            if not unfinished:
                break
            if isinstance(event, yaml.CollectionEndEvent):
                unfinished.discard(open_containers.pop()[0])
            elif isinstance(event, yaml.NodeEvent):
                if open_containers and open_containers[-1][0] in unfinished:
                    parent, is_mapping, child = open_containers[-1]
                    open_containers[-1][2] += 1
                    key = getattr(event, "value", 0) if is_mapping else child
                    if (parent, key) in found and not (is_mapping and child % 2):
                        found[parent, key] = self._place(position_of(event))
                if isinstance(event, yaml.CollectionStartEvent):
                    is_mapping = isinstance(event, yaml.MappingStartEvent)
                    open_containers.append([position_of(event), is_mapping, 0])
        return found

    @cached_property
    def grouped_digits(self) -> set[str]:
        """Every `1,024` in the text: the parser does not tell it from `1, 024`."""
        return set(re.findall(r"(?<![0-9])(?=([0-9]{1,3},[0-9]{3})(?![0-9]))", self.text))

    def _refuse_oversize(self) -> None:
        """Each comma, colon and dash brings a node; counting them is far quicker than parsing."""

        def too_many_in(text: str) -> bool:
            marks = (",", ": ", ":\n", "- ")
            return len(text) > MAX_NODES and sum(map(text.count, marks)) > MAX_NODES

        if too_many_in(self.text) and too_many_in(_COMMENT_OR_STRING.sub("", self.text)):
            raise too_many_nodes(self.start)

    def _events(self) -> Iterator[Any]:
        chunks = (self.text[at : at + _CHUNK] for at in range(0, len(self.text), _CHUNK))
        stream = SimpleNamespace(read=lambda size: next(chunks, ""))  # the parser copies a string
        return events_of(stream)

    def marked_scalar(self, event: Any) -> str:
        self.check_event(event, 0)
        node: str = Verbatim(event.value) if event.tag == f"{_TAG}str" else event.value
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, scalar_weight(node), 0)
        return node

    def set_unusual(self, fields: Fields, key: str, node: Node, event: Any) -> None:
        plain = isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag
        if plain and node == "" and fields and self._rejoined(fields, key):
            return
        if key in fields:
            self.repeated_keys.append((fields, key))
        elif not (plain and node in NULLS and (self._is_json or key in self._nullable)):
            fields[key] = node

    def _rejoined(self, fields: Fields, piece: str) -> bool:
        """Inside braces, a comma cuts `dims: (1, 3)` or `size: 1,024` short. Rejoin the value."""
        key = next(reversed(fields))
        value = fields[key]
        if not isinstance(value, str) or not 0 < len(value) < _LONGEST_REJOINED:
            return False
        if value.count("(") <= value.count(")") and not (value[-1] + piece[:1]).isdecimal():
            return False
        tight = f"{value.rpartition(',')[2].strip('( ')},{piece[:3]}" in self.grouped_digits
        fields[key] = f"{value},{'' if tight else ' '}{piece}"
        return True

    def merged(self, fields: Fields) -> Fields:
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

    def add_anchor(self, name: str, node: Items | Fields, weight: int) -> None:
        self._heights[node.at] = height = self._height(node)
        self._anchors[name] = _Anchor(node, weight, height)

    def _height(self, node: Node) -> int:
        if isinstance(node, str):
            return 0
        return self._heights.get(node.at) or 1 + max(map(self._height, children(node)), default=0)

    def follow_alias(self, event: Any, depth: int) -> _Anchor:
        if event.anchor not in self._anchors:
            raise InputError(
                f"alias {quoted('*' + event.anchor)} refers to no complete value above it",
                "Put '&name' on an earlier value, or quote text that starts with '*'.",
                self._place(position_of(event)),
            )
        anchor = self._anchors[event.anchor]
        self.check_event(event, depth + anchor.height)
        return anchor

    def check_event(self, event: Any, depth: int) -> None:
        place, tag = self._place(position_of(event)), getattr(event, "tag", None)
        if depth > MAX_NESTING:
            raise too_deep(place)
        if tag and tag not in _PLAIN_TAGS:
            raise InputError(
                f"tag {quoted(tag)} is not supported",
                "Write the value itself, or quote text that starts with '!'.",
                place,
            )

    def _only(self, documents: Items) -> Node:
        filled = [document for document in documents if document != ""]
        if len(filled) > 1:
            second = filled[1]
            raise InputError(
                f"the file holds {len(filled):,} YAML documents",
                "Remove the '---' between them, or save each in a file of its own.",
                self.start if isinstance(second, str) else self.place(second),
            )
        if not filled:
            raise InputError(
                "the file holds nothing but comments", "Check how it was written.", self.start
            )
        return filled[0]

    def _place(self, at: int) -> Place:
        return place_at(self.file, at)


def _join_surrogates(match: re.Match[str]) -> str:
    return match[0] if len(match[0]) == 2 else str(json.loads(f'"{match[0]}"'))
