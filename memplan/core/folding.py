"""Folding the tensors of repeated layers, so that a table that is cut still shows what matters.

Names that differ only in their numbers, such as `l0.k` to `l31.k`, are a *family*, which takes one
row as `l{i}.k x32`. One of the numbers must take three values or more: `conv1` and `conv2` are two
layers, not a repeated one. A number after a colon is a line of code, and is never folded.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from memplan.core.columns import Ints, integers

_NUMBER = re.compile(r"[0-9](?<![:0-9].)[0-9]*")
_LEAST_REPEATS = 3
_LETTERS = "ijklmn"


class FamilyName(str):
    """`l{i}.k x32`, with its two parts, so that a report can abbreviate the pattern."""

    pattern: str
    times: str

    def __new__(cls, pattern: str, members: int) -> Self:
        self = super().__new__(cls, f"{pattern} x{members:,}")
        self.pattern, self.times = pattern, f"x{members:,}"
        return self


class Family(NamedTuple):
    """One row of a folded table. A tensor that is like no other is a family of one."""

    name: str
    members: list[int]
    """Their positions among the names that were given, ascending."""


def fold(
    names: Sequence[str],
    likeness: Iterable[Hashable] | Ints,
    limit: int | None,
    weights: Sequence[int] | Ints | None = None,
    *,
    cover_the_rest: bool = False,
) -> list[Family]:
    """At most `limit` rows for these names. If they all fit, each has its own, in their order.

    Only names of equal `likeness`, such as their size, are folded together, so a layer that is
    unlike the others stands out. The families with the largest total weight are kept, the largest
    first; without weights, those whose members come first.

    `cover_the_rest` is for tables that account for a total. If there are still too many families,
    up to half of the rows then fold the smaller ones by their names alone.
    """
    if limit is None or len(names) <= limit:
        return [Family(name, [i]) for i, name in enumerate(names)]
    weight = np.zeros(len(names)) if weights is None else np.array(weights, dtype=float)
    codes = likeness if isinstance(likeness, np.ndarray) else _codes(likeness)
    leaders = _leaders(names, np.arange(len(names)), codes)
    ranked = _ranked(leaders, weight)
    if cover_the_rest and len(ranked) > limit:
        half = (limit + 1) // 2
        smaller = np.flatnonzero(~np.isin(leaders, ranked[:half]))
        kinds = len(np.unique(_leaders(names, smaller, np.zeros_like(smaller))))
        if kinds > 1:  # one row for all the rest would say no more than the table's note
            smaller = np.flatnonzero(~np.isin(leaders, ranked[: max(limit - kinds, half)]))
            leaders[smaller] = _leaders(names, smaller, np.zeros_like(smaller))
            ranked = _ranked(leaders, weight)
    families = (np.flatnonzero(leaders == leader).tolist() for leader in ranked[:limit])
    return [Family(_name_of([names[i] for i in members]), members) for members in families]


def left_out(families: Iterable[Family], values: Sequence[int]) -> list[int]:
    """Given a value for each name, those of the names that have no row."""
    shown = {i for family in families for i in family.members}
    return [value for i, value in enumerate(values) if i not in shown]


def _codes(values: Iterable[Hashable]) -> Ints:
    """For each value, the position at which it first occurs."""
    return integers(map(dict[Hashable, int]().setdefault, values, count()))


def _leaders(names: Sequence[str], rows: Ints, likeness: Ints) -> Ints:
    """For each of these rows, the first row of its family."""
    leaders, order = rows.copy(), np.argsort(likeness, kind="stable")
    edges = np.flatnonzero(np.r_[True, np.diff(likeness[order]) != 0, True])
    for run in np.flatnonzero(np.diff(edges) >= _LEAST_REPEATS):
        alike = order[edges[run] : edges[run + 1]]
        by_stem: dict[str, array[int]] = defaultdict(partial(array, "q"))
        for position, row in zip(alike.data, rows[alike].data, strict=True):
            by_stem[_NUMBER.sub("\0", names[row])].append(position)
        for family in by_stem.values():
            if len(family) >= _LEAST_REPEATS and _is_repeated(names[i] for i in rows[family]):
                leaders[family] = rows[family[0]]
    return leaders


def _is_repeated(names: Iterable[str]) -> bool:
    seen = defaultdict[int, set[str]](set)
    for name in names:
        if name.isdigit():
            return False  # the ids of a trace name no layer
        for position, number in enumerate(_NUMBER.findall(name)):
            seen[position].add(number)
            if len(seen[position]) == _LEAST_REPEATS:
                return True
    return False


def _ranked(leaders: Ints, weight: np.ndarray) -> Ints:
    distinct = np.flatnonzero(leaders == np.arange(len(leaders)))
    return distinct[np.argsort(-np.bincount(leaders, weight)[distinct], kind="stable")]


def _name_of(names: Sequence[str]) -> str:
    """Numbers that are equal in every name stay. Those that always agree share a letter."""
    if len(names) == 1:
        return names[0]
    first = _NUMBER.findall(names[0])
    varying, digests = set[int](), [0] * len(first)
    for name in names:
        for position, number in enumerate(_NUMBER.findall(name)[: len(first)]):
            digests[position] = hash((digests[position], number))
            if number != first[position]:
                varying.add(position)
    letters: dict[int, str] = {}
    spelt = list(first)
    for position in sorted(varying):
        unused = _LETTERS[min(len(letters), len(_LETTERS) - 1)]
        spelt[position] = f"{{{letters.setdefault(digests[position], unused)}}}"
    replacements = iter(spelt)
    return FamilyName(_NUMBER.sub(lambda at: next(replacements, at[0]), names[0]), len(names))
