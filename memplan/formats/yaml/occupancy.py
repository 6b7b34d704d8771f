"""The values of `gaps` and `trail`."""

from collections.abc import Iterator

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.formats.text.fields import FieldReader, Parsers, mapping
from memplan.formats.text.tree import Fields, Items, Node
from memplan.formats.yaml.values import Values
from memplan.spec.tensors import Gap, Trail

GAP_KEYS = frozenset({"steps", "holds"})
DISTANCE_KEYS = frozenset({"least", "most", "multiple"})


class OccupancyReader:
    def __init__(self, reader: FieldReader, values: Values) -> None:
        self._reader, self._values = reader, values

    def gaps(self, node: Node) -> tuple[Gap, ...]:
        """A list of gaps, or one alone."""
        is_list = isinstance(node, Items) and not (node and all(isinstance(n, str) for n in node))
        return tuple(gap for each in (node if is_list else [node]) for gap in self._gap(each))

    def _gap(self, node: Node) -> Iterator[Gap]:
        if not isinstance(node, Fields):
            yield Gap(*self._values.step_range(node))
            return
        fields = self._reader.known(node, GAP_KEYS)
        if "steps" not in fields:
            raise InputError("the gap has no 'steps'", "Write {steps: [2, 3], holds: [0, 128]}.")
        steps = self._reader.get(fields, "steps", self._values.step_range)
        holds = self._reader.get(fields, "holds", self._byte_range) or (0, 0)
        if steps:
            yield Gap(*steps, *holds)

    def _byte_range(self, node: Node) -> tuple[int, int]:
        if not isinstance(node, Items) or len(node) != 2:
            raise InputError(
                "this is not a range of bytes", "Write [start, stop]; stop is excluded."
            )
        return self._values.size(node[0]), self._values.size(node[1])

    def trail(self, node: Node) -> tuple[Trail, ...]:
        inputs, found = mapping(node, "{x: 48}"), list[Trail]()
        for written, distances in inputs.items():
            try:
                name = self._values.name(written)
                if isinstance(distances, Items) and not distances:
                    raise InputError("the list is empty", "Give a distance in bytes.")
                for each in distances if isinstance(distances, Items) else [distances]:
                    found += self._trails(name, each, isinstance(distances, Items))
            except InputError as error:
                self._reader.report(inputs, written, error)
        return tuple(found)

    def _trails(self, name: str, node: Node, is_listed: bool) -> Iterator[Trail]:
        values = self._values
        if not isinstance(node, Fields):
            if is_listed:  # [0, 64] would pass for a range
                raise InputError(
                    "each alternative in a list of distances must be a mapping",
                    "Write one distance, or [{least: 0, most: 0}, {least: 64}].",
                )
            yield Trail(name, values.distance(node))
            return
        fields = self._reader.known(node, DISTANCE_KEYS)
        if "least" not in fields:
            raise InputError("'least' is missing", "Write {least: 0, most: 0}.")
        parsers: Parsers = {
            "least": values.distance,
            "most": values.distance,
            "multiple": values.alignment,
        }
        if "least" in (found := self._reader.get_all(fields, parsers)):
            if (trail := Trail(name, **found)).most < trail.least:
                cause = f"the distance from {quoted(name)} has a 'most' below its 'least'"
                raise InputError(cause, "Swap them.")
            yield trail
