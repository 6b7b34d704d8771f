import pytest
from hypothesis import given
from hypothesis import strategies as st

from memplan.core.errors import InputError, LimitError
from memplan.core.units import (
    align_up,
    format_bytes,
    format_exact,
    format_percent,
    parse_bytes,
    parse_integer,
)


@pytest.mark.parametrize(
    ("size", "spellings"),
    [
        (4096, [4096, "4096", " 4_096 ", "+4096", "04096", "0x1000", "0X1000", "4096.0"]),
        (
            4096,
            ["4K", "4 kb", "4KiB", "4 kbytes", "4096 B", "4096 bytes", "4.096E+03", "4\u00a0KiB"],
        ),
        (1 << 19, ["0.5 MiB", ".5M"]),
        (3 << 29, ["1.5GB"]),
        (0x1B, ["0x1B"]),
        (0x1E3, ["0x1e3"]),
        (2**62 - 1, [2**62 - 1]),
    ],
)
def test_sizes(size, spellings):
    assert {parse_bytes(spelling) for spelling in spellings} == {size}


@pytest.mark.parametrize(
    ("words", "spellings"),
    [
        ("ambiguous", ["1,024", "1.024", "1.000", "1 024", "1'024", "1,5 MiB", "1,024 KiB"]),
        ("negative", [-1, "-1", "-4 KiB"]),
        ("not a whole number of bytes", ["0.5", "1.1 KiB"]),
        ("exponent", ["1e3", "1.2E+07", "1.25e1"]),
        ("not a size", ["", ".", "KiB", "4 Kbit", "4 XB", "four", "1__0", True, None]),
    ],
)
def test_what_is_no_size(words, spellings):
    for spelling in spellings:
        with pytest.raises(InputError, match=words):
            parse_bytes(spelling)


def test_sizes_past_the_limit():
    for size in (2**62, 10**5000, "4 EiB", "9" * 10**6, "0x" + "f" * 10**6):
        with pytest.raises(LimitError) as caught:
            parse_bytes(size)
        assert len(str(caught.value)) < 120


def test_integers_are_decimal_and_have_no_unit():
    assert [parse_integer(text) for text in ("010", "-3", "0x10")] == [10, -3, 16]
    with pytest.raises(InputError, match="not a whole number"):
        parse_integer("4K")


def test_printed_sizes():
    printed = {0: "0 B", 1023: "1023 B", 4096: "4 KiB", 1025: "1.00 KiB", -1536: "-1.50 KiB"}
    assert {size: format_bytes(size) for size in printed} == printed
    assert format_exact(1_605_632) == "1.53 MiB (1,605,632 B)"


@given(st.integers(0, 2**61))
def test_a_size_printed_without_decimals_is_exact(size):
    for value in (size, size >> 20 << 20):
        assert "." in format_bytes(value) or parse_bytes(format_bytes(value)) == value


def test_percentages_never_round_to_none_or_all():
    shares = [format_percent(part, 10**6) for part in (0, 1, 5000, 250_000, 999_999, 10**6)]
    assert shares == ["0%", "<0.01%", "0.50%", "25%", ">99.9%", "100%"]


@given(st.integers(0, 2**62), st.integers(1, 2**20))
def test_align_up(value, alignment):
    aligned = align_up(value, alignment)
    assert aligned % alignment == 0 and 0 <= aligned - value < alignment
