"""A table that is cut into columns at once must have the cells that `csv.reader` finds."""

import random

import pytest

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.formats.text.spans import Spans
from memplan.formats.text.table import Table

CELLS = ["a", "7", "120", "/b/c", "größe", " 5", "x" * 300, '"q"', '"a,b; c"', ' "4"']
ODD = ["", " ", "\u00a0", '""', '"', 'a"b', '"a""b"', '"a" ', '"a\nb"', "#", "```", "\n", ",", "\t"]
HEADINGS = {name: name for name in "abc"}


def outcome(text, by_column):
    table = Table(Source("t.csv", text.encode()), HEADINGS, "")
    try:
        if not by_column:
            return [(line, cells[:3]) for line, cells in table.rows()], table.faults
        lines, columns = table.by_column()
    except InputError as error:
        return error.faults
    rows = map(list, zip(*columns.values(), strict=True))
    return list(zip(lines.tolist(), rows, strict=True)), table.faults


@pytest.mark.parametrize("separator", ",;\t| ")
def test_columns_hold_the_rows(separator, rounds=400):
    chance = random.Random(separator)
    for _ in range(rounds):
        cells = chance.choices(CELLS, k=3 * chance.randrange(5))
        for _ in range(chance.randrange(4) if cells else 0):
            cells[chance.randrange(len(cells))] = chance.choice(ODD)
        rows = ["abc", *(cells[at : at + 3] for at in range(0, len(cells), 3))]
        text = "\n".join(map(separator.join, rows)) + "\n" * chance.randrange(3)
        text = chance.choice(["", "A title\n"]) + text
        assert outcome(text, True) == outcome(text, False), text


def test_only_plain_digits_are_numbers():
    plain = ["0", "007", "1048576", "9" * 18]
    others = ["", "9" * 19, "-1", "1 ", "1.0", "0x10", "\u0663", "1:", "/"]
    assert Spans.of(plain + others).numbers().tolist() == [*map(int, plain), *[-1] * len(others)]


@pytest.mark.parametrize("stem", ["", "é", "long" * 20, "é" * 80])
def test_spans_give_back_their_pieces(stem):
    pieces = [stem * (i % 3) + str(i) * (i % 2) for i in range(10_000)]
    assert list(Spans.of(pieces)) == pieces
    assert Spans.of(pieces)[-1] == pieces[-1]
