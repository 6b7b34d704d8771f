"""Reading a document's mappings key by key, gathering faults instead of stopping at the first."""

import re
from collections.abc import Callable, Set
from typing import TypeVar

from memplan.core.errors import MAX_FAULTS, Fault, InputError, LimitError, suggest
from memplan.core.text import quoted
from memplan.spec.document import Document, Fields, Items, Key, Node

T = TypeVar("T")
Word = TypeVar("Word", bound=str)

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


class AlreadyReportedError(InputError):
    """A value that cannot be read because of a fault that was reported at its source."""

    def __init__(self) -> None:
        super().__init__("", "")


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
        self._spelling: dict[tuple[int, Key], str] = {}
        for fields, key in document.repeated_keys[:MAX_FAULTS]:
            self.fault(fields, key, f"duplicate key {quoted(key)}", "Remove or rename one.")

    def fault(self, container: Items | Fields, key: Key, cause: str, remedy: str) -> None:
        """Note a fault; only the first at each place is kept. Too many end the reading."""
        self.failures += 1
        where = container.at, self._spelling.get((container.at, key), key)
        if where not in self._faults:
            self._faults[where] = cause + self.context(), remedy
        if len(self._faults) >= MAX_FAULTS or self.failures >= 20 * MAX_FAULTS:
            raise InputError.of(self.faults())

    def faults(self) -> list[Fault]:
        places = self.document.locate(self._faults) if self._faults else {}
        return [Fault(*words, places[where]) for where, words in self._faults.items()]

    def report(self, container: Items | Fields, key: Key, error: InputError) -> None:
        """Note an error that was raised while reading the value at `key`."""
        if isinstance(error, AlreadyReportedError):
            self.failures += 1
            return
        cause, remedy, place = error.faults[0]
        if place is not None:  # not about this value: the reading is being ended
            raise error
        if isinstance(error, LimitError):
            raise LimitError(
                cause, remedy, self.document.locate([(container.at, key)]).popitem()[1]
            )
        self.fault(container, key, f"{key}: {cause}" if isinstance(key, str) else cause, remedy)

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
        """`fields` under the keys' proper spelling. Unknown keys are faults."""
        if fields.keys() <= keys:
            return fields
        proper = Fields()
        proper.at = fields.at
        for written, value in fields.items():
            key = plain_key(written)
            if key in proper:
                self.fault(fields, written, f"duplicate key {quoted(key)}", "Remove one.")
            elif key in keys:
                proper[key] = value
                self._spelling[fields.at, key] = written
            elif ":" in key or "=" in key:
                self.fault(
                    fields,
                    written,
                    f"unknown key {quoted(written)}",
                    "Write 'key: value', with a space after the colon.",
                )
            else:
                self.fault(
                    fields, written, f"unknown key {quoted(written)}", suggest(key, sorted(keys))
                )
        return proper

    def get(self, fields: Fields, key: str, parse: Callable[[Node], T]) -> T | None:
        """The parsed value; None if it is absent or faulty."""
        if key not in fields:
            return None
        try:
            return parse(fields[key])
        except InputError as error:
            self.report(fields, key, error)
            return None
