"""Layouts made elsewhere: memplan's JSON, or a CSV of names and offsets."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place
from memplan.core.files import Source
from memplan.core.limits import NO_LIMIT
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.formats.text.fields import FieldReader
from memplan.formats.text.records import (
    is_json_object,
    open_records,
    refuse_conflicts,
    whole,
    words,
)
from memplan.formats.text.table import Table, cell_name
from memplan.formats.text.tree import Fields, Items
from memplan.pool.boxes import Box
from memplan.spec.tensors import Trail, Transfer

ANALYSIS_SCHEMA = 1
"""The version of the JSON reports that can be read back."""

_COLUMNS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("name", "tensor", "tensor_name"), "name"),
    **{name: name for name in ("offset", "pool", "moves")},
}
_TWICE = "Give each tensor one offset."


class SavedOrder(NamedTuple):
    """What a saved plan tells of the schedule that it is for."""

    moves: Mapping[int, int] | None = None
    """By an operator's step in the input, its step in the plan, where the two differ.

    None if the plan does not tell.
    """
    names: Sequence[str] = ()
    """The outermost operators in the plan's order, if it lists them."""
    transfers: Sequence[Transfer] | None = None
    """Those of `--offload`; None if the plan does not tell."""


class GivenLayout(NamedTuple):
    """Offsets by tensor name. Sizes and lifetimes in the same file are never read."""

    file: str
    offsets: Mapping[str, int | None]
    """None where the file lists the tensor without an offset."""
    pools: Mapping[str, str]
    places: Callable[[Sequence[str]], list[Place]]
    """Where the file lists these tensors."""
    order: SavedOrder = SavedOrder()
    passes: Sequence[str] = ()
    """The passes that a report says its layout gained by."""


def open_layout(path: str | os.PathLike[str]) -> GivenLayout:
    source = Source.open(path)
    if source.suffix == ".json" or is_json_object(source):
        return _from_json(source)
    return _from_csv(source)


def _from_json(source: Source) -> GivenLayout:
    reader, top = open_records(source, "layout", "schema", ANALYSIS_SCHEMA)
    offsets: dict[str, int | None] = {}
    pools: dict[str, str] = {}
    positions: dict[str, int] = {}
    for fields in reader.records(top, "tensors"):
        name = reader.require(fields, "name", words)
        if name in positions:
            reader.fault(fields, None, f"{quoted(name)} is listed twice", _TWICE)
        elif name is not None:
            positions[name], offsets[name] = fields.at, reader.get(fields, "offset", whole)
            if pool := reader.get(fields, "pool", words):
                pools[name] = pool.strip()
    order = _order_in(reader, top)._replace(transfers=_transfers_in(reader, top))
    reader.finish()

    def places(names: Sequence[str]) -> list[Place]:
        found = reader.document.locate([(positions[name], None) for name in names])
        return [found[positions[name], None] for name in names]

    passes = [
        key
        for key, entry in top.items()
        if isinstance(entry, Fields) and entry.get("saving_bytes", "0") != "0"
    ]
    return GivenLayout(source.name, offsets, pools, places, order, passes)


def _order_in(reader: FieldReader, top: Fields) -> SavedOrder:
    """A report that names a planner and no new order is for the input's own order."""
    if (fields := reader.get(top, "reorder", reader.record)) is None:
        return SavedOrder({} if "planner" in top else None)
    names = []
    if not isinstance(listed := fields.get("order"), Items):
        reader.fault(
            fields, "order", "'reorder' has no list named 'order'", 'Write "order": [...].'
        )
        listed = Items()
    for index, name in enumerate(listed):
        if isinstance(name, str):
            names.append(name)
        else:
            reader.fault(listed, index, "order: this is not a name", "Give an operator's name.")
    return SavedOrder(reader.get(fields, "moves", lambda node: _moves(words(node))), names)


def _transfers_in(reader: FieldReader, top: Fields) -> list[Transfer] | None:
    if (offload := reader.get(top, "offload", reader.record)) is None:
        return None
    transfers = []
    for fields in reader.records(offload, "transfers"):
        name = reader.require(fields, "tensor", words) or ""
        size, out, back = (reader.require(fields, k, whole) or 0 for k in ("bytes", "out", "in"))
        uses = reader.get_all(fields, {"last_use": whole, "next_use": whole})
        last, following = uses.get("last_use", out), uses.get("next_use", back)
        transfers.append(Transfer(name, size, last, out, back, following))
    return transfers


def occupancy_fields(pieces: Sequence[Box] | None, trails: Sequence[Trail]) -> dict[str, object]:
    """A tensor's `pieces` and `trails` in JSON, each only if it has them."""
    fields: dict[str, object] = {}
    if pieces is not None:
        fields["pieces"] = [{"steps": box[:2], "bytes": box[2:]} for box in pieces]
    if trails:
        fields["trails"] = [
            {"tensor": name, "distance": least}
            | ({"most": most} if most != NO_LIMIT else {})
            | ({"multiple": multiple} if multiple != 1 else {})
            for name, least, most, multiple in trails
        ]
    return fields


def moves_text(moves: Iterable[tuple[int, int]]) -> str:
    """`2>1 1>2`: for each operator that moved, its step in the input and its step in the plan."""
    return " ".join(f"{was}>{step}" for was, step in moves)


def _moves(text: str) -> dict[int, int]:
    if not re.fullmatch(r"\s*(?:[0-9]{1,18}>[0-9]{1,18}(?:\s+|$))*", text):
        raise InputError(f"{quoted(text)} is not a list of moves", "Write steps as in '2>1 1>2'.")
    return {int(was): int(step) for was, step in re.findall(r"([0-9]+)>([0-9]+)", text)}


def _from_csv(source: Source) -> GivenLayout:
    refuse_conflicts(source)
    table = Table(source, _COLUMNS, "id,offset")
    key = "name" if "name" in table.columns and "id" not in table.columns else "id"
    table.require(key, "offset")
    name_at, offset_at = table.columns[key], table.columns["offset"]
    pool_at, pool_name = table.columns.get("pool"), cache(cell_name)
    offsets: dict[str, int | None] = {}
    pools: dict[str, str] = {}
    lines: dict[str, int] = {}
    moves_at, moves = table.columns.get("moves"), dict[int, int]()
    for line, cells in table.rows():
        name, text = cell_name(cells[name_at]), cells[offset_at].strip()
        if not name:
            cause = f"the row has no {key}"
            table.faults.append(Fault(cause, "Name its tensor.", Place(table.file, line)))
        elif lines.setdefault(name, line) != line:
            cause = f"{quoted(name)} is listed twice, first on line {lines[name]}"
            table.faults.append(Fault(cause, _TWICE, Place(table.file, line)))
        column = "offset"
        try:
            offsets[name] = parse_bytes(text) if text else None
            if moves_at is not None and cells[moves_at]:
                column = "moves"
                moves |= _moves(cells[moves_at])
        except InputError as error:
            cause, remedy, _ = error.faults[0]
            place = table.place(line, cells, column)
            table.faults.append(Fault(f"{column}: {cause}", remedy, place))
        if pool_at is not None and (pool := pool_name(cells[pool_at])):
            pools[name] = pool
        if len(table.faults) >= MAX_FAULTS:
            break
    if table.faults:
        raise InputError.of(table.faults[:MAX_FAULTS])
    order = SavedOrder(None if moves_at is None else moves)
    return GivenLayout(
        source.name,
        offsets,
        pools,
        lambda names: [Place(source.name, lines[n]) for n in names],
        order,
    )
