"""Taking offsets that were made elsewhere: those of a saved plan, or those stored in the input."""

from dataclasses import replace

import numpy as np

from memplan.analysis.wording import names
from memplan.core.errors import MAX_FAULTS, Fault, InputError, suggest
from memplan.core.text import counted, printable, quoted
from memplan.formats.plans import GivenLayout
from memplan.planning.problem import UNPINNED
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import adopt_layout, plan_layout
from memplan.pool.schedule import Schedule
from memplan.spec.model import Note, Spec, outermost_steps
from memplan.targets.base import Target


def stored_offsets(schedule: Schedule) -> dict[str, int]:
    """Each tensor's pin, or else its place in a model's offline plan."""
    pins, stored = (schedule.requests.numbers(key) for key in ("offset", "stored_offset"))
    offsets = np.where(pins >= 0, pins, stored).tolist()
    return {name: at for name, at in zip(schedule.names, offsets, strict=True) if at >= 0}


def adopt_stored(schedule: Schedule, target: Target) -> TensorLayout:
    """Takes the input's own offsets. Its runtime's planner places the tensors that have none."""
    offsets, place = stored_offsets(schedule), schedule.spec.place
    if schedule.spec.runtime:
        if damage := schedule.spec.plan_damage:
            raise InputError("the plan that the file holds is damaged", damage.message, place)
        layout = plan_layout(schedule, target.planner)
        if left := _left_to_runtime(layout, target, has_plan=bool(offsets)):
            return replace(layout, schedule=schedule.with_note(left))
        offsets |= target.placed_by_runtime(schedule, offsets)
    elif not offsets and schedule.sizes[schedule.lifespans > 0].any():
        remedy = "Give a layout with --layout FILE. To plan one, use 'analyze'."
        raise InputError("the file gives no offsets", remedy, place)
    return adopt_layout(schedule, offsets, {})


def adopt_given(
    schedule: Schedule,
    given: GivenLayout,
    follows_order: bool,
    target: Target,
    passes_to_add: str,
) -> TensorLayout:
    """Sizes and lifetimes are the schedule's, whatever the plan's file says of them.

    `passes_to_add` is a message about options that the plan was made with and the user left out.
    """
    spec, known = schedule.spec, schedule.index
    offsets = {name: offset for name, offset in given.offsets.items() if offset is not None}
    pools = _pools(given, spec)
    if unknown := [name for name in offsets if name not in known]:
        as_saved = {printable(name).strip(): name for name in known if name not in offsets}
        for saved in unknown:
            if (name := as_saved.pop(saved.strip(), None)) is not None:
                offsets[name] = offsets.pop(saved)
                if saved in pools:
                    pools[name] = pools.pop(saved)
        unknown = [name for name in unknown if name in offsets]
        if unknown and passes_to_add:
            cause = f"there are offsets for {names(unknown)}, which {quoted(spec.name)} lacks"
            raise InputError(cause, passes_to_add, given.places(unknown[:1])[0])
        _refuse_unknown(given, unknown, spec)
    if passes_to_add:
        schedule = schedule.with_note(Note("other-options", "warning", passes_to_add))
    pins = zip(schedule.names, schedule.requests.column("offset"), strict=True)
    if moved := tuple(
        name for name, pin in pins if pin is not None and offsets.get(name, pin) != pin
    ):
        message = (
            f"The layout moves {counted(len(moved), 'tensor')} from the offset that the input "
            f"gives: {names(moved)}. The layout's offsets are the ones checked."
        )
        schedule = schedule.with_note(Note("pin-moved", "warning", message, moved))
    running = [step.op.name for step in outermost_steps(spec.ops)] if given.order.names else []
    if not follows_order and (given.order.moves or running != list(given.order.names)):
        message = (
            "The layout was made for another order of the operators, and is checked in the "
            "input's own. Add --reorder to check it in its order."
        )
        schedule = schedule.with_note(Note("other-order", "warning", message))
    return adopt_layout(schedule, target.placed_by_runtime(schedule, offsets) | offsets, pools)


def _left_to_runtime(layout: TensorLayout, target: Target, has_plan: bool) -> Note | None:
    """An offline plan is allowed to leave tensors to the planner on the device."""
    left = tuple(
        layout.schedule.names[root]
        for pool in layout.pools
        for root in pool.roots[(pool.problem.pin == UNPINNED) & (pool.problem.size > 0)].tolist()
        if root < len(target.spec.tensors)
    )
    which = "The model has no offline plan. The offsets checked"
    if has_plan:
        which = (
            f"The offline plan leaves {counted(len(left), 'tensor')} to be planned at run time: "
            f"{names(left)}. The offsets shown for them"
        )
    message = (
        f"{which} are those that the runtime's planner, {quoted(layout.planner)}, "
        f"chooses {target.planner_scope}."
    )
    return Note("planned-at-run-time", "info", message, left) if left else None


def _refuse_unknown(given: GivenLayout, unknown: list[str], spec: Spec) -> None:
    if shown := unknown[:MAX_FAULTS]:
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
