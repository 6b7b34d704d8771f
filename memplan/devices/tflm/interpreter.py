"""Loading a model in TFLite Micro's real interpreter, in a process of its own.

The interpreter trusts its input and prints to file descriptor 2, so it is kept out of this one.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, require
from memplan.core.units import align_up
from memplan.devices.runtime import Measurement
from memplan.spec.model import Spec

_PACKAGE = "tflite_micro"
_SECONDS = 120
_SPARE_BYTES = 64 << 20
_MOST_BYTES = 2**31 - 16


class InterpreterError(InputError):
    """The interpreter does not load the model."""


class Trial(NamedTuple):
    measurement: Measurement
    outputs: str | None
    """A digest of the outputs; None if the model was not run, or failed when it was."""


def is_installed() -> bool:
    return find_spec(_PACKAGE) is not None


def try_model(model: bytes, spec: Spec, runs: int = 0) -> Trial:
    """Load a version of the model that `spec` was read from, and run it `runs` times."""
    if not is_installed():
        require(_PACKAGE, "tflm", "measuring a model")
    stored = max((request.stored_offset or 0 for request in spec.tensors), default=0)
    ample = stored + 4 * sum(r.nbytes for r in spec.tensors) + 8 * len(model) + _SPARE_BYTES
    size = min(align_up(ample, 16), _MOST_BYTES)  # the tail's padding depends on where it ends
    stdout, stderr, ending = _run_child(model, size, runs)
    results = dict(re.findall(r"^(arena|outputs) (.+)$", stdout, re.MULTILINE))
    if "arena" not in results:
        raise InterpreterError(
            f"TFLite Micro's interpreter does not load the model: {_reason(stderr) or ending}",
            "Measure the rest of the arena on the device, and give it as --reserve SIZE.",
            spec.place,
        )
    return Trial(Measurement(*map(int, results["arena"].split())), results.get("outputs"))


def _run_child(model: bytes, arena_bytes: int, runs: int) -> tuple[str, str, str]:
    """What it wrote to stdout and stderr, and how it ended."""
    program = Path(__file__).with_name("child.py")
    done: subprocess.CompletedProcess[bytes] | subprocess.TimeoutExpired
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", program, str(arena_bytes), str(runs)],
            input=model,
            capture_output=True,
            timeout=_SECONDS,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # the child forks
            check=False,
        )
        ending = "it crashed" if done.returncode else "it printed no figures"
    except subprocess.TimeoutExpired as expired:
        done, ending = expired, f"it took more than {_SECONDS} seconds"
    stdout, stderr = ((text or b"").decode(errors="replace") for text in (done.stdout, done.stderr))
    return stdout, stderr, ending


def _reason(stderr: str) -> str:
    """The interpreter's own first complaint, else the Python exception."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip()] or [""]
    return lines[-1 if lines[0].startswith("Traceback") else 0][:200]
