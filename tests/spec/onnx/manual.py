"""The commands in docs/onnx.md, which need an extra and models that the manual's own test lacks."""

import re
import shlex

from tests.test_docs import ROOT, blocks


def sessions(model):
    """The arguments of each command on that model, and the lines that it is shown to print."""
    text = "".join(blocks(ROOT / "docs/onnx.md", "text"))
    found = [session.splitlines() for session in re.split(r"^\$ memplan ", text, flags=re.M)[1:]]
    chosen = [(shlex.split(command), shown) for command, *shown in found if model in command]
    assert chosen
    return chosen
