"""Phrases and list-cutting that the diagnostics share."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from memplan.analysis.result import Analysis, Diagnostic, PoolSummary
from memplan.core.text import listed, quoted

T = TypeVar("T")

LISTED = 100
"""Diagnostics of one code that are given one by one."""


def names(tensors: Sequence[str]) -> str:
    return listed([quoted(name) for name in tensors[:5]], total=len(tensors))


def in_pool(analysis: Analysis, pool: PoolSummary) -> str:
    return f" in pool {quoted(pool.name)}" if len(analysis.pools) > 1 else ""


def cut(
    cases: Sequence[T], describe: Callable[[T], Diagnostic], name_of: Callable[[T], str]
) -> Iterator[Diagnostic]:
    """A diagnostic for each of the first cases, and one that names the tensors of all the rest."""
    yield from map(describe, cases[:LISTED])
    if rest := tuple(map(name_of, cases[LISTED:])):
        code, severity = describe(cases[0])[:2]
        yield Diagnostic(code, severity, f"{len(rest):,} more like these: {names(rest)}.", rest)
