"""Short forms of long names, such as converters give to fused operators' outputs.

In an abbreviation `...` stands for any text. What comes before the first is the name's beginning,
what follows the last is its end, and what lies between two is whole words of it.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile

from memplan.core.text import counted, listed, quoted

DOTS, ELLIPSIS = "...", "\u2026"
_MARK = re.compile(r"\.\.\.|\u2026")
_WORD = re.compile(r"[^\W_]+")
_PART = re.compile("[^/;]+")
_AWKWARD = re.compile(r"[*?[\s;]|\.\u2026|\u2026\.")
"""What an abbreviation must not hold: a wildcard, a space, `;`, or a dot beside the ellipsis."""
_LONGEST_KEPT = 28
_SHORTEST = 8
_PARTS_TRIED = 4


class Abbreviations:
    """Among these names, each abbreviation stands for one. Short names cost no index."""

    def __init__(self, names: Iterable[str]) -> None:
        self._given = names
        self._short: dict[tuple[str, int], str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def expand(self, text: str) -> list[str]:
        """The names that `text` may stand for: itself if it is one."""
        if text in self._names:
            return [text]
        return sorted(self._matches(text)) if _MARK.search(text) else []

    def shorten(self, name: str, width: int, mark: str = ELLIPSIS) -> str:
        """The most telling form within `width`, else the shortest; or the name, if it is short."""
        if len(name) <= max(width, _LONGEST_KEPT) or name not in self._names:
            return name
        if (name, width) not in self._short:
            self._short[name, width] = self._choose(name, width)
        short = self._short[name, width]
        return name if short == name else short.replace(ELLIPSIS, mark)

    def _choose(self, name: str, width: int) -> str:
        forms = [
            form
            for form in dict.fromkeys(self._forms(name, width))
            if _SHORTEST <= len(form) < len(name)
            and form.isprintable()
            and not _AWKWARD.search(form)
        ]
        forms.sort(key=lambda form: max(len(form), width))
        for form in forms:
            is_taken = form in self._names or form.replace(ELLIPSIS, DOTS) in self._names
            if not is_taken and list(islice(self._matches(form), 2)) == [name]:
                return form
        return name

    def _forms(self, name: str, width: int) -> Iterator[str]:
        """The most telling first: the rarest parts of a path, and of fused paths the first's."""
        parts = list(_PART.finditer(name))
        first_end = name.find(";") % (len(name) + 1)
        parts.sort(key=lambda part: (part.start() > first_end, self._parts[part[0]]))
        last_part = max(parts, key=re.Match.start)[0] if parts else ""
        for tails in ("", last_part, name[-1] * name[-1].isdigit()), (name[-1],):
            for part in parts[:_PARTS_TRIED]:
                for start, stop in _stretches(name, part):
                    yield from _keeping(name, [(start, stop)], tails)
            for count in range(2, min(len(parts), _PARTS_TRIED) + 1):
                yield from _keeping(name, sorted(part.span() for part in parts[:count]), tails)
        for thirds in (1, 2, 0, 3):
            head = (width - 1) * thirds // 3
            yield name[:head] + ELLIPSIS + name[len(name) - (width - 1 - head) :]
        head, tail = _telling(self._forwards, name), _telling(self._backwards, name[::-1])
        head, tail = max(head, _SHORTEST), max(tail, _SHORTEST)
        yield name[:head] + ELLIPSIS
        yield name[:head] + ELLIPSIS + name[-1]
        yield ELLIPSIS + name[-tail:]

    def _matches(self, text: str) -> Iterator[str]:
        head, *middle, tail = _MARK.split(text)
        starting, ending = _span(self._forwards, head), _span(self._backwards, tail[::-1])
        words = (word for piece in middle for word in _WORD.findall(piece))
        holding = min((self._holders.get(word, []) for word in words), key=len, default=None)
        tried: Iterable[str]
        if holding is not None and len(holding) <= min(len(starting), len(ending)):
            tried = holding
        elif len(starting) <= len(ending):
            tried = (self._forwards[i] for i in starting)
        else:
            tried = (self._backwards[i][::-1] for i in ending)
        return (name for name in tried if _fits(name, head, middle, tail))

    @cached_property
    def _names(self) -> set[str]:
        return set(self._given)

    @cached_property
    def _forwards(self) -> list[str]:
        return sorted(self._names)

    @cached_property
    def _backwards(self) -> list[str]:
        return sorted(name[::-1] for name in self._names)

    @cached_property
    def _parts(self) -> Counter[str]:
        return Counter(part for name in self._names for part in set(_PART.findall(name)))

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
        holders = defaultdict(list)
        for name in self._forwards:
            for word in set(_WORD.findall(name)):
                holders[word].append(name)
        return holders


def ambiguity(found: Sequence[str]) -> str:
    """Words to follow an abbreviation that stands for several tensors."""
    examples = listed([quoted(name) for name in found[:2]], total=len(found))
    return f"could be {counted(len(found), 'tensor')}: {examples}"


def _keeping(name: str, spans: Sequence[tuple[int, int]], tails: Iterable[str]) -> list[str]:
    """The name without what lies around these spans, with each of these ends."""
    kept, at = "", 0
    for start, stop in spans:
        kept += (name[at:start] if start - at <= 1 else ELLIPSIS) + name[start:stop]
        at = stop
    return [kept] if at == len(name) else [kept + ELLIPSIS + tail for tail in tails]


def _stretches(name: str, part: re.Match[str]) -> Iterator[tuple[int, int]]:
    """A part with its whole path, with the rest of its path, alone, and its last two words."""
    path_end = name.find(";", part.end()) % (len(name) + 1)
    yield name.rfind(";", 0, part.start()) + 1, path_end
    yield part.start(), path_end
    yield part.span()
    for word in list(_WORD.finditer(name, *part.span()))[-2:-1]:
        yield word.start(), part.end()


def _span(ordered: Sequence[str], prefix: str) -> range:
    return range(bisect_left(ordered, prefix), bisect_left(ordered, prefix + "\U0010ffff"))


def _telling(ordered: Sequence[str], name: str) -> int:
    """How many of its first characters tell a name from the others."""
    at = bisect_left(ordered, name)
    others = [*ordered[max(at - 1, 0) : at], *ordered[at + 1 : at + 2]]
    alike = (takewhile(bool, map(str.__eq__, name, other)) for other in others)
    return 1 + max(map(sum, alike), default=0)


def _fits(name: str, head: str, middle: Sequence[str], tail: str) -> bool:
    at, end = len(head), len(name) - len(tail)
    if at > end or not name.startswith(head) or not name.endswith(tail):
        return False
    for piece in middle:
        at = name.find(piece, at, end)
        while at >= 0 and (_is_inside_word(name, at) or _is_inside_word(name, at + len(piece))):
            at = name.find(piece, at + 1, end)
        if at < 0:
            return False
        at += len(piece)
    return True


def _is_inside_word(name: str, at: int) -> bool:
    return 0 < at < len(name) and _WORD.fullmatch(name, at - 1, at + 1) is not None
