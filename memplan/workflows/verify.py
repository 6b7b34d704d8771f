"""From a spec and offsets made elsewhere to an `Analysis`."""

import os
from dataclasses import replace

from memplan.analysis.result import Analysis
from memplan.analysis.wording import names
from memplan.core.errors import MAX_FAULTS, Fault, InputError, suggest
from memplan.core.text import counted, printable, quoted
from memplan.formats.plans import GivenLayout, open_layout
from memplan.pool.layout import TensorLayout
from memplan.pool.schedule import build_pool
from memplan.spec.model import Note, Spec, require_spec
from memplan.workflows.pipeline import Budget, explain, plan_spec, with_budget


def verify(
    spec: Spec, layout: str | os.PathLike[str] | None = None, *, budget: Budget | None = None
) -> Analysis:
    """Check the offsets in the file `layout`, or else the spec's own, and explain the result."""
    require_spec(spec)
    return verify_spec(with_budget(spec, budget), None if layout is None else open_layout(layout))


def verify_spec(spec: Spec, given: GivenLayout | None) -> Analysis:
    """Sizes and lifetimes are the spec's. Without `given`, so are the offsets."""
    if given is not None:
        return _verify_given(spec, given)
    offsets = {
        tensor.name: offset
        for tensor in spec.tensors
        if (offset := tensor.stored_offset if tensor.offset is None else tensor.offset) is not None
    }
    if not offsets and spec.original:  # a stored plan is for the model before it was rewritten
        return verify_spec(replace(spec.original, pools=spec.pools), None)
    if not offsets and any(tensor.lifespan and tensor.nbytes for tensor in spec.tensors):
        raise InputError(
            f"the {'model has no offline plan' if spec.runtime else 'file gives no offsets'}",
            "Give a layout with --layout FILE. To plan one, use 'analyze'.",
            spec.place,
        )
    if spec.runtime:
        layout = plan_spec(spec, spec.runtime)
        if left := _left_to_runtime(layout):
            return explain(_noted(spec, left), layout)
    return explain(spec, _adopt(spec, offsets, {}))


def _verify_given(spec: Spec, given: GivenLayout) -> Analysis:
    known = dict.fromkeys(tensor.name for tensor in spec.tensors)
    offsets = {name: offset for name, offset in given.offsets.items() if offset is not None}
    pools = _pools(given, spec)
    if strangers := [name for name in offsets if name not in known]:
        as_saved = {printable(name).strip(): name for name in known if name not in offsets}
        for saved in strangers:
            if (name := as_saved.pop(saved.strip(), None)) is not None:
                offsets[name] = offsets.pop(saved)
                if saved in pools:
                    pools[name] = pools.pop(saved)
        _refuse_strangers(given, [name for name in strangers if name in offsets], spec)
    pinned = (tensor for tensor in spec.tensors if tensor.offset is not None)
    if moved := tuple(t.name for t in pinned if offsets.get(t.name, t.offset) != t.offset):
        message = (
            f"The layout moves {counted(len(moved), 'tensor')} from the offset that the input "
            f"gives: {names(moved)}. The layout's offsets are the ones checked."
        )
        spec = _noted(spec, Note("pin-moved", "warning", message, moved))
    return explain(spec, _adopt(spec, offsets, pools))


def _adopt(spec: Spec, offsets: dict[str, int], pools: dict[str, str]) -> TensorLayout:
    start, end = spec.window or (0, None)
    return build_pool(spec).adopt(offsets, start, end, pools=pools, allow_unsafe=True)


def _noted(spec: Spec, note: Note) -> Spec:
    return replace(spec, notes=[*spec.notes, note])


def _left_to_runtime(layout: TensorLayout) -> Note | None:
    """An offline plan may lawfully leave tensors to the planner on the device."""
    left = tuple(
        layout.requests[buffer.root].name
        for pool in layout.pools
        for buffer in pool.buffers
        if buffer.pin is None and buffer.size
    )
    message = (
        f"The offline plan leaves {counted(len(left), 'tensor')} to be planned at run time: "
        f"{names(left)}. The offsets shown for them are those that the runtime's planner, "
        f"{quoted(layout.planner)}, chooses when no kernel asks for scratch memory."
    )
    return Note("planned-at-run-time", "info", message, left) if left else None


def _refuse_strangers(given: GivenLayout, strangers: list[str], spec: Spec) -> None:
    if shown := strangers[:MAX_FAULTS]:
        unplaced = [tensor.name for tensor in spec.tensors if tensor.name not in given.offsets]
        remedy = "Use the layout that was made for this input."
        raise InputError.of(
            [
                Fault(
                    f"there is an offset for {quoted(name)}, "
                    f"but {quoted(spec.name)} has no such tensor",
                    suggest(name, unplaced[:500], remedy),
                    place,
                )
                for name, place in zip(shown, given.places(shown), strict=True)
            ]
        )


def _pools(given: GivenLayout, spec: Spec) -> dict[str, str]:
    """Each tensor's pool as the spec spells it."""
    known = [pool.name for pool in spec.pools]
    spelling = {pool.lower(): pool for pool in known} | {pool: pool for pool in known}
    pools = {}
    for name, pool in given.pools.items():
        if (found := spelling.get(pool) or spelling.get(pool.lower())) is None:
            raise InputError(
                f"{quoted(name)} is in pool {quoted(pool)}, which {quoted(spec.name)} lacks",
                suggest(pool, known),
                given.places([name])[0],
            )
        pools[name] = found
    return pools
