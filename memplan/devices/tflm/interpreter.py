"""Loading a model in TFLite Micro's real interpreter, in a process of its own.

The interpreter trusts its input and prints to file descriptor 2, so it is kept out of this one.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, require
from memplan.core.files import Source
from memplan.core.units import align_up
from memplan.devices.runtime import Measurement
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.formats.tflite.writer import cut_after
from memplan.spec.model import Spec

_PACKAGE = "tflite_micro"
_SECONDS = 120
_SPARE_BYTES = 64 << 20
_MOST_BYTES = 2**31 - 16


class InterpreterError(InputError):
    """The interpreter does not load the model."""


class Observation(NamedTuple):
    """What a model gives for seeded inputs."""

    digest: str
    is_telling: bool
    """Whether each output varied with the inputs. One that is constant or NaN shows no fault."""


class Trial(NamedTuple):
    measurement: Measurement
    outputs: Observation | None
    """None if the model was not run, or failed when it was."""


def is_installed() -> bool:
    return find_spec(_PACKAGE) is not None


def try_model(data: bytes, spec: Spec, runs: int = 0) -> Trial:
    """Load a version of the model that `spec` was read from, and run it `runs` times."""
    results, failure = _ask(Model(Source(spec.name, data)), spec, runs, ())
    if "arena" not in results:
        raise InterpreterError(
            f"TFLite Micro's interpreter does not load the model: {failure}",
            "Find the least arena that loads it on the device, and give what that has beyond the "
            "peak as --reserve SIZE.",
            spec.place,
        )
    head, tail, total, needed = map(int, results["arena"].split())
    measurement = Measurement(head, tail, total, needed)
    return Trial(measurement, _observation(results["outputs"]) if "outputs" in results else None)


def intermediates(
    data: bytes, spec: Spec, runs: int, positions: Iterable[int]
) -> dict[int, Observation]:
    """The results of the operators at these positions, as far as the interpreter can show them.

    It shows only a model's outputs, so it runs a copy that ends there, under the same plan.
    """
    model = Model(Source(spec.name, data))
    cuts = [(at, list(words.items())) for at in positions if (words := cut_after(model, at))]
    results = _ask(model, spec, runs, cuts)[0] if cuts else {}
    return {int(position): _observation(line) for position, line in results.items()}


def _observation(line: str) -> Observation:
    digest, varied = line.split()
    return Observation(digest, varied == "1")


def _ask(model: Model, spec: Spec, runs: int, cuts: Sequence[object]) -> tuple[dict[str, str], str]:
    """The child's lines by their first word, and why some may be missing."""
    if not is_installed():
        require(_PACKAGE, "tflm", "measuring a model")
    stored = max(model.plan or [0])
    ample = stored + 4 * sum(r.nbytes for r in spec.tensors) + 8 * len(model.data) + _SPARE_BYTES
    size = min(align_up(ample, ALIGNMENT), _MOST_BYTES)  # the tail's padding depends on its end
    task = {"arena_bytes": size, "runs": runs, "cuts": cuts, "variables": model.resources.variables}
    stdout, stderr, ending = _run_child(model.data, json.dumps(task))
    lines = re.findall(r"^(arena|outputs|\d+) (.+)\n", stdout, re.MULTILINE)
    return dict(lines), _reason(stderr) or ending


def _run_child(model: bytes, task: str) -> tuple[str, str, str]:
    """What it wrote to stdout and stderr, and how it ended."""
    program = Path(__file__).with_name("child.py")
    done: subprocess.CompletedProcess[bytes] | subprocess.TimeoutExpired
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", program, task],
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
