"""What a report says of a model on a device: every byte of its arena, and its flash."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis, Arena
from memplan.core.text import listed
from memplan.core.units import format_bytes, format_count, format_exact
from memplan.reports.blocks import Bar, Block, Cell, Column, Fact, Heading, Table, Toned
from memplan.spec.model import ANY_SDK
from memplan.targets.base import Firmware
from memplan.targets.usage import ARENA, FLASH, HEAD, TAIL, Usage

_USES = {
    "tensors": "Tensors",
    "scratch": "Kernel scratch",
    "per_channel": "Per-channel data",
    "variables": "Variables",
    "operators": "Operators' state",
    "interpreter": "Interpreter",
    "loading": "Room to load",
    "reserve": "Reserve",
}


def device_headline(analysis: Analysis, firmware: Firmware) -> str:
    """The figure for `kTensorArenaSize`, which is that of the file as it is."""
    needed, chip = analysis.arena and analysis.arena.as_is.usage.arena_bytes, firmware.chip.name
    if analysis.is_unsupported:
        return f"DOES NOT RUN on {chip}"
    if not analysis.runs_as_is:
        return f"the stored plan is UNSAFE on {chip}"
    return f"arena {'unknown' if needed is None else format_exact(needed)} on {chip}"


def device_facts(analysis: Analysis, arena: Arena, firmware: Firmware) -> Iterator[Fact]:
    own, limits = arena.as_is.usage, analysis.limits.by_part
    as_is, planned = own.arena_bytes, analysis.usage.arena_bytes
    if not analysis.runs_as_is:
        yield "Arena", Toned("no size makes the file run correctly; see the diagnostics", "bad")
    elif as_is is None:
        yield "Arena", Toned(f"unknown: memplan does not know {listed(own.not_counted)}", "warning")
    else:
        words = f"kTensorArenaSize = {as_is} for the file as it is, aligned to 16"
        if own.reserve:
            words += f", with {format_bytes(own.reserve)} reserved"
        yield "Arena", Toned(words, "strong")
    if own.header:
        yield "Tables", Toned(own.assumption, "warning")
    if planned is not None and (planned != as_is if analysis.runs_as_is else analysis.passed):
        yield "With this plan", f"{format_exact(planned)}, once it is written into the model"
    if analysis.runs_as_is and as_is is not None and (HEAD in limits or TAIL in limits):
        head, tail = (format_exact(own.parts[part]) for part in (HEAD, TAIL))
        yield "Two arenas", f"head {head} and tail {tail}, for the file as it is"
    if others := [name for name, _ in firmware.files[1:]]:
        yield "Shared with", listed(others, len(others))
    limit = f" of {format_bytes(limits[FLASH])}" if FLASH in limits else ""
    files = "the model files" if others else "the model file"
    yield "Flash", f"{format_exact(firmware.flash_bytes)}{limit} for {files}, without the firmware"
    if (count := analysis.target.instructions) is not None:
        yield "Instructions", f"about {format_count(count)} per inference (an estimate, not a time)"
    yield "Register", ", ".join(firmware.operators) or "no operator"
    yield "Device", _device_words(firmware)
    yield from sdk_facts(analysis, firmware)


def sdk_facts(analysis: Analysis, firmware: Firmware) -> Iterator[Fact]:
    if firmware.sdk != ANY_SDK:
        yield "SDK", f"{firmware.sdk}: {analysis.target.release}"
        return
    words = f"any of {listed(firmware.sdks, len(firmware.sdks))}"
    sizes = {
        name: size for name, size in analysis.target.arenas_by_sdk().items() if size is not None
    }
    if sizes and analysis.runs_as_is:
        least, most = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        if sizes[least] == sizes[most]:
            words += f". Each needs {sizes[most]:,} B"
        else:
            words += f". They need from {sizes[least]:,} B ({least}) to {sizes[most]:,} B ({most})"
    yield "SDK", f"{words}; --sdk NAME gives the exact figure for yours"


def _device_words(firmware: Firmware) -> str:
    chip = firmware.chip
    core = "" if chip.is_core else f" ({chip.core})"
    words = [f"{chip.title}{core} with {firmware.kernels} kernels"]
    if chip.ram_bytes:
        users = "the firmware and the model files" if chip.runs_from_ram else "the firmware"
        words.append(f"The arena shares {format_bytes(chip.ram_bytes)} of RAM with {users}")
    if chip.external_ram_bytes:
        external = format_bytes(chip.external_ram_bytes)
        words.append(f"A larger --budget uses the {external} of external RAM")
    return ". ".join(words)


def device_blocks(analysis: Analysis) -> Iterator[Block]:
    """The arena by use, if that is known. The rows add up to the total."""
    if not analysis.arena or not (own := _uses(analysis.arena.as_is.usage)):
        return
    columns = {"As it is": own}
    if (planned := _uses(analysis.usage)) and planned != own:
        columns["This plan"] = planned
    rows: list[list[Cell]] = [
        [
            _USES[use],
            *(f"{uses[use]:,}" for uses in columns.values()),
            Bar(0, size, sum(own.values())),
        ]
        for use, size in own.items()
    ]
    totals = (Toned(f"{sum(uses.values()):,}", "strong") for uses in columns.values())
    yield Heading("The arena, in bytes")
    yield Table(
        [Column("Use"), *(Column(title, "number") for title in columns), Column("", "bar")],
        [*rows, [Toned("Total", "strong"), *totals, ""]],
    )


def _uses(usage: Usage) -> dict[str, int] | None:
    if not usage.is_arena_known or not usage.breakdown or not usage.breakdown.uses:
        return None
    return {**usage.breakdown.uses, **({"reserve": usage.reserve} if usage.reserve else {})}


def device_document(analysis: Analysis, arena: Arena, firmware: Firmware) -> dict[str, object]:
    limits = analysis.limits.by_part
    return {
        "name": firmware.chip.name,
        "core": firmware.chip.core,
        "kernels": firmware.kernels,
        "release": analysis.target.release,
        "sdk": firmware.sdk,
        "sdks": analysis.target.arenas_by_sdk(),
        **_figures(analysis.usage),
        "as_is": _figures(arena.as_is.usage),
        "instructions": analysis.target.instructions,
        "header": analysis.usage.header or None,
        "unknown_operators": firmware.unknown_operators,
        "operators_to_register": firmware.operators,
        "with": [name for name, _ in firmware.files[1:]],
        "flash_bytes": firmware.flash_bytes,
        "limits": {part: limits[part] for part in limits if part in (ARENA, HEAD, TAIL, FLASH)},
    }


def _figures(usage: Usage) -> dict[str, object]:
    """All are null if an operator's needs are unknown, since they could be too small."""
    known = usage.breakdown if usage.is_arena_known else None
    return {
        "head_bytes": known and known.head_bytes,
        "tail_bytes": known and known.tail_bytes,
        "uses": _uses(usage),
        "two_arenas": known and {f"{part}_bytes": usage.parts[part] for part in (HEAD, TAIL)},
    }
