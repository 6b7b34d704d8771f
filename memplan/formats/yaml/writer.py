"""A plan as an editable spec that reads back to the same analysis."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path

import yaml

from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT, NO_LIMIT
from memplan.core.text import printable
from memplan.formats.base import Export
from memplan.formats.yaml.reader import SPEC_VERSION
from memplan.pool.layout import PlacedTensor
from memplan.spec.model import Note, Operator, Spec
from memplan.spec.tensors import END, Gap, PoolSpec, TensorRequest, Trail

_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][A-Za-z0-9_./-]*")


def write(spec: Spec, export: Export) -> Iterator[str]:
    """With `export.offsets`, every buffer is pinned to its place in the plan."""
    requests: Iterable[TensorRequest] = spec.tensors
    if export.offsets:
        requests = map(_pinned, requests, export.layout.table, repeat(spec))
    document = _document(spec, requests, {})
    if Path(export.path or "").suffix.lower() == ".json":
        yield json.dumps(yaml.safe_load("".join(document)), indent=2) + "\n"
    else:
        yield from chain(_preamble(spec, export), document)


def write_unplanned(spec: Spec, has_formulas: bool = False) -> Iterator[str]:
    """With `has_formulas`, the spec's numbers print as arithmetic on its symbols."""
    yield from () if has_formulas else _fixed_symbols(spec)
    yield from _document(spec, spec.tensors, spec.symbols if has_formulas else {})


def _document(
    spec: Spec, requests: Iterable[TensorRequest], symbols: Mapping[str, int]
) -> Iterator[str]:
    for key, value in _settings(spec, symbols).items():
        if value is not None:
            yield f"{key}: {value}\n"
    if list(spec.pools) != [PoolSpec()]:
        yield from _block("pools", map(_pool, spec.pools))
    yield from _block("tensors", map(_tensor, requests)) if spec.tensors else ["tensors: []\n"]
    if spec.ops:
        yield "ops:\n"
        yield from _operators(spec.ops, "  ")
    if spec.notes:
        yield from _block("notes", map(_note, spec.notes))
    if spec.step_names:
        yield "step_names:\n"
        yield from (f"  {step}: {_text(name)}\n" for step, name in spec.step_names.items())


def _preamble(spec: Spec, export: Export) -> Iterator[str]:
    if export.offsets:
        yield f"# The offsets are those of planner {printable(export.layout.planner)}.\n"
    yield from (f"# {flag} has been applied.\n" for flag in reversed(export.applied))
    for each in export.transfers:
        yield f"# Transfer: {printable(each.tensor)}, {each.size} bytes, {each.steps}.\n"
    yield from _fixed_symbols(spec)


def _fixed_symbols(spec: Spec) -> Iterator[str]:
    if spec.symbols:  # not under `symbols`, where --set would seem to work and change nothing
        values = ", ".join(f"{name} = {value}" for name, value in spec.symbols.items())
        yield f"# Sizes and steps hold for {printable(values)}.\n"


def _settings(spec: Spec, symbols: Mapping[str, int]) -> dict[str, object]:
    keep = [*spec.keep, *(glob.escape(request.name) for request in spec.tensors if request.held)]
    return {
        "version": SPEC_VERSION,
        "name": _text(spec.name) if spec.name else None,
        "symbols": _mapping(symbols) if symbols else None,
        "runtime": spec.runtime if spec.runtime == "tflm" else None,
        "residents": spec.residents and _mapping(spec.residents._asdict()),
        "alignment": spec.alignment,
        "window": spec.window and _list(spec.window),
        "trim": "true" if spec.trim else None,
        "lookahead": spec.lookahead or None,
        "phases": _phases(spec),
        "inputs": _names(spec.inputs),
        "outputs": _names(spec.outputs),
        "keep": _names(keep),
        "unread": _names([t.name for t in spec.tensors if t.name in spec.unread_by_design]),
        "left_to_runtime": _names([t.name for t in spec.tensors if t.name in spec.left_to_runtime]),
    }


def _phases(spec: Spec) -> str | None:
    ranges: dict[str, list[str]] = {}
    for first, last, lifespan in spec.phases:
        ranges.setdefault(lifespan.label, []).append(_steps((first, last)))
    merged = {label: own[0] if len(own) == 1 else _list(own) for label, own in ranges.items()}
    return _mapping(merged) if merged else None


def _pinned(request: TensorRequest, row: PlacedTensor, spec: Spec) -> TensorRequest:
    if row.pool is None or row.shares is not None:
        return request
    return request._replace(offset=row.offset, pools=(row.pool,) if len(spec.pools) > 1 else ())


def _pool(pool: PoolSpec) -> str:
    return _mapping(
        {
            "name": _text(pool.name),
            "capacity": pool.capacity,
            "alignment": pool.alignment,
            "pad_to": _unless(1, pool.pad_to),
            "base": hex(pool.base) if pool.base else None,
        }
    )


def _tensor(request: TensorRequest) -> str:
    pools = request.pools
    return _mapping(
        {
            "name": _text(request.name),
            "dims": None if request.dims is None else _list(request.dims),
            "size": request.size if request.dims is None else None,
            "dtype": request.dtype,
            "exec_order": None if request.orders is None else _steps(request.orders),
            "gaps": _list(map(_gap, request.gaps)) if request.gaps else None,
            "trail": _trail(request.trail),
            "continuous": "true" if request.continuous else None,
            "lifespan": _unless(Lifespan.ITERATION.label, request.lifespan.label),
            "view": _view(request),
            "in_place": None if request.in_place is None else _text(request.in_place),
            "weight_gradient": "true" if request.weight_gradient else None,
            "alignment": request.alignment,
            "pad_to": _unless(1, request.pad_to),
            "pool": pools[0] if len(pools) == 1 and _PLAIN.fullmatch(pools[0]) else _names(pools),
            "offset": request.offset,
            "stored_offset": request.stored_offset,
            "role": _text(request.role) if request.role else None,
            "module": _text(request.module) if request.module else None,
        }
    )


def _view(request: TensorRequest) -> str | None:
    if request.view_of is None:
        return None
    base, start = _text(request.view_of), request.start
    if request.strides:
        return _mapping({"of": base, "start": start, "strides": _list(request.strides)})
    if isinstance(start, tuple):
        return _mapping({"of": base, "start": _list(start)})
    return _mapping({"of": base, "start": start}) if start else base


def _gap(gap: Gap) -> str:
    steps = _steps(gap[:2])
    return _mapping({"steps": steps, "holds": _list(gap[2:])}) if gap.stop else steps


def _trail(trails: Sequence[Trail]) -> str | None:
    by_input: dict[str, list[Trail]] = {}
    for trail in trails:
        by_input.setdefault(trail.input, []).append(trail)
    return _mapping({_text(n): _distances(own) for n, own in by_input.items()}) if trails else None


def _distances(trails: Sequence[Trail]) -> object:
    if len(trails) == 1 and trails[0].is_plain:
        return trails[0].least
    each = [
        _mapping(
            {"least": least, "most": _unless(NO_LIMIT, most), "multiple": _unless(1, multiple)}
        )
        for _, least, most, multiple in trails
    ]
    return each[0] if len(each) == 1 else _list(each)


def _operators(ops: Sequence[Operator], indent: str) -> Iterator[str]:
    for op in ops:
        fields = {
            "name": _text(op.name) if op.name else None,
            "type": _text(op.kind) if op.kind else None,
            "reads": _names(op.reads),
            "writes": _names(op.writes),
            "frees": _names(op.frees),
            "until": None if op.until is None else _text(op.until),
            "after": _names(op.after),
            "effects": "true" if op.effects else None,
            "aliasing": op.aliasing or None,
            "trail": _trail(op.trail),
            "scratch": op.scratch or None,
            "cost": op.cost,
        }
        if op.body:
            lines = f"\n{indent}  ".join(_pairs(fields))
            yield f"{indent}- {lines}\n{indent}  body:\n"
            yield from _operators(op.body, indent + "    ")
        else:
            yield f"{indent}- {_mapping(fields)}\n"


def _note(note: Note) -> str:
    return _mapping(
        {
            "code": _text(note.code),
            "severity": note.severity,
            "message": _text(note.message),
            "tensors": _names(note.tensors),
        }
    )


def _block(key: str, entries: Iterable[str]) -> Iterator[str]:
    yield f"{key}:\n"
    yield from (f"  - {entry}\n" for entry in entries)


def _unless(default: object, value: object) -> object:
    return None if value == default else value


def _pairs(fields: Mapping[str, object]) -> list[str]:
    return [f"{key}: {value}" for key, value in fields.items() if value is not None]


def _mapping(fields: Mapping[str, object]) -> str:
    return f"{{{', '.join(_pairs(fields))}}}"


def _list(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _names(names: Sequence[str]) -> str | None:
    return _list(map(_text, names)) if names else None


def _steps(steps: Iterable[int]) -> str:
    return _list(s if s < INT_LIMIT else f"end - {END - s}".removesuffix(" - 0") for s in steps)


def _text(text: str) -> str:
    """A scalar that any YAML reader takes as this text. The tag keeps its outer spaces."""
    if _PLAIN.fullmatch(text):
        return text
    text = text.encode(errors="backslashreplace").decode()  # YAML cannot hold a lone surrogate
    escaped = printable(text.replace("\\", "\\\\").replace('"', '\\"'))
    return f'"{escaped}"' if text == text.strip() else f'!!str "{escaped}"'
