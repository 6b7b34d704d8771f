"""Reading a document's mappings key by key, gathering faults instead of stopping at the first."""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from functools import lru_cache
from typing import Any, TypeVar

from memplan.core.errors import (
    MAX_FAULTS,
    MAX_GATHERED,
    Fault,
    InputError,
    LimitError,
    UnavailableError,
    closest,
    suggest,
)
from memplan.core.lifespans import LIFESPAN_ADVICE
from memplan.core.text import quoted
from memplan.formats.text.document import Document, Key
from memplan.formats.text.tree import Fields, Items, Node

T = TypeVar("T")
Parsers = Mapping[str, Callable[[Node], Any]]
Word = TypeVar("Word", bound=str)

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


SYNONYMS = {
    "shape": "dims",
    "bytes": "size",
    "operators": "ops",
    "inputs": "reads",
    "input": "reads",
    "outputs": "writes",
    "output": "writes",
}
"""Other names of keys. Each is accepted wherever its key is."""

_MEANT = {
    word: keys.split()
    for words, keys in {
        "dim dimensions": "dims",
        "bytes nbytes size": "size capacity",
        "type data_type": "dtype",
        "order orders step steps": "exec_order",
        "id model": "name",
        "align": "alignment",
        "in input inputs": "reads inputs",
        "out output outputs": "writes outputs",
        "operations nodes": "ops",
        "buffers": "tensors items",
        "base": "of",
        "offset": "start",
        "start begin birth lower first_use": "first",
        "last_use": "last",
        "op op_type kind": "type",
        "params variables": "symbols",
    }.items()
    for word in words.split()
}
"""Words that people use in place of a key, and that look nothing like it."""


class AlreadyReportedError(InputError):
    """A value that cannot be read because of a fault that was reported at its source."""

    def __init__(self) -> None:
        super().__init__("", "")


@lru_cache(maxsize=256)
def plain_key(key: str) -> str:
    """`Exec Order` and `exec-order` become `exec_order`."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def text(node: Node) -> str:
    """A scalar without the spaces around it."""
    if not isinstance(node, str):
        kind = "a list" if isinstance(node, Items) else "a mapping"
        raise InputError(
            f"{kind} is given where one value belongs",
            "Give one value; quote it if it holds brackets or braces.",
        )
    if stripped := node.strip():
        return stripped
    raise InputError("the value is missing", "Give a value, or remove the key.")


def mapping(node: Node, example: str) -> Fields:
    if not isinstance(node, Fields):
        raise InputError("this is not a mapping", f"Write, for example, {example}.")
    return node


def as_boolean(word: str) -> bool | None:
    return _BOOLEANS.get(word.lower())


def boolean(node: Node) -> bool:
    if (value := as_boolean(text(node))) is None:
        raise InputError(f"{quoted(text(node))} is neither true nor false", "Write true or false.")
    return value


def choice(*words: Word) -> Callable[[Node], Word]:
    """A parser of one of `words`, in any letter case."""

    def parse(node: Node) -> Word:
        for word in words:
            if plain_key(text(node)) == word:
                return word
        raise InputError(f"{quoted(text(node))} is not known", suggest(text(node), words))

    return parse


class FieldReader:
    """Walks a `Document`. Keys match in any letter case; `faults()` lists what was wrong."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.context: Callable[[], str] = str
        """Words to add to each fault, such as the values of `repeat` variables."""
        self.failures = 0
        """Rises with every fault, even one that is not listed because it repeats another."""
        self._faults: dict[tuple[int, Key], tuple[str, str]] = {}
        self._mistakes: set[tuple[str, str]] = set()
        self._spelling: dict[tuple[int, Key], str] = {}
        for fields, key in document.repeated_keys[:MAX_FAULTS]:
            self.fault(fields, key, f"duplicate key {quoted(key)}", "Remove or rename one.")

    def fault(self, container: Items | Fields, key: Key, cause: str, remedy: str) -> None:
        """Note a fault; only the first at each place is kept. Too many end the reading."""
        self.failures += 1
        if not self.has_fault(container, key):
            self._faults[self._where(container, key)] = cause + self.context(), remedy
            self._mistakes.add(Fault(cause, remedy).mistake)
        has_enough = len(self._mistakes) >= MAX_FAULTS or len(self._faults) >= MAX_GATHERED
        if has_enough or self.failures >= MAX_FAULTS * MAX_GATHERED:
            raise InputError.of(self.faults())

    def has_fault(self, container: Items | Fields, key: Key) -> bool:
        return self._where(container, key) in self._faults

    def _where(self, container: Items | Fields, key: Key) -> tuple[int, Key]:
        return container.at, self._spelling.get((container.at, key), key)

    def faults(self) -> list[Fault]:
        places = self.document.locate(self._faults) if self._faults else {}
        return [Fault(*words, places[where]) for where, words in self._faults.items()]

    def finish(self) -> None:
        """Raise the faults noted so far, in the order of the file."""
        if faults := self.faults():
            raise InputError.of(sorted(faults, key=lambda fault: fault.place or ()))

    def report(self, container: Items | Fields, key: Key, error: InputError) -> None:
        """Note an error that was raised while reading the value at `key`."""
        if isinstance(error, AlreadyReportedError):
            self.failures += 1
            return
        cause, remedy, place = error.faults[0]
        if place is not None:  # not about this value: the reading is being ended
            raise error
        if isinstance(error, LimitError):
            where = self._where(container, key)
            raise LimitError(cause, remedy, self.document.locate([where])[where])
        written = self._where(container, key)[1]
        subject = f"{written.strip()[:60]}: " if isinstance(written, str) else ""
        self.fault(container, key, subject + cause, remedy)

    def top(self, keys: Set[str], example: str) -> Fields:
        """The document's root, which must be a mapping."""
        root = self.document.root
        if not isinstance(root, Fields):
            raise InputError(
                "the file does not hold a mapping of keys to values",
                f"Start with a key, such as {example}",
                self.document.start,
            )
        return self.known(root, keys)

    def known(self, fields: Fields, keys: Set[str]) -> Fields:
        """`fields` under the keys' proper spelling. Unknown keys are faults.

        An evident slip is still read as the key that was meant, so that its absence causes no
        further faults.
        """
        if fields.keys() <= keys:
            return fields
        proper, slips = Fields(), []
        proper.at = fields.at
        for written, value in fields.items():
            key = plain_key(written)
            if SYNONYMS.get(key) in keys:
                key = SYNONYMS[key]
            if key in proper:
                earlier = self._spelling[fields.at, key]
                cause = f"duplicate key: {quoted(written)} means the same as {quoted(str(earlier))}"
                self.fault(fields, written, cause, "Remove one.")
            elif key in keys:
                proper[key] = value
                self._spelling[fields.at, key] = written
            else:
                meant, remedy = _diagnose(key, value == "", frozenset(keys))
                self.fault(fields, written, f"unknown key {quoted(written)}", remedy)
                slips.append((meant, written))
        for meant, written in slips:
            if meant and meant not in proper:
                proper[meant] = fields[written]
                self._spelling[fields.at, meant] = written
        return proper

    def record(self, node: Node) -> Fields:
        """A mapping that may hold any keys, under their plain spelling."""
        fields = mapping(node, '{"key": value}')
        return self.known(fields, set(map(plain_key, fields)))

    def records(self, fields: Fields, key: str) -> Iterator[Fields]:
        """Each `record` in the list under `key`. In a mapping, an entry's key is its `name`."""
        entries = fields.get(key, "")
        if isinstance(entries, str):
            self.fault(fields, key, f"there is no list of {key}", f'Write "{key}": [...].')
            return
        for slot, entry in entries.items() if isinstance(entries, Fields) else enumerate(entries):
            try:
                record = self.record(entry)
            except InputError as error:
                self.report(entries, slot, error)
                continue
            if isinstance(slot, str):
                record["name"] = slot
            yield record

    def require(self, fields: Fields, key: str, parse: Callable[[Node], T]) -> T | None:
        """Like `get`, where an absent key is a fault too."""
        if key not in fields:
            self.fault(fields, None, f"{key}: the value is missing", "Give a value.")
        return self.get(fields, key, parse)

    def get(self, fields: Fields, key: str, parse: Callable[[Node], T]) -> T | None:
        """The parsed value; None if it is absent or faulty."""
        if key not in fields:
            return None
        try:
            return parse(fields[key])
        except InputError as error:
            self.report(fields, key, error)
            return None

    def get_all(self, fields: Fields, parsers: Parsers) -> dict[str, Any]:
        """The parsed value of each key that has a parser, unless it is faulty."""
        found = {}
        for key, node in fields.items():
            if key in parsers:
                try:
                    found[key] = parsers[key](node)
                except InputError as error:
                    self.report(fields, key, error)
        return found


@lru_cache(maxsize=256)
def _diagnose(key: str, is_bare: bool, keys: frozenset[str]) -> tuple[str | None, str]:
    """The key that an unknown one evidently stands for, if any, and the remedy."""
    if ":" in key or "=" in key:
        return None, "Write 'key: value', with a space after the colon."
    if "lifespan" in keys and key in LIFESPAN_ADVICE:
        return None, f"Remove it. {LIFESPAN_ADVICE[key]}"
    if "last" in keys and key in ("lifetime", "life", "live", "end", "stop", "death", "upper"):
        return None, (
            "Give the first and last step at which the tensor is live, as in 'first: 2, last: 5'. "
            "Both are included. For the whole run, write 'lifespan: max'."
        )
    if "symbols" in keys and key in ("batch", "batch_size", "seq", "seq_len"):
        return None, f"Write 'symbols: {{{key}: N}}', and use {key} in the tensors' dims."
    synonyms = (meant for meant in _MEANT.get(key, ()) if meant in keys)
    if meant := next(synonyms, None) or closest(key, sorted(keys), 0.75):
        return meant, f"Did you mean {quoted(meant)}?"
    if is_bare:
        return None, "If it continues a list, put the list in brackets, as in [a, b]."
    return None, suggest(key, sorted(keys))


def require_version(reader: FieldReader, kind: str, known: int, key: str = "version") -> None:
    """A newer format may have any keys, so say only that it is newer. The key is optional."""
    root = reader.document.root
    if not isinstance(root, Fields):
        return
    for written in root:
        version = reader.get(root, written, text) if plain_key(written) == key else None
        if version is not None and version not in (str(known), f"{known}.0"):
            raise UnavailableError(
                f"the {kind} has {key} {quoted(version)}; this memplan reads {known}",
                f"Upgrade memplan. In a file that you wrote yourself, write '{key}: {known}'.",
                reader.document.locate([(root.at, written)])[root.at, written],
            )
