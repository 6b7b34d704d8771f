"""Matching many patterns at once gives what `fnmatch` gives for each."""

import random
from fnmatch import fnmatchcase

from memplan.core.patterns import match_patterns

PARTS = ["a", "b", "ab", "/", "1", "*", "?", "[ab]", "[!a]", "[", "]"]


def test_against_fnmatch():
    chance = random.Random(0)
    for _ in range(300):
        names = ["".join(chance.choices("ab/1[", k=chance.randint(1, 5))) for _ in range(30)]
        patterns = ["".join(chance.choices(PARTS, k=chance.randint(1, 4))) for _ in range(6)]
        hits = {p: {i for i, name in enumerate(names) if fnmatchcase(name, p)} for p in patterns}
        matched, unmatched = match_patterns(patterns, names)
        assert matched == set().union(*hits.values())
        assert unmatched == {pattern for pattern in patterns if not hits[pattern]}
