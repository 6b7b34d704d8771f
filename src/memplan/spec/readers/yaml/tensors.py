"""The `tensors` of a spec."""

from collections.abc import Callable
from typing import Any

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.pool.request import TensorRequest
from memplan.spec.document import Fields, Items, Key, Node
from memplan.spec.fields import FieldReader, boolean
from memplan.spec.readers.yaml.entries import Entries
from memplan.spec.readers.yaml.values import Values

_EXTEND_KEYS = frozenset({"extend", "exec_order", "lifespan", "when"})
_VIEW_KEYS = frozenset({"of", "start"})
_EXAMPLE = "{name: x, dims: [1, 8], exec_order: [0, 1]}"


class TensorReader:
    def __init__(self, reader: FieldReader, values: Values, entries: Entries) -> None:
        self._reader, self._values, self._entries = reader, values, entries
        self.tensors: dict[str, TensorRequest] = {}
        self.excused: set[str] = set()
        """Tensors that were declared, but with a fault."""
        self._fields: dict[str, tuple[str, Callable[[Node], Any]]] = {
            "name": ("name", values.name),
            "dims": ("dims", values.dims),
            "size": ("size", values.size),
            "dtype": ("dtype", values.dtype),
            "exec_order": ("orders", values.orders),
            "lifespan": ("lifespan", values.lifespan),
            "alignment": ("alignment", values.alignment),
            "pad_to": ("pad_to", values.alignment),
            "offset": ("offset", values.size),
            "stored_offset": ("stored_offset", values.size),
            "continuous": ("continuous", boolean),
            "pool": ("pools", self._pools),
            "view": ("view_of", self._view),
            "in_place": ("in_place", values.name),
            "weight_gradient": ("weight_gradient", boolean),
        }
        """Per key, the request's field and how to read it."""
        self.keys = frozenset({*self._fields, "extend", "when"})

    def read(self, node: Node) -> None:
        for container, key, entry in self._entries.of(node, are_tensors=True):
            if not isinstance(entry, Fields):
                self._reader.fault(
                    container, key, "a tensor must be a mapping", f"Write {_EXAMPLE}."
                )
                self.excused.add(key if isinstance(key, str) else str(entry))
                continue
            failures = self._reader.failures
            fields = self._reader.known(entry, self.keys)
            if "extend" in fields:
                self._extend(self._reader.known(fields, _EXTEND_KEYS))
            else:
                self._declare(container, key, fields, failures)

    def _declare(self, container: Items | Fields, key: Key, fields: Fields, failures: int) -> None:
        reader, found = self._reader, dict[str, Any]()
        for field, node in fields.items():
            if field != "when":
                target, parse = self._fields[field]
                try:
                    found[target] = parse(node)
                except InputError as error:
                    reader.report(fields, field, error)
        if isinstance(key, str):
            self._name_by_key(container, key, found)
        if reader.failures == failures:
            self._check_keys(fields, found)
        name = found.get("name", "")
        if name in self.tensors:
            cause = f"duplicate tensor {quoted(name)}, first declared at {self.tensors[name].place}"
            remedy = "Rename one, or use 'extend' to add orders to the first."
            reader.fault(container, key, cause, remedy)
        elif reader.failures > failures:
            self.excused.add(name)
        else:
            if "view_of" in found:
                found["view_of"], found["start"] = found["view_of"]
            self.tensors[name] = TensorRequest(place=reader.document.place(fields), **found)

    def _name_by_key(self, container: Items | Fields, key: str, found: dict[str, Any]) -> None:
        try:
            name = self._values.name(key)
            if found.setdefault("name", name) != name:
                raise InputError(f"its 'name' is {quoted(found['name'])}", "Remove 'name'.")
        except InputError as error:
            self._reader.report(container, key, error)

    def _check_keys(self, fields: Fields, found: dict[str, Any]) -> None:
        if "name" not in found:
            cause, remedy = "a tensor has no 'name'", f"Write {_EXAMPLE}."
        elif ("dims" in found) == ("size" in found):
            has = "both 'dims' and" if "dims" in found else "neither 'dims' nor"
            cause = f"{quoted(found['name'])} has {has} 'size'"
            remedy = "Give one: 'dims' in elements, or 'size' in bytes."
        elif "view_of" in found and "in_place" in found:
            cause, remedy = f"{quoted(found['name'])} has both 'view' and 'in_place'", "Keep one."
        elif found.get("continuous") and not found.get("orders"):
            cause = f"{quoted(found['name'])} is 'continuous', but has no steps"
            remedy = "Give its first and last step, as in 'exec_order: [0, 5]'."
        else:
            return
        self._reader.fault(fields, None, cause, remedy)

    def _extend(self, fields: Fields) -> None:
        reader, values = self._reader, self._values
        name = reader.get(fields, "extend", values.name)
        orders = reader.get(fields, "exec_order", values.orders)
        lifespan = reader.get(fields, "lifespan", values.lifespan)
        if name is None or name in self.excused:
            return
        try:
            if name not in self.tensors:
                remedy = suggest(name, self.tensors, "Declare the tensor before extending it.")
                raise InputError(f"no earlier tensor is named {quoted(name)}", remedy)
            self.tensors[name] = self.tensors[name].extended(orders or (), lifespan)
        except InputError as error:
            reader.report(fields, "extend", error)

    def _pools(self, node: Node) -> tuple[str, ...]:
        names = node if isinstance(node, Items) else [node]
        if not names:
            raise InputError("the list is empty", "Name at least one pool.")
        return tuple(dict.fromkeys(map(self._values.name, names)))

    def _view(self, node: Node) -> tuple[str | None, int | tuple[int, ...]]:
        if not isinstance(node, Fields):
            return self._values.name(node), 0
        fields = self._reader.known(node, _VIEW_KEYS)
        if "of" not in fields:
            raise InputError("'of' is missing", "Write {of: base, start: 0}.")
        start = self._reader.get(fields, "start", self._values.start)
        return self._reader.get(fields, "of", self._values.name), 0 if start is None else start
