"""Finding the line of an input whose edit most likely changed a tensor.

A tensor lives longer because an operator reads it later, and it grows because a symbol did. Those
lines are in a pull request's diff, and the tensor's own declaration often is not.
"""

import re
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from memplan.core.errors import Place
from memplan.core.text import quoted
from memplan.formats.text.document import Document, Key
from memplan.formats.text.tree import Fields, Items, Node, children
from memplan.pool.declarations import OUTPUT
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec
from memplan.workflows.diff.changes import Change, Diff

_WORD = re.compile(r"\w+")


class Edit(NamedTuple):
    place: Place | None
    sentence: str = ""
    """What stands there, if that is not the tensor's declaration."""
    is_symbol: bool = False


class Edits:
    """`spec` is the input as it was read, and `schedule` as it was planned."""

    def __init__(self, spec: Spec, schedule: Schedule, diff: Diff, given: Container[str]) -> None:
        """The symbols in `given` have their values from options, and not from the file."""
        self._spec, self._schedule = spec, schedule
        old, new = diff.old.symbols, diff.new.symbols
        self._changed = {
            name: f"The symbol {quoted(name)} is {value}, and was {old[name]}."
            for name, value in new.items()
            if old.get(name, value) != value and name not in given
        }

    def of(self, change: Change) -> Edit:
        if (tensor := self._schedule.index.get(change.name)) is None:
            return Edit(None)
        if "longer" in change.kinds and (use := self._extending_use(change, tensor)):
            return use
        place = self._schedule.requests[tensor].place
        if not (path := self._path_to(place)):
            return Edit(place)
        *outer, declaration = path
        loops = [each[key] for each in outer for key in _keys(each, "repeat", "when")]
        if symbol := self._symbol_in([declaration, *loops]):
            return symbol
        keys = ["dims", "shape", "size"] if "resized" in change.kinds else []
        keys += ["exec_order", "lifespan"] if "longer" in change.kinds else []
        return Edit(self._line_in(declaration, keys) or place)

    def _extending_use(self, change: Change, tensor: int) -> Edit | None:
        """The use at that end of the lifetime which has moved further out."""
        schedule, old, new = self._schedule, change.old, change.new
        if not old or not new or new.first is None or new.last is None:
            return None
        is_later = old.last is None or new.last - old.last >= (old.first or 0) - new.first
        step = new.last if is_later else new.first
        group = schedule.members(int(schedule.groups.per_tensor("root")[tensor]))
        if 0 < step <= len(schedule.ops):
            op, names = schedule.ops[step - 1], {member.name for member in group}
            for verb, alias, used in (
                ("reads", "inputs", op.reads),
                ("writes", "outputs", op.writes),
            ):
                for name in filter(names.__contains__, used):
                    path = self._path_to(op.place)
                    line = self._line_in(path[-1], (verb, alias), name) if path else None
                    sentence = f"Operator {quoted(op.name)} {verb} {quoted(name)} at step {step}."
                    return Edit(line or op.place, sentence)
        for output in (member for member in group if is_later and member.held == OUTPUT):
            root = self._document.root if self._document else None
            line = self._line_in(root, ("outputs",), output.name) if root else None
            sentence = f"{quoted(output.name)} is an output, so it lives to the end."
            return Edit(line or output.place, sentence)
        return None

    def _symbol_in(self, nodes: Sequence[Node]) -> Edit | None:
        """The changed symbol that these use. If it follows from another one, that one instead."""
        assert self._document
        root = self._document.root
        for symbols in (root[key] for key in _keys(root, "symbols") if isinstance(root, Fields)):
            if not isinstance(symbols, Fields):
                continue
            waiting = {key.strip(): key for key in symbols if key.strip() in self._changed}
            found = None
            while name := next((w for node in nodes for w in _words(node) if w in waiting), None):
                found = waiting.pop(name)
                nodes = [symbols[found]]
            if found:
                return Edit(self._locate(symbols, found), self._changed[found.strip()], True)
        return None

    @cached_property
    def _document(self) -> Document | None:
        """A spec's text is parsed again here, since a reader keeps only where each entry starts."""
        spec = self._spec
        return Document(spec.source) if spec.source and spec.format == "yaml" else None

    @cached_property
    def _mappings(self) -> dict[Place, tuple[Fields, ...]]:
        """By its place, each mapping of the document, after those that hold it."""
        found: dict[Place, tuple[Fields, ...]] = {}
        seen = set[int]()

        def visit(document: Document, node: Node, outer: tuple[Fields, ...]) -> None:
            if isinstance(node, str) or id(node) in seen:
                return
            seen.add(id(node))
            if isinstance(node, Fields):
                found[document.place(node)] = outer = (*outer, node)
            for child in children(node):
                visit(document, child, outer)

        if self._document:
            visit(self._document, self._document.root, ())
        return found

    def _path_to(self, place: Place | None) -> tuple[Fields, ...]:
        return self._mappings.get(place, ()) if place else ()

    def _line_in(self, node: Node, keys: Sequence[str], item: str = "") -> Place | None:
        """The line of the first of these keys in a mapping, or that of an item in its list."""
        assert self._document
        if not isinstance(node, Fields) or not (key := next(_keys(node, *keys), None)):
            return None
        value = node[key]
        if isinstance(value, Items) and item in value:
            place = self._locate(value, value.index(item))
        else:
            place = self._locate(node, key)
        start = self._document.place(node)
        return start if place.line == start.line else place

    def _locate(self, container: Items | Fields, key: Key) -> Place:
        assert self._document
        return self._document.locate([(container.at, key)])[container.at, key]


def _keys(node: Node, *wanted: str) -> Iterator[str]:
    """The mapping's keys among these, as they are written."""
    keys = node if isinstance(node, Fields) else ()
    return (key for key in keys if key.strip().lower() in wanted)


def _words(node: Node) -> Iterator[str]:
    if isinstance(node, str):
        yield from _WORD.findall(node)
    else:
        for child in children(node):
            yield from _words(child)
