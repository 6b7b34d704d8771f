"""The `tensors` of a spec."""

from array import array
from collections import defaultdict
from functools import partial
from typing import Any

from memplan.core.columns import ColumnsBuilder, Numbers, integers
from memplan.core.errors import MAX_FAULTS, InputError, Place, suggest
from memplan.core.text import quoted
from memplan.formats.text.fields import FieldReader, Parsers, boolean, plain_key, text
from memplan.formats.text.positions import place_at
from memplan.formats.text.tree import Fields, Node
from memplan.formats.yaml.entries import Entries
from memplan.formats.yaml.occupancy import OccupancyReader
from memplan.formats.yaml.values import Values
from memplan.spec.tensors import END, Requests, TensorRequest, as_steps

TENSOR_KEYS = frozenset(
    {"name", "dims", "size", "dtype", "exec_order", "continuous", "lifespan", "when", "extend"}
    | {"first", "last", "alignment", "pad_to", "offset", "stored_offset", "pool"}
    | {"view", "in_place", "weight_gradient", "gaps", "trail", "role", "module"}
)
EXTEND_KEYS = frozenset({"extend", "exec_order", "lifespan", "when"})
VIEW_KEYS = frozenset({"of", "start", "strides"})
_EXAMPLE = "{name: x, dims: [1, 8], exec_order: [0, 1]}"


class TensorReader:
    def __init__(self, reader: FieldReader, values: Values, entries: Entries) -> None:
        self._reader, self._values, self._entries = reader, values, entries
        self._rows = ColumnsBuilder(TensorRequest)
        self._positions = array("q")
        self.index: dict[str, int] = {}
        """The row of each tensor that was declared without a fault."""
        self.faulty: dict[str, Place] = {}
        """Tensors that were declared or extended, but with a fault."""
        self._more_orders: defaultdict[int, list[int]] = defaultdict(list)
        occupancy = OccupancyReader(reader, values)
        self._parsers: Parsers = {
            "name": values.name,
            "extend": values.name,
            "dims": values.dims,
            "size": values.size,
            "dtype": values.dtype,
            "exec_order": values.orders,
            "first": values.step,
            "last": values.step,
            "continuous": boolean,
            "lifespan": values.lifespan,
            "alignment": values.alignment,
            "pad_to": values.alignment,
            "offset": values.size,
            "stored_offset": values.size,
            "pool": self._pools,
            "view": self._view,
            "in_place": values.name,
            "weight_gradient": boolean,
            "gaps": occupancy.gaps,
            "trail": occupancy.trail,
            "role": lambda node: plain_key(text(node)),
            "module": values.name,
        }

    def read(self, node: Node) -> None:
        for fields, sound_keys in self._entries.mappings(node, TENSOR_KEYS, _EXAMPLE):
            if "extend" in fields:
                self._extend(fields, sound_keys)
            else:
                self._declare(fields, sound_keys)
        for row, more in self._more_orders.items():
            orders = self._rows.column("orders")
            orders[row] = TensorRequest("", orders=orders[row]).extended(more).orders

    def tensors(self) -> Requests:
        places = partial(place_at, self._reader.document.file)
        return self._rows.build(place=Numbers(integers(self._positions), places))

    def _place(self, name: str) -> Place:
        return place_at(self._reader.document.file, self._positions[self.index[name]])

    def find(self, name: str, which: str = "no tensor") -> int | None:
        """The tensor's row; None if faults already speak of it, or may have lost it."""
        if name in self.index or name in self.faulty or self._entries.losses:
            return self.index.get(name)
        remedy = "Declare it under 'tensors' first."
        if self._reader.failures < MAX_FAULTS:  # searching many names is slow
            remedy = suggest(name, [*self.faulty, *self.index], remedy)
        raise InputError(f"{which} is named {quoted(name)}", remedy)

    def _declare(self, fields: Fields, sound_keys: bool) -> None:
        reader = self._reader
        failures = reader.failures
        found = reader.get_all(fields, self._parsers)
        if sound_keys and (conflict := _conflict(fields, found)):
            reader.fault(fields, None, *conflict)
        name = found.get("name")
        if name is None:
            self._entries.losses += 1
        elif name in self.index or name in self.faulty:
            first = self.faulty.get(name) or self._place(name)
            cause = f"duplicate tensor {quoted(name)}, first declared at {first}"
            remedy = "Rename one, or use 'extend' to add orders to the first."
            if first == reader.document.place(fields):
                remedy = "Put the variable of its 'repeat' in the name, as in \"h{i}\"."
            reader.fault(fields, "name", cause, remedy)
        elif reader.failures > failures or not sound_keys:
            self.faulty[name] = reader.document.place(fields)
        else:
            if "view" in found:
                found["view_of"], found["start"], found["strides"] = found.pop("view")
            if "exec_order" in found:
                found["orders"] = found.pop("exec_order")
            if "first" in found:
                found["orders"] = as_steps((found.pop("first"), found.pop("last")))
                found.setdefault("continuous", True)
            if "pool" in found:
                found["pools"] = found.pop("pool")
            self.index[name] = self._rows.count
            self._positions.append(fields.at)
            self._rows.append(found)

    def _extend(self, fields: Fields, sound_keys: bool) -> None:
        reader, failures = self._reader, self._reader.failures
        for key in sorted(fields.keys() - EXTEND_KEYS):
            remedy = "Remove it: 'extend' adds only 'exec_order' and 'lifespan'."
            reader.fault(fields, key, f"{quoted(key)} cannot go with 'extend'", remedy)
        found = reader.get_all(fields, self._parsers)
        if "extend" not in found or reader.has_fault(fields, "extend"):
            self._entries.losses += 1
            return
        try:
            if (row := self.find(name := found["extend"], "no earlier tensor")) is not None:
                if "lifespan" in found:
                    lifespans = self._rows.column("lifespan")
                    tensor = TensorRequest(name, lifespan=lifespans[row])
                    lifespans[row] = tensor.extended((), found["lifespan"]).lifespan
                self._more_orders[row] += found.get("exec_order", ())
                if reader.failures > failures or not sound_keys:
                    self.faulty[name] = self._place(name)
        except InputError as error:
            reader.report(fields, "extend", error)

    def _pools(self, node: Node) -> tuple[str, ...]:
        if names := self._entries.names(node):
            return tuple(dict.fromkeys(names))
        raise InputError("the list is empty", "Name at least one pool.")

    def _view(self, node: Node) -> tuple[str | None, int | tuple[int, ...], tuple[int, ...]]:
        if not isinstance(node, Fields):
            return self._values.name(node), 0, ()
        fields = self._reader.known(node, VIEW_KEYS)
        if "of" not in fields:
            raise InputError("'of' is missing", "Name the base tensor, as in {of: x, start: 0}.")
        start = self._reader.get(fields, "start", self._values.start)
        strides = self._reader.get(fields, "strides", self._values.dims) or ()
        base = self._reader.get(fields, "of", self._values.name)
        return base, 0 if start is None else start, strides


def _conflict(fields: Fields, found: dict[str, Any]) -> tuple[str, str] | None:
    """The cause and remedy, if a tensor lacks a key or has two that exclude each other."""
    if "name" not in fields:
        return "a tensor has no 'name'", f"Write {_EXAMPLE}."
    if ("dims" in fields) == ("size" in fields):
        has = "both 'dims' and 'size'" if "dims" in fields else "neither 'dims' nor 'size'"
        remedy = "Give one: 'dims' in elements, or 'size' in bytes."
    elif "view" in fields and "in_place" in fields:
        has, remedy = "both 'view' and 'in_place'", "Keep one."
    elif "first" in fields or "last" in fields:
        if "exec_order" in fields:
            has, remedy = "both 'exec_order' and 'first' or 'last'", "Give its steps in one way."
        elif "first" not in fields or "last" not in fields:
            has = "only one of 'first' and 'last'"
            remedy = "Give both. 'last: end' keeps the tensor live to the last step."
        elif found.get("last", END) < found.get("first", 0):
            has, remedy = "its 'last' step before its 'first'", "Swap them; both are included."
        else:
            return None
    elif found.get("continuous") and not found.get("exec_order", "exec_order" in fields):
        has, remedy = "'continuous', but no steps", "Give 'exec_order: [first, last]'."
    else:
        return None
    return f"{quoted(found['name']) if 'name' in found else 'a tensor'} has {has}", remedy
