"""The user's words as C identifiers and comments."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from memplan.core.errors import InputError
from memplan.core.text import printable, quoted

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)*_?")


def prefix_for(name: str, given: str | None) -> str:
    """What every identifier starts with: the user's prefix, or else the input's name."""
    if given is None:
        prefix = words(name)
        return prefix if prefix[:1].isalpha() else f"PLAN_{prefix}".removesuffix("_")
    if not _PREFIX.fullmatch(given):
        raise InputError(
            f"the prefix {quoted(given)} cannot start a C identifier",
            "Start with a letter, and use letters, digits and single underscores, as in KWS_V2.",
        )
    return given.removesuffix("_")


def words(name: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", name)).upper()


def comment(text: str) -> str:
    """ASCII that neither ends nor opens a comment, and holds no trigraph."""
    plain = printable(text).encode("ascii", "backslashreplace").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


def comment_block(paragraphs: Iterable[str]) -> Iterator[str]:
    yield "/*\n"
    for i, paragraph in enumerate(paragraphs):
        yield " *\n" if i else ""
        for line in textwrap.wrap(comment(paragraph), 76, break_on_hyphens=False):
            yield f" * {line}\n"  # even if a backslash joins two lines, a space parts them
    yield " */\n"
