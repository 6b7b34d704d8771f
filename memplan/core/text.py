"""Wording helpers shared by every message, and the rule that keeps users' text harmless."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """`text` with control and other invisible characters spelt as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str, limit: int = 120) -> str:
    """A user's word as a message cites it: in quotes, on one line and of bounded length."""
    if len(text) > limit:  # cut in the middle: names tend to differ at their ends
        text = f"{text[: limit // 2]}...{text[len(text) - (limit - 3 - limit // 2) :]}"
    return f"'{printable(text)}'"


def counted(count: int, noun: str) -> str:
    """`1 tensor`, `1,024 tensors`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], limit: int = 5, total: int | None = None) -> str:
    """`a`, `a and b`, `a, b and 7 more`. `total` counts items that were never passed in."""
    shown = list(items[:limit])
    if hidden := (len(items) if total is None else total) - len(shown):
        shown.append(f"{hidden:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def step_range(first: int, last: int) -> str:
    """`step 3` or `steps 3-7`; both ends are included."""
    return f"step {first}" if first == last else f"steps {first}-{last}"


def bytes_text(count: int) -> str:
    """An exact number of bytes, which may be negative."""
    return f"{count:,} byte{'' if abs(count) == 1 else 's'}"
