"""What an application may count on in a model's layout, and plans that preserve it.

An application can read an input again after a call, if nothing wrote over it. And it can fill an
input before it has read an output, or hand that output back as an input, if the two lie apart.
A model file promises neither, but an application that relies on them works with the old layout,
and must still work with a new one. `--reuse-io` waives this.

A layout that is held by other means than a `TensorLayout` can use `Interface.of` on its own keys,
and `planning.separation.plan_separated`.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from memplan.planning.planner import Planner, SearchOptions
from memplan.planning.separation import plan_separated
from memplan.pool.layout import TensorLayout

Key = TypeVar("Key", bound=Hashable)


class Span(NamedTuple):
    """Bytes [start, stop) of one memory."""

    memory: Hashable
    start: int
    stop: int

    def overlaps(self, other: "Span") -> bool:
        is_same_memory = self.memory == other.memory
        return is_same_memory and max(self.start, other.start) < min(self.stop, other.stop)


@dataclass(frozen=True)
class Interface(Generic[Key]):
    intact: frozenset[Key] = frozenset()
    """The inputs that survive a call."""
    apart: frozenset[tuple[Key, Key]] = frozenset()
    """Each input and output of one memory that have no byte in common."""

    @staticmethod
    def of(
        spans: Mapping[Key, Span],
        inputs: Collection[Key],
        outputs: Collection[Key],
        views: Collection[Key] = (),
    ) -> "Interface[Key]":
        """`spans` has every tensor with memory. `views` are those that only name others' bytes."""
        inputs, outputs = ([key for key in keys if key in spans] for keys in (inputs, outputs))
        written = [(key, span) for key, span in spans.items() if key not in views]
        return Interface(
            frozenset(
                input
                for input in inputs
                if not any(key != input and span.overlaps(spans[input]) for key, span in written)
            ),
            frozenset(
                (input, output)
                for input in inputs
                for output in outputs
                if spans[input].memory == spans[output].memory
                and not spans[input].overlaps(spans[output])
            ),
        )

    def __bool__(self) -> bool:
        return bool(self.intact or self.apart)

    def __or__(self, other: "Interface[Key]") -> "Interface[Key]":
        return Interface(self.intact | other.intact, self.apart | other.apart)

    def holds_in(self, other: "Interface[Key]") -> bool:
        """Whether an application that counts on this interface works with the other."""
        return self.intact <= other.intact and self.apart <= other.apart


def interface_of(layout: TensorLayout) -> Interface[str]:
    """By the tensors' names."""
    spec, schedule = layout.spec, layout.schedule
    spans = {
        row.name: Span(row.pool, row.offset, row.offset + row.size)
        for row in layout.tensors
        if row.offset is not None and row.size
    }
    views = {schedule.names[i] for i in schedule.requests.where("view_of")}
    return Interface.of(spans, spec.application_inputs, spec.outputs, views)


def preserving(
    interface: Interface[str], layout: TensorLayout, planner: Planner, options: SearchOptions
) -> TensorLayout:
    """The layout, or else one by the same planner that preserves the interface.

    An intact input always goes on top, where a runtime that fits its kernels' scratch into the
    lowest hole is least likely to put any.
    """
    if not interface.intact and interface.holds_in(interface_of(layout)):
        return layout
    schedule, pools = layout.schedule, []
    for pool in layout.pools:
        number = {root: i for i, root in enumerate(pool.roots.tolist())}
        buffer_of = {
            name: number[root]
            for name in interface.intact.union(*interface.apart)
            if (root := schedule.groups.root_of(schedule.index[name])) in number
        }
        intact = {buffer_of[name] for name in interface.intact if name in buffer_of}
        apart = {
            (buffer_of[input], buffer_of[output])
            for input, output in interface.apart
            if input in buffer_of and output in buffer_of
        }
        if intact or apart:
            found = plan_separated(planner, pool.problem, options, intact, apart)
            if found.stop == "interrupted":
                raise KeyboardInterrupt
            pool = pool.with_layout(found)
        pools.append(pool)
    return replace(layout, pools=pools, cannot_fit=any(pool.cannot_fit for pool in pools))
