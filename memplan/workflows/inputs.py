"""From a file to the spec that a command works on, with `--alias` and `--reorder` applied."""

import os
from collections.abc import Mapping
from dataclasses import replace

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.registry import read
from memplan.spec.model import ReadOptions, Spec
from memplan.spec.tensors import BudgetedPool


def open_spec(path: str | os.PathLike[str], options: ReadOptions) -> Spec:
    return prepare(Source.open(path), options)


def prepare(source: Source, options: ReadOptions) -> Spec:
    return rewritten(read(source, options), options)


def rewritten(spec: Spec, options: ReadOptions) -> Spec:
    """A spec as it was read, with the options' `--alias` and `--reorder` applied."""
    if options.alias:
        from memplan.passes.alias import with_aliases

        spec = with_aliases(spec)
    if options.reorder:
        from memplan.passes.reorder import reordered

        spec = reordered(spec)
    return spec


def with_options(spec: Spec, options: ReadOptions) -> Spec:
    """The spec as its file reads with other options. Its pools keep their budgets."""
    if spec.source is None:
        raise InputError(f"{quoted(spec.name)} did not come from a file", "Use memplan.load().")
    other = read(spec.source, options)
    budgets = {pool.name: pool.capacity for pool in spec.pools if isinstance(pool, BudgetedPool)}
    pools = [
        BudgetedPool(*pool)._replace(capacity=budgets[pool.name]) if pool.name in budgets else pool
        for pool in other.pools
    ]
    return rewritten(replace(other, pools=pools), options)


def with_symbols(spec: Spec, symbols: Mapping[str, int]) -> Spec:
    return with_options(spec, replace(spec.options, symbols={**spec.options.symbols, **symbols}))
