"""Comparing two programs' outputs in the real runtime, in a process of its own: it can crash."""

import json
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.formats.pte.reader import parsed_of
from memplan.formats.pte.schema import Method
from memplan.targets.base import OutputCheck
from memplan.targets.executorch.applications import applications

CALLS = 3
"""Each method is called this often in each application, so that a fault in its state shows."""
_SECONDS = 300


def compare_outputs(source: Source, written: Iterable[bytes], feeds_back: bool) -> OutputCheck:
    """With `feeds_back`, outputs are also handed on as inputs without a copy."""
    if not (find_spec("executorch") and find_spec("torch")):
        return _not_compared("ExecuTorch (the extra 'executorch') is not installed")
    flows = [each.flow for each in parsed_of(source).methods]
    request = {
        "inputs": {flow.method.name: _inputs(flow.method) for flow in flows},
        "applications": list(applications(flows, feeds_back)),
        "turns": CALLS,
    }
    try:
        with TemporaryDirectory() as folder:
            old, new = Path(source.name), Path(folder, "new.pte")
            if source.mapping is None:
                old = Path(folder, "old.pte")
                old.write_bytes(source.data)
            with new.open("wb") as file:
                file.writelines(written)
            return _run({"old": str(old), "new": str(new), **request}, len(flows) > 1)
    except OSError as error:
        cause = f"cannot make the copies that are compared: {error.strerror}"
        raise InputError(cause, "Make room in the temporary folder, or set TMPDIR.") from error


def _run(request: dict[str, object], has_several: bool) -> OutputCheck:
    try:
        done = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return _not_compared(f"the program takes more than {_SECONDS} seconds on this host")
    except OSError as error:
        return _not_compared(f"a process for ExecuTorch cannot be started: {error.strerror}")
    said = [
        line[8:]
        for line in done.stdout.decode(errors="replace").splitlines()
        if line[:8] == "memplan:"
    ]
    last = said[-1] if said else ""
    if last in _DIFFERENCES:
        return OutputCheck(_DIFFERENCES[last], differs=True)
    if last != "identical":
        return _not_compared(_OBSTACLES.get(last, _OBSTACLES[""]))
    words = f"outputs are identical in ExecuTorch on this host, over {CALLS} calls of each method"
    return OutputCheck(
        f"{words}, each by itself and in turn with the others" if has_several else words,
        is_verified=True,
    )


def _not_compared(why: str) -> OutputCheck:
    return OutputCheck(f"outputs were not compared: {why}")


# The keys of both tables are the last word that the child process printed.
_OBSTACLES = {
    "": "ExecuTorch is installed, but does not start",
    "started": "the program does not run on this host",
    "random": "the program's outputs differ from run to run",
    "constant": "they are the same for every input, so no fault would show",
}
_DIFFERENCES = {
    "ran": "gave a program that the runtime fails on",
    "differ": "changed the program's outputs on this host",
}


def _inputs(method: Method) -> list[object]:
    """A tensor's type and dims, or the plain value that the program was exported with."""
    return [
        {"dtype": tensor.dtype.name, "dims": tensor.dims, "order": list(tensor.dim_order)}
        if (tensor := method.tensors.get(value))
        else method.plain_inputs.get(value)
        for value in method.inputs
    ]
