"""C or C++ source without its comments and dead blocks, and with its strings set aside."""

import re
from collections.abc import Iterator

from memplan.core.errors import Place
from memplan.core.files import Source
from memplan.formats.c.literals import integer, string_bytes
from memplan.formats.c.preprocessor import CONTINUED, preprocessed

# What is left open runs to the end of its line or of the file, so that no text is scanned twice.
_PIECE = re.compile(
    r"""/(?:/(?:[^\n\\]++|\\.)*+|\*.*?(?:\*/|\Z))
      | "(?<=R")(?P<mark>\w{0,16})\(.*?(?:\)(?P=mark)"|\Z)
      | "(?P<string>(?:[^"\\\n]++|\\.)*+)"?
      | '(?<![0-9]')(?P<character>[^'\\\n]|\\.[0-9a-fA-F]{0,8})'
      | \\\n""",
    re.VERBOSE | re.DOTALL,
)
_BRACED_BYTE = re.compile(r"(?:std::)?\b(?:byte|u?int8_t)\s?\{([^{},;\n]{1,40})\}")


class Code:
    """`text` keeps the source's line numbers. It has no comments, pragmas or `#if 0` blocks. A
    character literal is its number there, and a string literal is its index in `strings`, in
    quotes."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.strings: list[str] = []
        text = _PIECE.sub(self._replacement, source.text())
        if re.search(r"\}\s*,", text):  # few sources have this, and it is quick to look for
            text = _BRACED_BYTE.sub(r"(\1)", text)
        self.text = preprocessed(text, Place(self.name), knows_true=source.suffix != ".c")

    def _replacement(self, piece: re.Match[str]) -> str:
        if (character := piece["character"]) is not None:
            value = string_bytes(character)
            return str(value[0]) if value and len(value) == 1 else "'?'"
        breaks = CONTINUED * piece[0].count("\n")
        if (string := piece["string"]) is None:
            return f" {breaks}"
        self.strings.append(string.replace("\\\n", "") if breaks else string)
        return f'"{len(self.strings) - 1}"{breaks}'

    def place(self, position: int) -> Place:
        return Place(self.name, self.text.count("\n", 0, position) + 1)

    def constants(self, pattern: str) -> Iterator[tuple[str, int]]:
        """The macros and constants with such a name, in any letter case, that are plain numbers.

        A variable that may change counts only if its name ends as `xxd -i` ends that of a length.
        """
        macro = rf"#[ \t]*define[ \t]+({pattern})[ \t]+([^\n]{{1,80}})"
        value = r"\s*=([^;,]{1,80})[;,]"
        constant = rf"\bconst(?:expr)?\b[\w\s:]{{0,80}}?\b({pattern}){value}"
        length = rf"(?<!\w)({pattern})(?<=_len){value}"
        found: dict[tuple[str, int], None] = {}
        for start, end in self._outside_long_lists():
            for form in (macro, constant, length):
                for name, given in re.compile(form, re.IGNORECASE).findall(self.text, start, end):
                    if (number := integer(given)) is not None:
                        found[name, number] = None
        return iter(found)

    def definitions(self, pattern: str) -> Iterator[tuple[str, str, str]]:
        """The name, type and value of each integer with such a name. A macro has no type."""
        kind = r"(?:unsigned\s+)?(?:long(?:\s+int)?|int)|unsigned|size_t|u?int(?:32|64)_t"
        variable = rf"\b({kind})(?:\s+const)?\s+((?i:{pattern}))\s*=([^;,]{{1,80}})[;,]"
        macro = rf"#[ \t]*define()[ \t]+((?i:{pattern}))[ \t]+([^\n]{{1,80}})"
        for start, end in self._outside_long_lists():
            for form in (variable, macro):
                for c_type, name, value in re.compile(form).findall(self.text, start, end):
                    yield name, " ".join(c_type.split()), value

    def value_of(self, expression: str) -> int | None:
        """The value of a number, or of a name that is defined as exactly one number."""
        if not (name := expression.strip()).isidentifier():
            return integer(expression)
        values = {value for found, value in self.constants(name) if found == name}
        return values.pop() if len(values) == 1 else None

    def _outside_long_lists(self) -> Iterator[tuple[int, int]]:
        """A pattern that starts with a name is slow to search for in megabytes of numbers."""
        start = 0
        for long_list in re.finditer(r"\{[^{};=#]{1000}", self.text):
            if long_list.start() >= start:
                yield start, long_list.start()
                start = max(self.text.find("}", long_list.end()), long_list.end())
        yield start, len(self.text)
