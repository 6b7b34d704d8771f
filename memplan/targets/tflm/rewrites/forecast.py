"""The likely arena and instructions of a list of operations, to pick the few to plan in full.

It has the device's own figures for each kernel, but places nothing. It follows how far each tensor
could still sink: an output that trails its input lies lower, so along a chain the distances add up.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from enum import Enum, auto
from math import lcm
from typing import NamedTuple

from memplan.core.units import align_up
from memplan.formats.tflite.graph import ABSENT
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.targets.tflm.build import Build, Builds
from memplan.targets.tflm.instructions import ranking_instructions
from memplan.targets.tflm.needs import needs_of
from memplan.targets.tflm.overlaps import NO_LIMIT, is_accelerated, trails_of
from memplan.targets.tflm.rewrites.editing import editable_operators
from memplan.targets.tflm.rewrites.operations import Derived, Operand, Operation, excerpt, tensor_of
from memplan.targets.tflm.scratch import scratch_bytes

_EFFORT_OF_A_KERNEL = 12


class Form(NamedTuple):
    """One way to run an operation."""

    dilation: int | None
    """The dilation to give a 1x1 convolution, if it is to change."""
    tail: int
    scratch: int
    distances: tuple[tuple[int, int], ...]
    """The position of each input that the output may overlap, and its least aligned distance."""
    instructions: int


class ForecastStep(NamedTuple):
    live: int
    """The bytes that are live at this step if its outputs do not overlap its inputs."""
    output: Operand
    size: int
    dying: tuple[int, ...]
    """By position, the size of each input that nothing needs later; else 0."""
    operation: Operation
    forms: tuple[Form, ...]
    """The undilated one first, which is the faster for most layers."""

    def least(self, form: Form) -> int:
        """The head that it needs if nothing else is in the way."""
        if self.operation.kind == "CONCATENATION":
            saved = sum(self.dying[i] for i, distance in form.distances if distance < self.size)
        else:
            savings = (min(self.dying[i], self.size - distance) for i, distance in form.distances)
            saved = max(savings, default=0)
        return self.live + form.scratch - max(min(saved, self.size), 0)

    def in_form(self, form: Form) -> Operation:
        if form.dilation is None:
            return self.operation
        return self.operation.with_options(dilation_h=form.dilation, dilation_w=form.dilation)


class Forecaster:
    """For variants of one model. It keeps each kernel's figures while it lives."""

    def __init__(self, model: Model, builds: Builds, may_trail: bool, may_dilate: bool) -> None:
        self._model, self._may_trail = model, may_trail
        self._build, self._counted, self._safe_on = builds
        self._forms: dict[object, tuple[Form, ...]] = {}
        self._sizes: dict[Operand, int] = {ABSENT: 0}
        may_dilate = may_dilate and may_trail and builds.may_dilate
        self.pointwise = pointwise_layers(model, self._build) if may_dilate else set()
        self.effort = 0
        """Counts the work done so far. A unit is about that of one step."""

    def size(self, operand: Operand) -> int:
        """Its bytes in the head."""
        if (size := self._sizes.get(operand)) is None:
            tensor = tensor_of(self._model, operand)
            is_planned = not (tensor.is_constant or tensor.is_variable)
            size = self._sizes[operand] = is_planned * align_up(max(tensor.nbytes, 0), ALIGNMENT)
        return size

    def whole(self, operations: Sequence[Operation]) -> list[ForecastStep]:
        main = self._model.graphs[0]
        return self.steps(operations, main.inputs, main.outputs)

    def steps(
        self,
        operations: Sequence[Operation],
        given: Iterable[Operand],
        kept: Container[Operand],
        others: int = 0,
    ) -> list[ForecastStep]:
        """`given` are there before the first, `kept` stay, and `others` bytes live throughout."""
        self.effort += len(operations)
        last = {x: i for i, op in enumerate(operations) for x in op.inputs + op.outputs}
        held = {x: self.size(x) for x in given if x in last or x in kept}
        live, steps = others + sum(held.values()), []
        for index, operation in enumerate(operations):
            for x in operation.outputs:
                live -= held.get(x, 0)
                held[x] = self.size(x)
                live += held[x]
            output = operation.outputs[0] if operation.outputs else ABSENT
            size = self.size(output)
            ended = [
                held.pop(x, 0) if last[x] == index and x not in kept else 0
                for x in operation.inputs + operation.outputs
            ]
            dying = tuple(ended[: len(operation.inputs)])
            steps.append(ForecastStep(live, output, size, dying, operation, self.forms(operation)))
            live -= sum(ended)
        return steps

    def tail(self, operations: Sequence[Operation]) -> int:
        """What these operations and the tensors that they write or bring take of the tail."""
        constants = {x for op in operations for x in op.inputs if not isinstance(x, int | Derived)}
        records = len(constants) + sum(len(op.outputs) for op in operations)
        kernels = sum(self.forms(op)[0].tail for op in operations)
        return kernels + records * self._build.structs.size_of("TfLiteEvalTensor")

    def forms(self, operation: Operation) -> tuple[Form, ...]:
        operands = (x[:2] if isinstance(x, Derived) else x for x in operation.inputs)
        key = operation.kind, operation.origin, operation.changes, *operands
        if (forms := self._forms.get(key)) is None:
            dilations = (1, 2) if operation.origin in self.pointwise else (None,)
            forms = self._forms[key] = tuple(self._form(operation, d) for d in dilations)
        return forms

    def _form(self, operation: Operation, dilation: int | None) -> Form:
        self.effort += _EFFORT_OF_A_KERNEL
        if dilation:
            operation = operation.with_options(dilation_h=dilation, dilation_w=dilation)
        part, operands = excerpt(self._model, operation)
        (needs,), sizes = needs_of(part, self._build).operators, self._build.structs
        tail = sizes.size_of("NodeAndRegistration") + sum(size for _, size, _ in needs.options)
        tail += sum(align_up(size, ALIGNMENT) for _, size, _ in (*needs.init, *needs.prepare))
        tail += len(needs.scratch) * sizes.size_of("ScratchBufferHandle")
        distances: dict[int, int] = {}
        for distance in trails_of(part, self._safe_on).get((0, 0), ()) if self._may_trail else ():
            position = operation.inputs.index(operands[distance.tensor])
            least = align_up(distance.least, lcm(distance.multiple, ALIGNMENT))
            if least <= distance.most:
                distances[position] = min(least, distances.get(position, least))
        instructions = ranking_instructions(part, self._counted)
        return Form(dilation, tail, scratch_bytes(needs), tuple(distances.items()), instructions)


def pointwise_layers(model: Model, build: Build) -> set[int]:
    """The positions of the convolutions whose dilation decides their kernel, and nothing else."""
    nodes, tensors = model.graphs[0].nodes, model.tensors
    return {
        position
        for position in editable_operators(model)
        if (node := nodes[position]).kind == "CONV_2D" and ABSENT not in map(node.operand, (0, 1))
        if tensors[node.inputs[0]].type == "int8" and tensors[node.inputs[1]].shape[1:3] == (1, 1)
        if not is_accelerated(model, node, build)  # dilation would take it off the accelerator
    }


def instructions_in(forms: Iterable[Form]) -> int:
    return sum(form.instructions for form in forms)


def bound(steps: Iterable[ForecastStep]) -> int:
    """The head that the fullest step needs by itself, in its best form."""
    return max((min(map(step.least, step.forms)) for step in steps), default=0)


class _Copy(Enum):
    """Where a slice lies whose source lives on. The later of these leave the source less room."""

    BELOW = auto()
    ABOVE = auto()
    ON_TOP = auto()
    """Above it too, and what is kept of the source sinks to the bottom, out of the way."""


def fit(
    steps: Sequence[ForecastStep], head: int, lowest: Iterable[Operand] = ()
) -> list[Form] | None:
    """A form for each step with which they may fit: the first, where there is room to spare.

    `lowest` are given tensors that lie at the bottom.
    """
    heights = dict.fromkeys(lowest, 0)  # how far each tensor could still sink
    sinking: Operand | None = None
    chosen: list[Form] = []
    copy_at, source_height, ways = -1, 0, iter(_Copy)  # the latest copy, to place it another way
    while (index := len(chosen)) < len(steps):
        step = steps[index]
        height, form = _height(step, head, heights)
        if step.operation.kind in ("GATHER", "SLICE"):
            source = step.operation.inputs[0]
            if not step.dying[0] and height >= 0:
                if copy_at != index:
                    copy_at, source_height, ways = index, heights.get(source, NO_LIMIT), iter(_Copy)
                if (way := next(ways, None)) is None:
                    return None
                heights[source] = source_height if way is _Copy.BELOW else 0
                sinking = source if way is _Copy.ON_TOP else None
                if way is _Copy.BELOW:
                    height = min(height, source_height - step.size)
                elif sinking is not None:
                    height = NO_LIMIT
            elif source == sinking and step.live > head:
                height = min(height, 0)
        if height >= 0:
            heights[step.output] = height
            chosen.append(form)
        elif copy_at < 0:
            return None
        else:
            del chosen[copy_at:]
    return chosen


def _height(step: ForecastStep, head: int, heights: Mapping[Operand, int]) -> tuple[int, Form]:
    """How far the step's output could still move down. Negative if the step does not fit."""
    height, best = -1, step.forms[0]
    for form in step.forms:
        spare = head - step.live - form.scratch
        if spare >= 0:
            return spare + sum(step.dying), form
        if step.operation.kind == "CONCATENATION":
            return head - step.least(form), form
        for position, distance in form.distances:
            if size := step.dying[position]:
                source = heights.get(step.operation.inputs[position], NO_LIMIT)
                highest = min(source, spare + step.size)
                if highest >= 0 and (trailing := min(highest - distance, spare + size)) > height:
                    height, best = trailing, form
    return height, best


def least_head(steps: Sequence[ForecastStep]) -> tuple[int, list[Form]]:
    """The smallest head that `fit` was found to accept, and each step's form in it."""
    fails, reach = bound(steps) - ALIGNMENT, ALIGNMENT
    while (forms := fit(steps, fails + reach)) is None:
        fails, reach = fails + reach, 4 * reach
    fits = fails + reach
    while fits - fails > ALIGNMENT:
        middle = align_up((fails + fits) // 2, ALIGNMENT)
        if (found := fit(steps, middle)) is None:
            fails = middle
        else:
            fits, forms = middle, found
    return fits, forms
