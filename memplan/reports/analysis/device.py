"""What a report says of a model on a device: every byte of its arena, and its flash."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.text import listed
from memplan.core.units import format_bytes, format_exact
from memplan.devices.runtime import FLASH, HEAD, TAIL, Arena, ArenaSize, OnDevice
from memplan.reports.blocks import Bar, Block, Cell, Column, Heading, Table, Toned

_USES = {
    "tensors": "Tensors",
    "scratch": "Kernel scratch",
    "per_channel": "Per-channel data",
    "variables": "Variables",
    "operators": "Operators' state",
    "interpreter": "Interpreter",
    "loading": "Room to load",
}


def device_headline(analysis: Analysis, arena: Arena, device: OnDevice) -> str:
    """The figure for `kTensorArenaSize`, which is that of the file as it is."""
    needed = arena.as_is.needed_bytes
    if analysis.is_unsupported:
        return f"DOES NOT RUN on {device.chip.name}"
    if not analysis.runs_as_is:
        return f"the stored plan is UNSAFE on {device.chip.name}"
    return f"arena {'unknown' if needed is None else format_exact(needed)} on {device.chip.name}"


def device_facts(
    analysis: Analysis, arena: Arena, device: OnDevice
) -> Iterator[tuple[str, str | Toned]]:
    as_is, planned = arena.as_is.needed_bytes, arena.planned.needed_bytes
    if as_is is None or planned is None:
        kinds = listed(device.unknown_operators, len(device.unknown_operators))
        yield "Arena", Toned(f"unknown: memplan does not know what {kinds} would take", "warning")
    elif not analysis.runs_as_is:
        yield "Arena", Toned("none will do for the file as it is; see the diagnostics", "bad")
        if analysis.passed:
            yield "With this plan", f"{format_exact(planned)}, once it is written into the model"
    else:
        words = f"kTensorArenaSize = {as_is} for the file as it is, aligned to 16"
        if arena.reserve_bytes:
            words += f", with {format_bytes(arena.reserve_bytes)} reserved"
        yield "Arena", Toned(words, "strong")
        if planned != as_is:
            yield "With this plan", f"{format_exact(planned)}, once it is written into the model"
    if analysis.runs_as_is and (HEAD in arena.limits or TAIL in arena.limits):
        head, tail = (format_exact(arena.as_is.parts[part]) for part in (HEAD, TAIL))
        yield "Two arenas", f"head {head} and tail {tail}, for the file as it is"
    if others := [name for name, _ in device.files[1:]]:
        yield "Shared with", listed(others, len(others))
    limit = f" of {format_bytes(arena.limits[FLASH])}" if FLASH in arena.limits else ""
    files = "the model files" if others else "the model file"
    yield "Flash", f"{format_exact(device.flash_bytes)}{limit} for {files}, without the firmware"
    yield "Register", ", ".join(device.operators) or "no operator"
    yield "Device", _device_words(device)
    yield "Runtime", device.release


def _device_words(device: OnDevice) -> str:
    chip = device.chip
    words = [chip.title]
    if chip.ram_bytes:
        words += chip.core, f"{format_bytes(chip.ram_bytes)} of RAM, which the firmware shares"
    return ", ".join([*words, f"{device.kernels} kernels"])


def device_blocks(arena: Arena) -> Iterator[Block]:
    """The arena by use. The rows add up to the total."""
    if not arena.runtime.device or arena.as_is.needed_bytes is None:
        return
    sizes = {"As it is": arena.as_is}
    if _uses(arena, arena.planned) != _uses(arena, arena.as_is):
        sizes["This plan"] = arena.planned
    columns = [_uses(arena, size) for size in sizes.values()]
    total = arena.as_is.needed_bytes
    rows: list[list[Cell]] = [
        [_USES.get(use, "Reserve"), *(f"{each[use]:,}" for each in columns), Bar(0, size, total)]
        for use, size in columns[0].items()
    ]
    totals = (Toned(f"{size.needed_bytes:,}", "strong") for size in sizes.values())
    yield Heading("The arena, in bytes")
    yield Table(
        [Column("Use"), *(Column(title, "number") for title in sizes), Column("", "bar")],
        [*rows, [Toned("Total", "strong"), *totals, ""]],
    )


def _uses(arena: Arena, size: ArenaSize) -> dict[str, int]:
    reserve = {"reserve": arena.reserve_bytes} if arena.reserve_bytes else {}
    return {**size.measured.uses, **reserve} if size.measured else {}


def device_document(arena: Arena, device: OnDevice) -> dict[str, object]:
    return {
        "name": device.chip.name,
        "core": device.chip.core,
        "kernels": device.kernels,
        "release": device.release,
        **_figures(arena, arena.planned),
        "as_is": _figures(arena, arena.as_is),
        "unknown_operators": device.unknown_operators,
        "operators_to_register": device.operators,
        "with": [name for name, _ in device.files[1:]],
        "flash_bytes": device.flash_bytes,
        "limits": dict(arena.limits),
    }


def _figures(arena: Arena, size: ArenaSize) -> dict[str, object]:
    """All are null if an operator's needs are unknown, since they could be too small."""
    measured = size.measured if size.needed_bytes is not None else None
    return {
        "head_bytes": measured and measured.head_bytes,
        "tail_bytes": measured and measured.tail_bytes,
        "uses": measured and _uses(arena, size),
        "two_arenas": measured and {f"{part}_bytes": size.parts[part] for part in (HEAD, TAIL)},
    }
