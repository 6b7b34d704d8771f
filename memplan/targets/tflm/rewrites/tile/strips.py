"""The operations that run a stretch of layers in strips of rows.

Each strip slices its rows from the stretch's inputs, runs every layer on them, and leaves its part
of the stretch's outputs. What later strips no longer need of an input is sliced off at once. After
the last strip, the parts are concatenated into the tensors that the model had. A series is
turned into an image where it enters the stretch, and back where it leaves.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from math import gcd, lcm, prod
from typing import NamedTuple

from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.shapes import VALID
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.targets.tflm.build import Build
from memplan.targets.tflm.faults import may_fail_in_strips
from memplan.targets.tflm.rewrites.operations import (
    Constant,
    Derived,
    Operand,
    Operation,
    excerpt,
    operations_of,
)
from memplan.targets.tflm.rewrites.tile import series
from memplan.targets.tflm.rewrites.tile.layers import Layer, Rows, layers_of

MOST_STRIPS = 10
"""CONCATENATION takes no more inputs."""
_GATHERED_TYPES = "int8", "float32"
"""Every SDK has a GATHER for these, and none for int16."""
_LEAST_GATHERED_ROW = 8
"""In bytes. A shorter row gains little from a `memcpy`, and its index takes 4 bytes of flash."""


class Seam(Enum):
    """What to do where a layer with SAME padding would take a cut for the image's edge."""

    CARRY = auto()
    """Compute wrong rows at the cut, and carry them along. This adds the fewest operators."""
    TRIM = auto()
    """Compute wrong rows at the cut, and slice them off."""
    PAD = auto()
    """Pad the real edges with a PAD, and make the layer VALID. This adds the least work."""


class TiledStretch(NamedTuple):
    """The operators from `start` up to `stop`, run in strips."""

    start: int
    stop: int
    cuts: tuple[int, ...]
    """The rows of the last operator's output at which a new strip begins."""
    seam: Seam
    upward: bool = False
    """Whether the bottom strip runs first."""
    most_sliced: int = 0
    """A copy of up to this many bytes is a SLICE, and a larger one a GATHER where that can take it.

    GATHER copies whole rows, and SLICE single elements, in many more instructions. But SLICE takes
    less tail, and its output may sink by less than a row.
    """


class Piece(NamedTuple):
    """A tensor that holds some rows of one of the model's."""

    operand: Operand
    rows: Rows


class Reading(NamedTuple):
    rows: Rows
    """What a layer takes from its images."""
    border: tuple[int, ...] = ()
    """If it runs as a VALID layer, what is added before and after each dimension of these."""


class Network:
    """A model's main graph, as far as tiling looks at it. It keeps what it has worked out.

    A layer runs whole if its strips may fail on one of the builds `safe_on`, which no comparison on
    the host would show.
    """

    def __init__(self, model: Model, safe_on: Sequence[Build] = ()) -> None:
        self.model, self.operations, self.layers = model, operations_of(model), layers_of(model)
        nodes = model.graphs[0].nodes
        self.shapes = [series.image_shape(tensor.shape) for tensor in model.tensors]
        """Of each tensor, as strips hold it."""
        self.in_strips = list(self.operations)
        """Each operation with the options and the weights that it has in a strip."""
        self.last_read = {i: position for position, node in enumerate(nodes) for i in node.inputs}
        self.last_read |= dict.fromkeys(model.graphs[0].outputs, len(nodes))
        self._readings: dict[tuple[int, Rows, bool], Reading] = {}
        self._stages: dict[TiledStretch, list[Operation] | None] = {}
        written = [i for node in nodes for i in node.outputs] + list(model.graphs[0].inputs)
        if len(set(written)) < len(written):  # a strip could not tell which value is meant
            self.layers = [None] * len(nodes)
        for position, layer in enumerate(self.layers):
            if layer and self.is_series(layer.output):
                self.in_strips[position] = series.turned(model, self.operations[position])
            if layer and (
                self.last_read.get(layer.output, -1) <= position
                or self._may_fail(position, layer, safe_on)
            ):
                self.layers[position] = None

    def _may_fail(self, position: int, layer: Layer, builds: Sequence[Build]) -> bool:
        model, operation = self.model, self.in_strips[position]
        if self.is_series(layer.output):
            images = {x: self.image(x) for x in (*layer.images, layer.output)}
            inputs = tuple(images.get(x, x) if isinstance(x, int) else x for x in operation.inputs)
            operation = operation._replace(inputs=inputs, outputs=(images[layer.output],))
            model, position = excerpt(model, operation)[0], 0
        return may_fail_in_strips(model, model.graphs[0].nodes[position], builds)

    def is_series(self, tensor: int) -> bool:
        return series.is_series(self.model.tensors[tensor].shape)

    def image(self, tensor: int) -> Derived:
        """The whole tensor as an image. A 1-D series gets the shape `[1, T, 1, C]`."""
        return Derived(tensor, self.shapes[tensor], "turned")

    def height(self, tensor: int) -> int:
        return self.shapes[tensor][1]

    def piece(self, tensor: int, rows: Rows, tag: str) -> Piece:
        shape = (1, rows.height, *self.shapes[tensor][2:])
        return Piece(Derived(tensor, shape, f"{tag}/{rows.start}-{rows.stop - 1}"), rows)

    def reading(self, layer: Layer, rows: Rows, seam: Seam) -> Reading:
        """How the layer is to give these rows."""
        key = layer.output, rows, seam is Seam.PAD
        if (reading := self._readings.get(key)) is None:
            reading = self._readings[key] = self._reading(layer, rows, seam)
        return reading

    def _reading(self, layer: Layer, rows: Rows, seam: Seam) -> Reading:
        if layer.border:
            last, top = self.height(layer.images[0]) - 1, layer.border[2]
            start, end = (min(max(row - top, 0), last) for row in (rows.start, rows.stop - 1))
            return Reading(Rows(start, end + 1))
        if layer.repeats:
            return Reading(Rows(rows.start // layer.repeats, -(-rows.stop // layer.repeats)))
        if (window := layer.window) is None:
            return Reading(rows)
        reads, reach = window.reads(rows), window.reach(rows)
        if layer.sides is not None and window.writes(reads) != rows:
            border = (0, 0, reads.start - reach.start, reach.stop - reads.stop, *layer.sides, 0, 0)
            if seam is Seam.PAD or not any(border):
                return Reading(reads, border)
        return Reading(window.reads_in_step(rows))

    def tiled(self, stages: Sequence[TiledStretch]) -> list[Operation] | None:
        """The whole graph. None if a cut cannot be made."""
        operations, position = list[Operation](), 0
        for stage in stages:
            if stage not in self._stages:
                self._stages[stage] = Stretch(self, stage.start, stage.stop).tiled(stage)
            if (tiled := self._stages[stage]) is None:
                return None
            operations += self.operations[position : stage.start] + tiled
            position = stage.stop
        return operations + self.operations[position:]


class Demand(NamedTuple):
    """The rows that one strip needs."""

    parts: dict[int, Rows]
    """Its share of each of the stretch's outputs."""
    tensors: dict[int, Rows]
    readings: list[Reading]
    """For each layer."""


class Stretch:
    """Consecutive operators, all of them layers."""

    def __init__(self, network: Network, start: int, stop: int) -> None:
        self.network, self.start = network, start
        self.layers = [layer for layer in network.layers[start:stop] if layer]
        made = [layer.output for layer in self.layers]
        self.outputs = [tensor for tensor in made if network.last_read[tensor] >= stop]
        read = dict.fromkeys(tensor for layer in self.layers for tensor in layer.images)
        self.inputs = [tensor for tensor in read if tensor not in made]
        whole = {
            x
            for layer, operation in zip(self.layers, network.operations[start:stop], strict=False)
            for x in operation.inputs
            if x not in layer.images
        }
        self.dying = {x for x in self.inputs if network.last_read[x] < stop and x not in whole}
        self.is_sound = 0 < len(made) == stop - start and whole.isdisjoint(made)
        self.height = network.height(made[-1]) if made else 0

    @cached_property
    def grain(self) -> int:
        """Parts can be joined in place if the cuts are multiples of this, which aligns them."""
        grain = 1
        for tensor in self.outputs:
            height = self.network.height(tensor)
            row_bytes = self.network.model.tensors[tensor].nbytes // height
            if row_bytes % ALIGNMENT:
                rows = ALIGNMENT // gcd(ALIGNMENT, row_bytes)
                grain = lcm(grain, rows * self.height // gcd(self.height, height))
        return grain

    def demand(self, rows: Rows, seam: Seam) -> Demand | None:
        """The rows needed for these rows of the last output. None if an output would get none."""
        parts = {}
        for tensor in self.outputs:
            height = self.network.height(tensor)
            parts[tensor] = Rows(*(row * height // self.height for row in rows))
            if parts[tensor].height < 1:
                return None
        tensors, readings = dict(parts), []
        for layer in reversed(self.layers):
            readings.append(self.network.reading(layer, tensors[layer.output], seam))
            for image in layer.images:
                tensors[image] = readings[-1].rows.hull(tensors.get(image))
        return Demand(parts, tensors, readings[::-1])

    def tiled(self, stage: TiledStretch) -> list[Operation] | None:
        bounds = [Rows(*pair) for pair in pairwise((0, *stage.cuts, self.height))]
        if not self.is_sound or not 1 < len(bounds) <= MOST_STRIPS:
            return None
        wanted = (self.demand(rows, stage.seam) for rows in bounds[:: -1 if stage.upward else 1])
        demands = [demand for demand in wanted if demand]
        if len(demands) < len(bounds):
            return None
        strips = []
        left = {x: Piece(x, Rows(0, self.network.height(x))) for x in self.inputs}
        for index, demand in enumerate(demands):
            later: dict[int, Rows] = {}
            for other in demands[index + 1 :]:
                later = {x: other.tensors[x].hull(later.get(x)) for x in self.inputs}
            strips.append(Strip(self, demand, stage.seam, left, later, index, stage.most_sliced))
            left = strips[-1].left
        operations = [operation for strip in strips for operation in strip.operations]
        for tensor in self.outputs:
            parts = tuple(strip.parts[tensor] for strip in strips[:: -1 if stage.upward else 1])
            operations += self._joined(tensor, parts)
        return operations

    def _joined(self, tensor: int, parts: tuple[Operand, ...]) -> list[Operation]:
        join = Operation("CONCATENATION", parts, (tensor,)).with_options(axis=1)
        if not self.network.is_series(tensor):
            return [join]
        image, shape = self.network.image(tensor), self.network.model.tensors[tensor].shape
        return [join._replace(outputs=(image,)), series.reshape(image, tensor, shape)]


class Strip:
    """`left` is what there is of each input, and `later` what the strips that follow need of it."""

    def __init__(
        self,
        stretch: Stretch,
        demand: Demand,
        seam: Seam,
        left: Mapping[int, Piece],
        later: Mapping[int, Rows],
        index: int,
        most_sliced: int = 0,
    ) -> None:
        self._stretch, self._network, self._demand = stretch, stretch.network, demand
        self._seam, self._later, self._tag = seam, later, f"strip{stretch.start}.{index}"
        self._most_sliced = most_sliced
        self._held: dict[int, Piece] = {}
        self._slices: set[Operand] = set()
        self.left = dict(left)
        self.operations: list[Operation] = []
        for step, layer in enumerate(stretch.layers):
            self._run(step, layer)
            if seam is not Seam.CARRY:
                self._trim(step, layer)
        self.parts = {
            x: self._slice(x, self._held[x], rows).operand for x, rows in demand.parts.items()
        }

    def _run(self, step: int, layer: Layer) -> None:
        network, position = self._network, self._stretch.start + step
        operation, wanted = network.in_strips[position], self._demand.tensors[layer.output]
        for image in layer.images:
            if image not in self._held:
                self._take(image)
        if layer.is_view:
            self._held[layer.output] = self._held[layer.images[0]]
            return
        reads, border = self._demand.readings[step]
        if self._seam is Seam.CARRY and not border:
            reads = self._widest(layer, reads, wanted)
        inputs = {x: self._slice(x, self._held[x], reads).operand for x in layer.images}
        writes = reads
        if border:
            operation, writes = operation.with_options(padding=VALID), wanted
            if any(border):
                (image,) = layer.images
                inputs[image] = self._pad(image, Piece(inputs[image], reads), border, position)
        elif layer.window:
            writes = layer.window.writes(reads) or wanted
        elif layer.border:
            paddings, writes = self._cut_border(layer, reads)
            operation = operation._replace(inputs=(operation.inputs[0], paddings))
        elif layer.repeats:
            writes = Rows(reads.start * layer.repeats, reads.stop * layer.repeats)
            size = Constant((2,), (writes.height, network.shapes[layer.output][2]))
            operation = operation._replace(inputs=(operation.inputs[0], size))
        self._held[layer.output] = result = network.piece(layer.output, writes, self._tag)
        operands = tuple(inputs.get(x, x) if isinstance(x, int) else x for x in operation.inputs)
        self.operations.append(operation._replace(inputs=operands, outputs=(result.operand,)))

    def _take(self, tensor: int) -> None:
        """This strip's rows of an input of the stretch."""
        whole, rows = self.left[tensor], self._demand.tensors[tensor]
        is_dying = tensor in self._stretch.dying
        if whole.operand == tensor and self._network.is_series(tensor):
            whole = self._turn(tensor, whole.rows if is_dying else rows)
        self._held[tensor] = self._slice(tensor, whole, rows)
        if is_dying and tensor in self._later:
            self.left[tensor] = self._slice(tensor, whole, self._later[tensor])

    def _turn(self, tensor: int, rows: Rows) -> Piece:
        """These rows of the image of a series, taken from the tensor that the model has."""
        *outer, length, channels = self._network.model.tensors[tensor].shape
        source: Operand = tensor
        if rows.height < length:
            source = Derived(tensor, (*outer, rows.height, channels), f"{self._tag}/unturned")
            self._copy(tensor, source, len(outer), rows.start)
        piece = self._network.piece(tensor, rows, self._tag)
        self.operations.append(series.reshape(source, piece.operand, (1, rows.height, 1, channels)))
        return piece

    def _trim(self, step: int, layer: Layer) -> None:
        """Of an image that is needed again, as by a residual branch, only those rows are kept."""
        ahead = list(zip(self._stretch.layers, self._demand.readings, strict=True))[step + 1 :]
        for image in layer.images:
            rows = self._demand.parts.get(image)
            for reader, (reads, _) in ahead:
                if image in reader.images:
                    rows = reads.hull(rows)
            if rows:
                self._held[image] = self._slice(image, self._held[image], rows)

    def _widest(self, layer: Layer, reads: Rows, wanted: Rows) -> Rows:
        """All the rows that the images have in common, if the layer can take them uncut."""
        starts, stops = zip(*(self._held[image].rows for image in layer.images), strict=True)
        common = Rows(max(starts), min(stops))
        if layer.window is None:
            return common
        writes = layer.window.writes(common)
        return common if writes and writes.covers(wanted) else reads

    def _cut_border(self, layer: Layer, reads: Rows) -> tuple[Constant, Rows]:
        """The paddings with which one of the model's PADs runs on these rows, and what it gives."""
        border, top = list(layer.border), layer.border[2]
        border[2] *= reads.start == 0
        border[3] *= reads.stop == self._network.height(layer.images[0])
        writes = Rows(reads.start + top - border[2], reads.stop + top + border[3])
        return Constant((4, 2), tuple(border)), writes

    def _slice(self, tensor: int, source: Piece, rows: Rows) -> Piece:
        if rows == source.rows:
            return source
        piece = self._network.piece(tensor, rows, self._tag)
        if piece.operand not in self._slices:
            assert isinstance(piece.operand, Derived)
            self._slices.add(piece.operand)
            self._copy(source.operand, piece.operand, 1, rows.start - source.rows.start)
        return piece

    def _copy(self, source: Operand, result: Derived, axis: int, first: int) -> None:
        """Fill `result` with the rows along this axis, from `first` on."""
        like, shape = self._network.model.tensors[result.like], result.shape
        is_long = prod(shape[axis + 1 :]) * like.element_bytes >= _LEAST_GATHERED_ROW
        is_large = prod(shape) * like.element_bytes > self._most_sliced
        if like.type in _GATHERED_TYPES and is_long and is_large:
            indices = Constant((shape[axis],), range(first, first + shape[axis]))
            copy = Operation("GATHER", (source, indices), (result,)).with_options(axis=axis)
        else:
            begin = tuple(first if each == axis else 0 for each in range(len(shape)))
            bounds = (Constant((len(shape),), values) for values in (begin, shape))
            copy = Operation("SLICE", (source, *bounds), (result,))
        self.operations.append(copy)

    def _pad(self, tensor: int, source: Piece, border: tuple[int, ...], reader: int) -> Derived:
        _, _, width, channels = self._network.shapes[tensor]
        shape = 1, source.rows.height + sum(border[2:4]), width + sum(border[4:6]), channels
        padded = Derived(tensor, shape, f"{self._tag}/padded{reader}")
        operands = source.operand, Constant((4, 2), border)
        self.operations.append(Operation("PAD", operands, (padded,)))
        return padded
