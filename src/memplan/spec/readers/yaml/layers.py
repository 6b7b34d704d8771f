"""`layers`: the steps of a training iteration, numbered by NNTrainer's rule."""

from collections.abc import Iterator, Mapping

from memplan.core.errors import InputError
from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted
from memplan.spec.document import Fields, Node
from memplan.spec.fields import FieldReader, boolean
from memplan.spec.readers.yaml.entries import Entries
from memplan.spec.readers.yaml.values import Values

LAYER_KEYS = frozenset({"name", "trainable", "when"})
_EXAMPLE = "{name: fc1, trainable: false}"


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
            if (fields := entries.mapping((container, key, entry), LAYER_KEYS, _EXAMPLE)) is None:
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
