"""The lists of numbers and the strings in C source, as the bytes that a compiler makes of them."""

import re
from binascii import unhexlify
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.formats.c.code import Code
from memplan.formats.c.literals import integer, string_bytes
from memplan.formats.c.preprocessor import CONDITIONALS

_LIST = re.compile(rf"\{{{CONDITIONALS.pattern}(?=[^{{}};,]++,)")
"""The opening brace may be the last thing in a branch, as when compilers need other attributes."""
_SECTION = re.compile(r'\bsection\s*\(\s*"(\d+)"')
_STRINGS = re.compile(r'"\d+"(?:\s*"\d+")*+')
_ATTRIBUTE = re.compile(r"\[\[.*?\]\]|\w+\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", re.DOTALL)
_WIDTHS = (1, 2, 4, 8)
_CHUNK = 1 << 18
_REMEDY = "Generate the file again from the model, or give the model's own file."


class Initializer:
    """The data that starts at `start` in the code. Elements are `width` bytes, low byte first."""

    def __init__(self, code: Code, start: int, width: int = 1, is_string: bool = False) -> None:
        self.code, self.start, self.width, self.is_string = code, start, width, is_string

    @property
    def name(self) -> str:
        """Empty for a bare list, such as `xxd -i` makes of standard input."""
        return self._declarator[0]

    @property
    def extent(self) -> str:
        """What stands between its square brackets."""
        return self._declarator[1]

    @property
    def section(self) -> str:
        """The linker section that an attribute puts it in, if that holds for every build."""
        found = _SECTION.search(self._declaration)
        is_conditional = "#" in self._declaration[found.end() :] if found else False
        return self.code.strings[int(found[1])] if found and not is_conditional else ""

    @cached_property
    def _declaration(self) -> str:
        return re.split(r"[;}]", self.code.text[max(self.start - 1000, 0) : self.start])[-1]

    @cached_property
    def _declarator(self) -> tuple[str, str]:
        before = self._declaration
        if macro := re.search(r"#\s*define\s+(\w+)[\s{]*$", before):
            return macro[1], ""
        before = _ATTRIBUTE.sub(" ", re.sub(r"#.*", "", before))
        if arrays := re.findall(r"\b(\w+)\s*\[([^\[\]]*)\][\w\s]*[=\s{]*$", before):
            return arrays[-1][0], arrays[-1][1]
        plain = re.search(r"\b(\w+)[=\s{]*$", before)
        return plain[1] if plain else "", ""

    def read(self) -> bytes:
        return b"".join(self._strings() if self.is_string else self._numbers())

    def _strings(self) -> Iterator[bytes]:
        code = self.code
        run = _STRINGS.match(code.text, self.start)
        assert run
        for index in re.finditer(r"\d+", run[0]):
            if (data := string_bytes(code.strings[int(index[0])])) is None:
                cause = "the string has an escape that is not a byte, or a non-ASCII character"
                raise InputError(cause, _REMEDY, code.place(self.start + index.start()))
            yield data
        if not re.compile(r"\s*[;,})]").match(code.text, run.end()) and not self._is_macro():
            cause = "the string breaks off here"
            raise InputError(cause, _REMEDY, code.place(run.end()))

    def _is_macro(self) -> bool:
        before = self.code.text[max(self.start - 500, 0) : self.start]
        return bool(re.search(r"#\s*define\s+\w+\s*$", before))

    def _numbers(self) -> Iterator[bytes]:
        """Parses a list of numbers in chunks, since a model may have millions of elements."""
        text, position = self.code.text, self.start
        end = text.find("}", position) if position else len(text)
        if end < 0:
            cause = "the array that starts here has no closing brace, so the file is cut short"
            raise InputError(cause, _REMEDY, self.code.place(position))
        end = self._before_closing_branches(end)
        while position < end:
            stop = text.find(",", position + _CHUNK, end)
            chunk = text[position : end if stop < 0 else stop]
            plain = _plain_bytes(chunk) if self.width == 1 else None
            yield plain or self._any_numbers(chunk, position, is_last=stop < 0)
            position += len(chunk) + 1

    def _before_closing_branches(self, end: int) -> int:
        """Conditions may follow the last element, if each of their branches closes the list."""
        text = self.code.text
        first = text.find("#", self.start, end)
        lines = CONDITIONALS.match(text, first, end) if first >= 0 else None
        if not lines or text[lines.end() : end].strip():
            return end
        if not re.search(r"#\s*(?:if|el)", lines[0]):
            return first
        others = re.split(r"#\s*el.*", text[end:].partition("endif")[0])[1:]
        return first if others and all(each.lstrip()[:1] == "}" for each in others) else end

    def _any_numbers(self, chunk: str, position: int, is_last: bool) -> bytes:
        """Each distinct spelling is parsed once."""
        elements = chunk.split(",")
        if is_last and not elements[-1].strip():
            elements.pop()
        known = {}
        for element in dict.fromkeys(elements):
            if (data := _element(element, self.width)) is None:
                offset = sum(len(each) + 1 for each in elements[: elements.index(element)])
                raise self._unreadable(element, position + offset)
            known[element] = data
        return b"".join(map(known.__getitem__, elements))

    def _unreadable(self, element: str, position: int) -> InputError:
        shown = " ".join(element.split())
        kind = "a byte" if self.width == 1 else f"a number of {8 * self.width} bits"
        cause = f"the model's array has {quoted(shown, 40)} in place of {kind}"
        if "#" in shown:
            cause = "the model's array depends on the preprocessor, which memplan does not run"
        place = self.code.place(position + len(element) - len(element.lstrip()))
        return InputError(cause, _REMEDY, place)


def _plain_bytes(chunk: str) -> bytes | None:
    """The fast way, for a list that is all like `0x1c, 0x00`; None for any other."""
    packed = chunk.encode().translate(None, b" \t\n\v") + b","
    count = chunk.count("0x")
    columns = [packed[0::5], packed[1::5], packed[4::5]]
    if columns != [b"0" * count, b"x" * count, b"," * count] or len(packed) != 5 * count:
        return None
    digits = bytearray(2 * count)
    digits[0::2], digits[1::2] = packed[2::5], packed[3::5]
    try:
        return unhexlify(digits)
    except ValueError:
        return None


def _element(text: str, width: int) -> bytes | None:
    value = integer(text)
    if value is None or not -(1 << 8 * width - 1) <= value < 1 << 8 * width:
        return None
    return value.to_bytes(width, "little", signed=value < 0)


def flatbuffers_in(code: Code, identifier: re.Pattern[bytes]) -> Iterator[Initializer]:
    """Finds arrays with such an identifier. It also shows the element width, as typedefs do not."""
    text, found = code.text, []
    at, needed = 4, 8
    head = re.compile(rf"(?:[^{{}};,]*+,){{0,{needed}}}")
    for start in (0, *(brace.end() for brace in _LIST.finditer(text))):
        first = head.match(text, start)
        elements = first[0].split(",")[:-1] if first else []
        for width in _WIDTHS:
            parts = [_element(each, width) for each in elements[: -(-needed // width)]]
            if all(parts) and identifier.match(b"".join(filter(None, parts)), at):
                found.append(Initializer(code, start, width))
                break
    for run in _STRINGS.finditer(text):
        indices = islice(re.finditer(r"\d+", run[0]), needed)
        pieces = (_start_of(code.strings[int(index[0])], needed) for index in indices)
        data = b"".join(pieces)
        # A flatbuffer starts with a small offset, which sets it apart from words about one.
        if identifier.match(data, at) and 0 in data[:at]:
            found.append(Initializer(code, run.start(), is_string=True))
    yield from sorted(found, key=lambda each: each.start)


def _start_of(string: str, count: int) -> bytes:
    first = re.match(rf"(?:\\x[0-9a-fA-F]+|\\[0-7]{{1,3}}|\\?.){{0,{count}}}", string)
    return (string_bytes(first[0]) if first else None) or b""
