"""From a file to the spec that a command works on, with `--alias` and `--reorder` applied."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.pool import arguments
from memplan.pool.request import Window
from memplan.spec.load import read
from memplan.spec.model import ReadOptions, Spec


def load(
    path: str | os.PathLike[str],
    *,
    symbols: Mapping[str, int] | None = None,
    window: Window | None = None,
    keep: str | Sequence[str] = (),
    alignment: int | None = None,
    bounds: Mapping[str, int | str] | None = None,
    alias: bool = False,
    reorder: bool = False,
) -> Spec:
    """Read a spec, a trace or a model. The keywords act as the command line's options do."""
    options = ReadOptions(
        symbols={k: arguments.whole(f"symbol {k!r}", v) for k, v in (symbols or {}).items()},
        window=None if window is None else arguments.window(*window),
        keep=(keep,) if isinstance(keep, str) else tuple(keep),
        alignment=arguments.optional_whole("alignment", alignment, 1),
        bounds={name: parse_bytes(size) for name, size in (bounds or {}).items()},
        alias=alias,
        reorder=reorder,
    )
    return open_spec(path, options)


def open_spec(path: str | os.PathLike[str], options: ReadOptions) -> Spec:
    return prepare(Source.open(path), options)


def prepare(source: Source, options: ReadOptions) -> Spec:
    spec = read(source, options)
    if options.alias:
        from memplan.spec.alias import with_aliases

        spec = with_aliases(spec)
    if options.reorder:
        from memplan.analysis.reorder import reordered

        spec = reordered(spec)
    return spec


def with_options(spec: Spec, options: ReadOptions) -> Spec:
    """The spec as its file reads with other options. Its pools keep their capacities."""
    if spec.source is None:
        raise InputError(f"{quoted(spec.name)} did not come from a file", "Use memplan.load().")
    other = prepare(spec.source, options)
    limits = {pool.name: pool.capacity for pool in spec.pools}
    pools = [pool._replace(capacity=limits.get(pool.name, pool.capacity)) for pool in other.pools]
    return replace(other, pools=pools)


def with_symbols(spec: Spec, symbols: Mapping[str, int]) -> Spec:
    return with_options(spec, replace(spec.options, symbols={**spec.options.symbols, **symbols}))
