"""Choosing the renderer for a report's blocks, and diagnostics as blocks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from memplan.analysis.result import Diagnostic
from memplan.reports.blocks import Block, Bullets, Heading, Tone, Toned
from memplan.reports.markdown import render_markdown
from memplan.reports.text import Terminal, render_text


def render_blocks(blocks: Iterable[Block], format: str, terminal: Terminal) -> Iterator[str]:
    return render_markdown(blocks) if format == "markdown" else render_text(blocks, terminal)


_TONES: dict[str, Tone] = {"error": "bad", "warning": "warning", "info": "quiet"}
_PER_CODE = 10


def diagnostic_blocks(diagnostics: Sequence[Diagnostic], show_all: bool = False) -> Iterator[Block]:
    """Each code's first few, and its last, which counts any that were never listed."""
    totals, seen = Counter(d.code for d in diagnostics), Counter[str]()
    items = []
    for diagnostic in diagnostics:
        code = diagnostic.code
        seen[code] += 1
        tag = Toned(f"{diagnostic.severity}[{code}]", _TONES[diagnostic.severity])
        hidden = 0 if show_all else totals[code] - _PER_CODE - 1
        if hidden > 0 and seen[code] == totals[code]:
            items.append((tag, f"... {hidden:,} more; --all lists them."))
        if hidden <= 0 or seen[code] <= _PER_CODE or seen[code] == totals[code]:
            place = diagnostic.place if diagnostic.severity != "info" else None
            where = f" ({place.file}:{place.line})" if place and place.line else ""
            items.append((tag, diagnostic.message + where))
    if items:
        yield Heading("Diagnostics")
        yield Bullets(items)
