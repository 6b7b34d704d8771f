"""Refusing a spec that writes out too many tensors, in far less time than parsing it would take.

Each tensor has `dims` or `size`. Those keys are counted in the text, less any that `when` or
`repeat` might drop, so the count is never too high. The exact one comes after parsing.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_TENSORS
from memplan.formats.base import too_many_tensors
from memplan.formats.text.document import Document
from memplan.formats.text.fields import FieldReader
from memplan.formats.yaml.scope import Scope

_KEY_END = r"""["']? *:"""
_NOT_A_NAME = r"""(?!\s*(?:\{|["']?[a-z_]+["']?:))"""
_BRACKET = re.compile(r"""[][{}]|"[^"\n]*"|'[^'\n]*'|#.*""")
_MOST_CONDITIONS = 1000
_SIZE_KEYS = ("dims", "shape", "size", "bytes")


def refuse_too_many_tensors(source: Source, overrides: Mapping[str, int]) -> None:
    if len(source.data) <= len("size:1") * MAX_TENSORS:
        return
    text = whole = source.text()
    if sum(map(text.count, _SIZE_KEYS)) <= MAX_TENSORS:
        return
    if section := re.search(r"(?:\A|\n)tensors *:(?= *[#\n])", text):
        text = text[section.end() : _value_end(text, section)]
    count = -len(_SIZE_KEYS) if "symbols" in text else 0  # symbols may have these names too
    lowered = text.lower()
    if "when" in lowered or "repeat" in lowered:
        holds = _condition_test(Source(source.name, _symbols_in(whole).encode()), overrides)
        if _doubtful(text, "repeat", holds) + (doubtful := _doubtful(text, "when", holds)):
            if "items" in lowered:
                text = _without_items(text, lowered)
                doubtful = _doubtful(text, "when", holds)
            count -= doubtful
    if "#" in text:
        text = re.sub("#.*", "", text)
    count += sum(len(_keys(key, _NOT_A_NAME).findall(text)) for key in _SIZE_KEYS)
    if count > MAX_TENSORS:
        raise too_many_tensors(Place(source.name, 1))


def _keys(word: str, value: str = "") -> re.Pattern[str]:
    """A pattern that starts with plain text is searched for many times faster."""
    return re.compile(rf"{word}(?<!\w{word}){_KEY_END}{value}")


def _doubtful(text: str, key: str, holds: Callable[[str], bool]) -> int:
    """How many of these keys have a value that is not known to be true, or above 0."""
    values = Counter(_keys(key, r""" *["']?([^,}\n"'#]*)""").findall(text))
    certain = sum(count for words, count in values.most_common(_MOST_CONDITIONS) if holds(words))
    return len(_keys(key).findall(text.lower())) - certain


def _condition_test(symbols: Source, overrides: Mapping[str, int]) -> Callable[[str], bool]:
    try:
        reader = FieldReader(Document(symbols))
        scope = Scope(reader, overrides)
        reader.get(reader.top({"symbols"}, ""), "symbols", scope.declare)
    except InputError:
        return lambda words: False

    def holds(words: str) -> bool:
        with suppress(InputError):
            return scope.condition(words)
        return False

    return holds


def _symbols_in(text: str) -> str:
    """A spec that has only this one's `symbols`."""
    key = _keys("symbols").search(text)
    return "symbols: " + (text[key.end() : _value_end(text, key)] if key else "{}")


def _without_items(text: str, lowered: str) -> str:
    kept, done, pattern = [], 0, _keys("items")
    while key := pattern.search(lowered, done):
        kept.append(text[done : key.start()])
        done = _value_end(text, key)
    return "".join([*kept, text[done:]])


def _value_end(text: str, key: re.Match[str]) -> int:
    """A position at or past the end of the list or mapping that follows a key."""
    if re.compile(r"\s*[\[{]").match(text, key.end()):
        depth = 0
        for token in _BRACKET.finditer(text, key.end()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth and token[0] in "]}":
                return token.end()
        return len(text)
    indent = key.start() - text.rfind("\n", 0, key.start() + 1) - 1
    outer = rf"\n {{0,{indent - 1}}}[^\s#]" if indent > 0 else r"\n[^\s#-]"
    end = re.compile(outer).search(text, key.end())
    return end.start() if end else len(text)
