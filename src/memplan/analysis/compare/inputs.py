"""The inputs of a comparison: one for each value of a sweep, under names that differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from memplan.analysis.inputs import open_spec, with_symbols
from memplan.spec.model import ReadOptions, Spec


def open_sweep(file: str, reading: ReadOptions, sweep: Mapping[str, Sequence[int]]) -> list[Spec]:
    """The file's spec at every combination of these symbols' values."""
    first, *others = (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))
    spec = open_spec(file, replace(reading, symbols={**reading.symbols, **first}))
    return [spec, *(with_symbols(spec, symbols) for symbols in others)]


def distinct_names(specs: Sequence[Spec]) -> Iterator[str]:
    """Each spec's name; where several share one, their files or symbols tell them apart."""
    files: dict[str, set[str]] = {}
    for spec in specs:
        files.setdefault(spec.name, set()).add(_file_of(spec))
    stems = [_file_of(spec) if len(files[spec.name]) > 1 else spec.name for spec in specs]
    seen: Counter[str] = Counter()
    for stem, spec in zip(stems, specs, strict=True):
        twins = [other for name, other in zip(stems, specs, strict=True) if name == stem]
        name = stem + "".join(
            f" {symbol}={value}"
            for symbol, value in spec.options.symbols.items()
            if any(twin.options.symbols.get(symbol) != value for twin in twins)
        )
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _file_of(spec: Spec) -> str:
    return spec.name if spec.source is None else spec.source.name
