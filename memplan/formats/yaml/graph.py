"""The `ops` of a spec, and its `layers`: the steps of a training iteration."""

from array import array
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from memplan.core.columns import Columns, ColumnsBuilder, Numbers, integers
from memplan.core.errors import InputError
from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted
from memplan.formats.text.fields import FieldReader, Parsers, boolean, choice, text
from memplan.formats.text.positions import place_at
from memplan.formats.text.tree import Fields, Node
from memplan.formats.yaml.entries import Entries
from memplan.formats.yaml.occupancy import OccupancyReader
from memplan.formats.yaml.values import Values
from memplan.spec.model import Operator

OPERATOR_KEYS = frozenset(
    {"name", "reads", "writes", "until", "after", "effects", "aliasing", "body", "when"}
    | {"trail", "scratch", "cost", "frees", "type"}
)
_EXAMPLE = "{name: relu, reads: [x], writes: [y]}"


class OperatorReader:
    def __init__(self, reader: FieldReader, values: Values, entries: Entries) -> None:
        self._reader, self._entries = reader, entries
        self._steps = 0
        self._parsers: Parsers = {
            "name": values.name,
            "reads": entries.names,
            "writes": entries.names,
            "until": values.name,
            "after": entries.names,
            "effects": boolean,
            "aliasing": choice("reshape", "elementwise"),
            "body": self._body,
            "trail": OccupancyReader(reader, values).trail,
            "scratch": values.size,
            "cost": values.count,
            "frees": entries.names,
            "type": text,
        }

    def read(self, node: Node) -> Columns[Operator]:
        rows, positions = ColumnsBuilder(Operator), array("q")
        for fields, _ in self._entries.mappings(node, OPERATOR_KEYS, _EXAMPLE):
            rows.append(self._operator(fields))
            positions.append(fields.at)
        places = partial(place_at, self._reader.document.file)
        return rows.build(place=Numbers(integers(positions), places))

    def _body(self, node: Node) -> tuple[Operator, ...]:
        entries, place = (
            self._entries.mappings(node, OPERATOR_KEYS, _EXAMPLE),
            self._reader.document.place,
        )
        return tuple(
            [Operator(place=place(fields), **self._operator(fields)) for fields, _ in entries]
        )

    def _operator(self, fields: Fields) -> dict[str, Any]:
        self._steps += 1
        found = {"name": f"op{self._steps}", **self._reader.get_all(fields, self._parsers)}
        if "type" in found:
            found["kind"] = found.pop("type")
        return found


LAYER_KEYS = frozenset({"name", "trainable", "when"})
_LAYER_EXAMPLE = "{name: fc1, trainable: false}"


def read_layers(
    node: Node, reader: FieldReader, values: Values, entries: Entries
) -> dict[str, bool]:
    """Each layer's name, and whether it is trainable."""
    if isinstance(node, str):
        names = entries.names(node)
        if len(set(names)) < len(names):
            raise InputError("a layer is named twice", "Rename one.")
        return dict.fromkeys(names, True)
    layers: dict[str, bool] = {}
    for container, key, entry in entries.of(node):
        trainable = None
        if isinstance(entry, Fields) or isinstance(container, Fields):
            if (
                fields := entries.mapping((container, key, entry), LAYER_KEYS, _LAYER_EXAMPLE)
            ) is None:
                continue
            trainable, entry = reader.get(fields, "trainable", boolean), fields.get("name", "")
        try:
            if (name := values.name(entry)) in layers:
                raise InputError(f"duplicate layer {quoted(name)}", "Rename one.")
            layers[name] = trainable is not False
        except InputError as error:
            entries.losses += entry == ""
            reader.report(container, key, error)
    return layers


def layer_steps(layers: Mapping[str, bool]) -> Iterator[tuple[str, int, Lifespan]]:
    """Forward runs first to last; then gradient, derivative and apply run last to first.

    A layer that is not trainable does all three in one step, which goes by the last name given.
    """
    for step, name in enumerate(layers):
        yield f"{name}.F", step, Lifespan.FORWARD
    step = len(layers)
    for name, trainable in reversed(list(layers.items())):
        yield f"{name}.G", step, Lifespan.CALC_GRADIENT
        yield f"{name}.A", step + 2 * trainable, Lifespan.APPLY_GRADIENT
        yield f"{name}.D", step + trainable, Lifespan.CALC_DERIVATIVE
        step += 1 + 2 * trainable
