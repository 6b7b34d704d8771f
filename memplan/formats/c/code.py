"""C or C++ source without its comments and dead blocks, and with its strings set aside."""

import re
from collections.abc import Iterator

from memplan.core.errors import Place
from memplan.core.files import Source
from memplan.formats.c.literals import integer, string_bytes

# What is left open runs to the end of its line or of the file, so that no text is scanned twice.
_PIECE = re.compile(
    r"""/(?:/(?:[^\n\\]++|\\.)*+|\*.*?(?:\*/|\Z))
      | "(?<=R")(?P<mark>\w{0,16})\(.*?(?:\)(?P=mark)"|\Z)
      | "(?P<string>(?:[^"\\\n]++|\\.)*+)"?
      | '(?<![0-9]')(?P<character>[^'\\\n]|\\.[0-9a-fA-F]{0,8})'
      | \\\n""",
    re.VERBOSE | re.DOTALL,
)
_CONDITIONAL = re.compile(r"#[ \t]*(if|elif|else|endif)(\w*)([^\n]*)")


class Code:
    """`text` keeps the source's line numbers. It has no comments and no `#if 0` blocks. A character
    literal is its number there, and a string literal is its index in `strings`, in quotes."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.strings: list[str] = []
        self.text = _without_dead_blocks(_PIECE.sub(self._replacement, source.text()))

    def _replacement(self, piece: re.Match[str]) -> str:
        if (character := piece["character"]) is not None:
            value = string_bytes(character)
            return str(value[0]) if value and len(value) == 1 else "'?'"
        breaks = "\n" * piece[0].count("\n")
        if (string := piece["string"]) is None:
            return f" {breaks}"
        self.strings.append(string.replace("\\\n", "") if breaks else string)
        return f'"{len(self.strings) - 1}"{breaks}'

    def place(self, position: int) -> Place:
        return Place(self.name, self.text.count("\n", 0, position) + 1)

    def constants(self, pattern: str) -> Iterator[tuple[str, int]]:
        """The macros and variables with such a name, in any letter case, that are plain numbers."""
        macro = rf"#[ \t]*define[ \t]+({pattern})[ \t]+([^\n]{{1,80}})"
        variable = rf"(?<!\w)({pattern})\s*=([^;,]{{1,80}})[;,]"
        for start, end in self._outside_long_lists():
            for form in (macro, variable):
                for name, given in re.compile(form, re.IGNORECASE).findall(self.text, start, end):
                    if (value := integer(given)) is not None:
                        yield name, value

    def value_of(self, expression: str) -> int | None:
        """That of a number, or of a name that stands for just one."""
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


def _without_dead_blocks(text: str) -> str:
    """Only `0` and `1` are evaluated. Under any other condition, both branches stay."""
    pieces, position, dead_depth = [], 0, 0
    groups: list[tuple[bool, bool]] = []  # per open #if: is a branch surely taken, is it constant
    for line in _CONDITIONAL.finditer(text):
        word, before = line[1], text[position : line.start()]
        if word != "if" and not groups:
            continue
        pieces.append("\n" * before.count("\n") if dead_depth else before)
        position = line.end()
        value = 1 if word in ("else", "endif") else None if line[2] else integer(line[3])
        if word == "if":
            groups.append((False, True))
        was_taken, is_constant = groups[-1]
        is_constant = is_constant and value is not None
        groups[-1] = (was_taken or bool(value), is_constant)
        if dead_depth in (0, len(groups)):
            dead_depth = len(groups) if word != "endif" and (was_taken or value == 0) else 0
            pieces.append("" if is_constant else line[0])
        if word == "endif":
            groups.pop()
    return "".join([*pieces, "" if dead_depth else text[position:]])
