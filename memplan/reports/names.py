"""Long tensor names, abbreviated for a screen in a way that `--tensor` and `--keep` accept."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from memplan.core.abbreviations import ELLIPSIS, Abbreviations
from memplan.core.folding import FamilyName
from memplan.reports.blocks import Block, Bullets, Cell, Facts, Paragraph, Table, Toned

PAGE_WIDTH = 28
NARROWEST = 21
"""Two such names and the figures fill a row of 80 columns."""

_QUOTED = re.compile(r"(?<!\w)'([^']{24,})'(?!\w)")
_RELATION = re.compile("(?:in|over|trails) ")

C = TypeVar("C", bound=Cell)


class ShortNames(NamedTuple):
    names: Abbreviations
    width: int = PAGE_WIDTH
    mark: str = ELLIPSIS

    def of(self, name: str) -> str:
        width = self.width - 2 * (len(self.mark) - 1)  # most have two marks
        return self.names.shorten(name, width, self.mark)

    def in_text(self, text: str) -> str:
        """A name, with or without a word on how it is used; or sentences that quote names."""
        if len(text) <= self.width:
            return text
        if isinstance(text, FamilyName):
            return text if len(text) <= PAGE_WIDTH else self._of_family(text)
        if text in self.names:
            return self.of(text)
        if (relation := _RELATION.match(text)) and text[relation.end() :] in self.names:
            return relation[0] + self.of(text[relation.end() :])
        return _QUOTED.sub(self._requoted, text)

    def _of_family(self, name: FamilyName) -> str:
        """The stretch of the pattern around its first number, from the start of a part of it."""
        pattern, room = name.pattern, self.width - len(f" {name.times}{self.mark * 2}")
        number = pattern.find("{i}")
        start = max(pattern.rfind("/", 0, number), pattern.rfind(";", 0, number)) + 1
        start = max(start, number + len("{i}") - room)
        before, after = (self.mark if cut else "" for cut in (start, pattern[start + room :]))
        return f"{before}{pattern[start : start + room]}{after} {name.times}"

    def _requoted(self, match: re.Match[str]) -> str:
        found = self.names.expand(match[1])  # a message may have cut it already
        short = self.of(found[0]) if len(found) == 1 else match[1]
        return f"'{min(match[1], short, key=len)}'"

    def in_blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Headings keep names whole. The first table that abbreviates one says so."""
        is_explained = False
        for block in blocks:
            match block:
                case Paragraph(text, tone):
                    yield Paragraph(self.in_text(text), tone)
                case Facts(facts):
                    yield Facts([(label, self._cell(value)) for label, value in facts])
                case Bullets(items):
                    yield Bullets([(self._cell(tag), self.in_text(text)) for tag, text in items])
                case Table(columns, rows, note) if any(c.kind == "tensor" for c in columns):
                    short: Iterable[Sequence[Cell]] = ([*map(self._cell, row)] for row in rows)
                    if isinstance(rows, list):
                        short = list(short)
                        if not is_explained and (is_explained := short != list(map(list, rows))):
                            note = f"{note} --tensor and --keep accept the shortened names."
                    yield Table([c._replace(least=0) for c in columns], short, note.strip())
                case _:
                    yield block

    def _cell(self, cell: C) -> C:
        if isinstance(cell, Toned):
            return cell._replace(text=self.in_text(cell.text))
        return self.in_text(cell) if isinstance(cell, str) else cell  # type: ignore[return-value]
