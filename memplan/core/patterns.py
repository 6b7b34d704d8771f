"""Matching many shell-style patterns against many names, in time that follows their sum."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from itertools import takewhile

_WILDCARD = re.compile(r"[*?]|\[!?+.[^]]*\]", re.S)
_EDGE = "\0"


def match_patterns(patterns: Iterable[str], names: Sequence[str]) -> tuple[set[int], set[str]]:
    """The positions of the names that some pattern matches, and the patterns that match none.

    A pattern is tried only on the names that hold the rarest of its literal parts.
    """
    parts = {p: [*filter(None, _WILDCARD.split(f"{_EDGE}{p}{_EDGE}"))] for p in patterns}
    holders = _holders({part for own in parts.values() for part in own}, names) if parts else {}
    waiting = dict(holders)  # without the names that have been matched
    matched, unmatched = set[int](), set[str]()
    for pattern, own in parts.items():
        matches = re.compile(translate(pattern)).match
        part = min(own, key=lambda part: len(holders[part]))
        waiting[part] = [i for i in waiting[part] if i not in matched]
        if found := [i for i in waiting[part] if matches(names[i])]:
            matched.update(found)
        elif not any(matches(names[i]) for i in holders[part]):
            unmatched.add(pattern)
    return matched, unmatched


def _holders(parts: set[str], names: Sequence[str]) -> dict[str, list[int]]:
    """For each part, the names that hold it. `_EDGE` ties a part to a name's start or end."""
    holders: dict[str, list[int]] = {part: [] for part in parts}
    padded = sorted(
        enumerate(f"{_EDGE}{n}{_EDGE}" for n in names), key=lambda entry: -len(entry[1])
    )
    windows: set[tuple[int, int | None]] = set()
    longest = len(padded[0][1]) if padded else 0
    for part in parts:
        if part[0] == _EDGE:
            windows.add((0, len(part)))
        elif part[-1] == _EDGE:
            windows.add((-len(part), None))
        else:
            windows.update((start, start + len(part)) for start in range(1, longest - len(part)))
    for start, stop in windows:
        for i, name in takewhile(lambda entry: len(entry[1]) >= (stop or 0), padded):  # noqa: B023
            if (found := name[start:stop]) in holders:
                holders[found].append(i)
    return holders
