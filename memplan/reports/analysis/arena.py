"""What a report says of a model's arena, so that its tensors' peak is never taken for the whole."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis, Arena
from memplan.core.text import listed
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.pool.layout import GIVEN
from memplan.reports.analysis.device import device_document, device_facts
from memplan.reports.blocks import Fact, Toned
from memplan.targets.usage import ARENA, FLASH, UNMANAGED, Breakdown, Usage, pool_part


def arena_facts(analysis: Analysis) -> Iterator[Fact]:
    """Yields the report's lines on the arena. An input without a runtime has none."""
    if not (arena := analysis.arena):
        return
    if firmware := analysis.target.firmware:
        yield from device_facts(analysis, arena, firmware)
        yield analysis.target.title, _compared_with_runtime(analysis, arena)
        return
    if analysis.target.states_arena:
        yield from _stated_arena(analysis, arena)
    else:
        yield "Arena", _estimated_arena(analysis.usage, arena)
        if arena.as_is.usage.breakdown:
            yield "File as it is", _head_and_tail(arena.as_is.usage.breakdown)
        if analysis.usage.breakdown and not arena.is_as_is:
            yield "With this plan", _head_and_tail(analysis.usage.breakdown)
        yield analysis.target.title, _compared_with_runtime(analysis, arena)
    if residents := analysis.spec.residents:
        if residents.state_bytes:
            where = "in the arena" if analysis.target.states_arena else "of variables, in the tail"
            yield "State", f"{format_exact(residents.state_bytes)} {where}"
        yield "Constants", f"{format_exact(residents.constant_bytes)}, read from the model file"


def _stated_arena(analysis: Analysis, arena: Arena) -> Iterator[Fact]:
    usage, own = analysis.usage, arena.as_is.usage
    command = analysis.target.export_command
    whose = "as the file is" if command else f"in {analysis.target.title}'s own layout"
    words = f"{format_exact(own.total_bytes)} {whose}{_reserved(usage)}"
    if not arena.as_is.is_sound:
        hint = "" if arena.is_as_is else "; see 'memplan verify'"
        yield "Arena", Toned(f"{words}, but its plan is UNSAFE{hint}", "bad")
    else:
        yield "Arena", Toned(words, "strong")
    writes = f"; '{command}' writes it" if command else ""
    if not arena.is_as_is and analysis.valid and not analysis.spec.window:
        words, saving = format_exact(usage.total_bytes), own.total_bytes - usage.total_bytes
        if saving > 0:
            words += f", {format_percent(saving, own.total_bytes)} less{writes}"
        yield "With this plan", words
    elif arena.best_peak_bytes is not None and arena.best_peak_bytes < own.peak_bytes:
        yield "Best plan", f"{format_bytes(own.peak_bytes - arena.best_peak_bytes)} less{writes}"
    yield "Not counted", listed(usage.not_counted)


def _estimated_arena(usage: Usage, arena: Arena) -> Toned:
    rest = listed(usage.not_counted)
    if usage.arena_bytes is None:
        remedy = "Add --device NAME for a board's whole arena, or --measure for this host's"
        return Toned(f"more than the peak, which leaves out {rest}. {remedy}", "warning")
    total = format_exact(usage.arena_bytes)
    if usage.rests_on_reserve:
        words = f"{total}, if {format_bytes(usage.reserve or 0)} covers {rest}"
        return Toned(f"{words}, which the file does not state", "strong")
    plan = "" if arena.is_as_is else " with this plan"
    words = f"{total}{plan}, measured on this host{_reserved(usage)}"
    return Toned(f"{words}; --device NAME gives the figure for a board", "strong")


def _reserved(usage: Usage) -> str:
    return f", with {format_bytes(usage.reserve)} reserved" if usage.reserve else ""


def _head_and_tail(breakdown: Breakdown) -> str:
    head, tail, total, needed = breakdown[:4]
    loading = f"; loading needs {needed:,} B" if needed > total else ""
    return f"head {head:,} + tail {tail:,} = {total:,} B{loading}"


def _compared_with_runtime(analysis: Analysis, arena: Arena) -> str | Toned:
    if not arena.as_is.is_sound:
        is_checked = arena.is_as_is or analysis.planner == GIVEN
        hint = "" if is_checked else "; see 'memplan verify'"
        return Toned(f"the file's offline plan is UNSAFE{hint}", "bad")
    own, best = arena.as_is.usage.peak_bytes, arena.best_peak_bytes
    who = "the file's offline plan" if arena.as_is.has_plan else "its own planner"
    other = "this plan" if best is None else "the best plan"
    peak = analysis.usage.peak_bytes if best is None else best
    what = "the head" if analysis.target.firmware else "the tensors"
    words = f"{who} takes {format_exact(own)} for {what}"
    if peak == own:
        return f"{words}, as does {other}"
    if peak > own or analysis.spec.window or not analysis.valid:
        return words
    return f"{words}; {other} takes {format_bytes(own - peak)} less"


def budget_rooms(analysis: Analysis) -> str:
    """Describes each limit and its room. Flash appears only if it is exceeded or the only limit."""
    rooms = analysis.judgement.rooms
    if not analysis.arena and analysis.pools[1:]:  # the table of pools has theirs
        rooms = {part: room for part, room in rooms.items() if part == UNMANAGED}
    shown = [part for part, room in rooms.items() if part != FLASH or room < 0] or list(rooms)
    return "; ".join(_room(analysis, part, rooms[part]) for part in shown)


def _room(analysis: Analysis, part: str, room: int) -> str:
    limit, arena = analysis.limits.by_part[part], analysis.arena
    label = "limit" if part == ARENA or not (arena or part == UNMANAGED) else f"{part} limit"
    firmware = analysis.target.firmware
    if part == ARENA and firmware and limit == firmware.chip.ram_bytes:
        label = "RAM limit"
    words = f"{label} {format_bytes(limit)}, {format_bytes(abs(room))}"
    words += " over" if room < 0 else " to spare"
    if not arena:
        return words
    as_is = arena.as_is.usage.parts[part]
    room_as_is = analysis.limits.judge(arena.as_is.usage).rooms[part]
    if room < 0 and analysis.fits_as_is:
        return f"{words}; the file as it is fits, in {format_exact(as_is)}"
    if room >= 0 > room_as_is:
        return f"{words}; the file as it is needs {format_exact(as_is)}"
    if firmware and room_as_is != room and (room_as_is < 0) == (room < 0):
        other = format_bytes(abs(room_as_is))
        return f"{words} with this plan, and {other} with the file as it is"
    return words


def arena_document(analysis: Analysis) -> dict[str, object]:
    """The key `arena`, for a model whose runtime keeps more than the tensors there."""
    if (arena := analysis.arena) is None:
        return {}
    firmware, residents, as_is = analysis.target.firmware, analysis.spec.residents, arena.as_is
    entry: dict[str, object] = {
        "runtime": analysis.spec.runtime,
        "not_in_peak": analysis.target.not_in_peak,
        "needed_bytes": analysis.usage.arena_bytes,
        "state_bytes": residents.state_bytes if residents else None,
        "constant_bytes": residents.constant_bytes if residents else None,
        "budget_bytes": analysis.limits.by_part.get(ARENA),
        "reserve_bytes": analysis.usage.reserve,
        "measured": None if firmware else _measured(analysis.usage),
        "best_peak_bytes": arena.best_peak_bytes,
        "as_is": {
            "peak_bytes": as_is.usage.peak_bytes,
            "needed_bytes": as_is.usage.arena_bytes,
            "measured": None if firmware else _measured(as_is.usage),
            "offline_plan": as_is.has_plan,
            "valid": as_is.is_sound,
        },
    }
    if pool_part(analysis.pools[0].name) in analysis.usage.parts:
        entry["pool_bytes"] = {
            p.name: analysis.usage.parts[pool_part(p.name)] for p in analysis.pools
        }
    if firmware:
        entry["device"] = device_document(analysis, arena, firmware)
    return {"arena": entry}


def _measured(usage: Usage) -> dict[str, int] | None:
    if not usage.breakdown:
        return None
    return dict(zip(Breakdown._fields[:4], usage.breakdown[:4], strict=True))
