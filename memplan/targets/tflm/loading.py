"""What builds of TFLite Micro make of a model: as it is, or with a plan written into it.

The runtime obeys the offsets in the file, and fits scratch and the other tensors in around them.
Builds that ask for the same scratch give the same layout, which is therefore made once.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from memplan.formats.tflite.schema import Model
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import lower
from memplan.spec.model import Spec
from memplan.targets.model import as_the_runtime_reads
from memplan.targets.tflm.arena import Load
from memplan.targets.tflm.build import Build
from memplan.targets.tflm.needs import Needs, needs_of
from memplan.targets.tflm.scratch import in_order_of, scratch_sizes, with_scratch

PLANNER = "tflm"


class Loader:
    """One version of a model file: its tensors, their offsets, and the order of its operators."""

    def __init__(self, spec: Spec, model: Model, needs: dict[Build, Needs] | None = None) -> None:
        """`needs` are given for a version with a new plan, which shares them with the file."""
        self._spec, self._model = as_the_runtime_reads(spec), model
        self._needs = {} if needs is None else needs
        self._layouts: dict[object, TensorLayout] = {}

    def with_plan(self, ordered: Spec, offsets: Mapping[str, int | None]) -> "Loader":
        """With these offsets in the file, and the operators in the order of `ordered`."""
        spec, rank = self._spec, {op.name: i for i, op in enumerate(ordered.ops)}
        stored = [
            None if name in spec.left_to_runtime else offsets.get(name)
            for name in spec.tensor_columns.column("name")
        ]
        planned = replace(
            spec,
            tensors=spec.tensor_columns.with_columns(stored_offset=stored),
            ops=sorted(spec.ops, key=lambda op: rank[op.name]),
        )
        return Loader(planned, self._model, self._needs)

    def with_layout(self, layout: TensorLayout) -> "Loader":
        offsets = zip(layout.table.column("name"), layout.table.column("offset"), strict=True)
        return self.with_plan(layout.spec, dict(offsets))

    def needs(self, build: Build) -> Needs:
        """What the model asks of this build, with its operators in the file's order."""
        if build not in self._needs:
            self._needs[build] = needs_of(self._model, build)
        return self._needs[build]

    def distinct_builds(self, builds: Iterable[Build]) -> list[Build]:
        """Keeps one of these builds for each distinct layout that they give."""
        return list({scratch_sizes(self.needs(build)): build for build in builds}.values())

    def layout(self, build: Build) -> TensorLayout:
        """Where the build puts the tensors and the scratch."""
        needs = self.needs(build)
        if (key := scratch_sizes(needs)) not in self._layouts:
            self._layouts[key] = plan_layout(lower(with_scratch(self._spec, needs)), PLANNER)
        return self._layouts[key]

    def load(self, build: Build) -> Load:
        """What the build's allocator is asked for."""
        head = self.layout(build).pools[0].peak_bytes
        return Load(in_order_of(self._spec, self.needs(build)), head, self._peak_without_scratch)

    @cached_property
    def _peak_without_scratch(self) -> int:
        """The runtime mixes scratch in among the tensors, so their own peak is found without it."""
        return plan_layout(lower(self._spec), PLANNER).pools[0].peak_bytes
