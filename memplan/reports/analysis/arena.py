"""What a report says of a model's arena, so that its tensors' peak is never taken for the whole."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.text import listed
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.devices.runtime import FLASH, WHOLE, Arena, ArenaSize, Measurement
from memplan.pool.layout import GIVEN
from memplan.reports.analysis.device import device_document, device_facts
from memplan.reports.blocks import Toned

_UNTOLD = ("kernel scratch", "the persistent tail")

Fact = tuple[str, str | Toned]


def arena_facts(analysis: Analysis, arena: Arena) -> Iterator[Fact]:
    if device := arena.runtime.device:
        yield from device_facts(analysis, arena, device)
        yield arena.runtime.title, _beside(analysis, arena)
        return
    if arena.runtime.is_told:
        yield from _told_facts(analysis, arena)
        return
    if arena.planned.needed_bytes is not None:
        yield "Arena", Toned(_whole(arena, arena.planned), "strong")
    else:
        words = (
            "more than the peak: the file does not tell kernel scratch or the persistent tail "
            "(--device NAME gives them, or --measure for this host)"
        )
        yield "Arena", Toned(words, "warning")
    yield from _measurements(arena)
    yield arena.runtime.title, _beside(analysis, arena)
    if residents := analysis.spec.residents:
        state = f"{format_exact(residents.state_bytes)} of variables, in the tail"
        yield "State", state if residents.state_bytes else "no variables in the tail"
        yield "Constants", f"{format_exact(residents.constant_bytes)}, read from the model file"


def _told_facts(analysis: Analysis, arena: Arena) -> Iterator[Fact]:
    runtime, planned, own = arena.runtime, arena.planned.cost, arena.as_is.cost
    reserved = f", with {format_bytes(arena.reserve_bytes)} reserved" if arena.reserve_bytes else ""
    words = f"{format_exact(own)} as the file is{reserved}"
    if not arena.as_is_valid:
        hint = "" if arena.is_as_is else "; see 'memplan verify'"
        yield "Arena", Toned(f"{words}, but its plan is UNSAFE{hint}", "bad")
    else:
        yield "Arena", Toned(words, "strong")
    if not arena.is_as_is and analysis.valid and not analysis.spec.window:
        saving = f"{format_percent(own - planned, own)} less; '{runtime.export_command}' writes it"
        yield "With this plan", format_exact(planned) + (f", {saving}" if planned < own else "")
    elif arena.best_peak_bytes is not None and arena.best_peak_bytes < arena.as_is.peak_bytes:
        saving = format_bytes(arena.as_is.peak_bytes - arena.best_peak_bytes)
        yield "Best plan", f"{saving} less; '{runtime.export_command}' writes it"
    if runtime.state_bytes:
        yield "State", f"{format_exact(runtime.state_bytes)}, in the arena"
    yield "Not counted", listed(list(runtime.not_in_arena))
    yield "Constants", f"{format_exact(runtime.constant_bytes or 0)} in the file"


def _whole(arena: Arena, size: ArenaSize) -> str:
    total, reserve = format_exact(size.needed_bytes or 0), arena.reserve_bytes
    if not size.measured:
        return (
            f"{total}, if {format_bytes(reserve or 0)} covers kernel scratch and the persistent "
            "tail, which the file does not tell"
        )
    plan = "" if arena.is_as_is else " with this plan"
    reserved = f", with {format_bytes(reserve)} reserved" if reserve else ""
    return f"{total}{plan}, measured on this host{reserved}; --device NAME gives a board's"


def _measurements(arena: Arena) -> Iterator[Fact]:
    if arena.as_is.measured:
        yield "File as it is", describe(arena.as_is.measured)
    if arena.planned.measured and not arena.is_as_is:
        yield "With this plan", describe(arena.planned.measured)


def describe(measured: Measurement) -> str:
    head, tail, total, needed = measured[:4]
    loading = f"; loading needs {needed:,} B" if needed > total else ""
    return f"head {head:,} + tail {tail:,} = {total:,} B{loading}"


def _beside(analysis: Analysis, arena: Arena) -> str | Toned:
    if not arena.as_is_valid:
        is_checked = arena.is_as_is or analysis.planner == GIVEN
        hint = "" if is_checked else "; see 'memplan verify'"
        return Toned(f"the file's offline plan is UNSAFE{hint}", "bad")
    own, best = arena.as_is.peak_bytes, arena.best_peak_bytes
    who = "the file's offline plan" if arena.has_stored_plan else "its own planner"
    other, peak = (
        ("this plan", arena.planned.peak_bytes) if best is None else ("the best plan", best)
    )
    what = "the head" if arena.runtime.device else "the tensors"
    words = f"{who} takes {format_exact(own)} for {what}"
    if peak == own:
        return f"{words}, as does {other}"
    if peak > own or analysis.spec.window or not analysis.valid:
        return words
    return f"{words}; {other} takes {format_bytes(own - peak)} less"


def arena_room(arena: Arena) -> str:
    """The budget, and how the whole arena stands to it."""
    rooms = arena.planned.rooms(arena.limits)
    shown = [part for part, room in rooms.items() if part != FLASH or room < 0] or list(rooms)
    return "; ".join(_room(arena, part, rooms[part]) for part in shown)


def _room(arena: Arena, part: str, room: int) -> str:
    budget, as_is = arena.limits[part], arena.as_is.need(part) or 0
    words = f"{f'{part} ' * (part != WHOLE)}limit {format_bytes(budget)}, {format_bytes(abs(room))}"
    if room < 0:
        file = f"; the file as it is fits, in {format_exact(as_is)}" if arena.fits_as_is else ""
        return f"{words} over{file}"
    file = f"; the file as it is needs {format_exact(as_is)}" if as_is > budget else ""
    if not file and arena.runtime.device and 0 < as_is != budget - room:
        file = f" with this plan, and {format_bytes(budget - as_is)} with the file as it is"
    return f"{words} to spare{file}"


def arena_document(analysis: Analysis) -> dict[str, object]:
    """The key `arena`, for a model whose runtime keeps more than the tensors there."""
    if (arena := analysis.arena) is None:
        return {}
    device = arena.runtime.device
    entry = {
        "runtime": arena.runtime.name,
        "not_in_peak": arena.runtime.not_in_arena or (_UNTOLD[1:] if device else _UNTOLD),
        "needed_bytes": arena.planned.needed_bytes,
        "state_bytes": arena.runtime.state_bytes,
        "constant_bytes": arena.runtime.constant_bytes,
        "budget_bytes": arena.budget_bytes,
        "reserve_bytes": arena.reserve_bytes,
        "measured": None if device else _measured(arena.planned),
        "best_peak_bytes": arena.best_peak_bytes,
        "as_is": {
            "peak_bytes": arena.as_is.peak_bytes,
            "needed_bytes": arena.as_is.needed_bytes,
            "measured": None if device else _measured(arena.as_is),
            "offline_plan": arena.has_stored_plan,
            "valid": arena.as_is_valid,
        },
    }
    return {"arena": {**entry, "device": device_document(arena, device)} if device else entry}


def _measured(size: ArenaSize) -> dict[str, int] | None:
    return (
        dict(zip(Measurement._fields[:4], size.measured[:4], strict=True))
        if size.measured
        else None
    )
