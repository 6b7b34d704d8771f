"""The list of devices, and where a model fits."""

from collections.abc import Iterator, Sequence

from memplan.core.units import format_bytes, format_count
from memplan.reports.blocks import Block, Cell, Column, Heading, Paragraph, Table, Tone, Toned
from memplan.reports.render import diagnostic_blocks, render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.targets.chips import DEVICES, Device, kernels_for
from memplan.workflows.devices import Fitting

FORMATS = ("text", "json", "markdown")

_MEMORIES = Column("RAM", "number"), Column("Flash", "number")
_NOTE = (
    "RAM is the largest contiguous block, which the arena shares with the firmware. Flash is '-' "
    "for a chip whose flash is external. A board's external RAM is used only if --budget is larger "
    "than its internal RAM. For a chip that is not listed, name its core and give --budget."
)
_TONES: dict[str | None, Tone] = {
    "fits": "good",
    "fits once exported": "warning",
    "fits once shrunk": "warning",
    "fits external RAM": "warning",
}


def render_devices(format: str, terminal: Terminal) -> Iterator[str]:
    if format == "json":
        return render_json({"devices": map(_document, DEVICES)})
    cores = [[d.name, d.title, kernels_for(d)] for d in DEVICES if d.is_core]
    chips = [[d.name, d.core, *_memories(d), d.title] for d in DEVICES if not d.is_core]
    external = [[d.name, format_bytes(size)] for d in DEVICES if (size := d.external_ram_bytes)]
    blocks: list[Block] = [
        Heading("Cores"),
        Table([Column("Device"), Column("Core"), Column("Kernels")], cores),
        Heading("Chips and boards"),
        Table([Column("Device"), Column("Core"), *_MEMORIES, Column("Part", "name")], chips, _NOTE),
        Heading("Boards with external RAM"),
        Table([Column("Device"), Column("PSRAM or SDRAM", "number")], external),
    ]
    return render_blocks(blocks, format, terminal)


def render_fittings(fittings: Sequence[Fitting], format: str, terminal: Terminal) -> Iterator[str]:
    if format != "json":
        return render_blocks(_blocks(fittings), format, terminal)
    entries = (
        {
            **_document(each.device),
            "needed_bytes": each.needed_bytes,
            "verdict": each.verdict,
            "shrunk_bytes": each.shrunk_bytes,
            "instructions": each.analysis.target.instructions,
        }
        for each in fittings
    )
    return render_json({"name": fittings[0].analysis.name, "devices": entries})


def _blocks(fittings: Sequence[Fitting]) -> Iterator[Block]:
    analysis, chips = fittings[0].analysis, [each for each in fittings if not each.device.is_core]
    count = sum(each.verdict == "fits" for each in chips)
    words = f"fits {count} of {len(chips)} chips and boards as it is"
    if more := sum(each.verdict in ("fits once exported", "fits once shrunk") for each in chips):
        words += f", and {more} more once it is shrunk"
    if all(each.needed_bytes is None for each in fittings):
        words = "its arena is unknown"
    elif any(each.needed_bytes is None for each in fittings):
        words += "; the diagnostics say why some have no figure"
    yield Heading(f"{analysis.name}: {words}", "good" if count else "bad", 1)
    arena = Column("Arena (B)", "number")
    yield Heading("Cores")
    yield Table(
        [Column("Device"), Column("Kernels"), arena, Column("Instructions", "number")],
        [[f.device.name, f.kernels, _arena(f), _cost(f)] for f in fittings if f.device.is_core],
        "The instructions are an estimate for one inference. They are not a measure of time.",
    )
    yield Heading("Chips and boards")
    yield Table(
        [Column("Device"), *_MEMORIES, arena, Column("Result")],
        [[f.device.name, *_memories(f.device), _arena(f), _result(f)] for f in chips],
        f"{_NOTE} With options such as --tile, 'memplan shrink' may fit the model on more of them.",
    )
    if analysis.usage.header:
        yield Paragraph(analysis.usage.assumption, "quiet")
    findings = (
        d
        for each in fittings
        for d in each.analysis.diagnostics
        if d.severity != "info" and d.code != "over-budget"
    )
    yield from diagnostic_blocks(list(dict.fromkeys(findings)))


def _memories(device: Device) -> list[Cell]:
    sizes = device.ram_bytes, device.flash_bytes
    return ["-" if size is None else format_bytes(size) for size in sizes]


def _arena(fitting: Fitting) -> str:
    return "-" if fitting.needed_bytes is None else f"{fitting.needed_bytes:,}"


def _cost(fitting: Fitting) -> str:
    count = fitting.analysis.target.instructions
    return "-" if count is None else format_count(count)


def _result(fitting: Fitting) -> Toned:
    return Toned(fitting.verdict or "", _TONES.get(fitting.verdict, "bad"))


def _document(device: Device) -> dict[str, object]:
    keys = "name", "title", "core", "ram_bytes", "flash_bytes", "external_ram_bytes"
    return {**{key: getattr(device, key) for key in keys}, "kernels": kernels_for(device)}
