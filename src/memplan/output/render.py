"""Choosing the renderer for a report's blocks."""

from collections.abc import Iterable, Iterator

from memplan.output.blocks import Block
from memplan.output.markdown import render_markdown
from memplan.output.terminal import Terminal
from memplan.output.text import render_text


def render_blocks(blocks: Iterable[Block], format: str, terminal: Terminal) -> Iterator[str]:
    return render_markdown(blocks) if format == "markdown" else render_text(blocks, terminal)
