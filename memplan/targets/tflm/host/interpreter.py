"""Loading a model in TFLite Micro's real interpreter, in a process of its own.

The interpreter trusts its input and prints to file descriptor 2, so it is kept out of this one.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, require
from memplan.core.files import Source
from memplan.core.units import align_up
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.spec.model import Spec
from memplan.targets.tflm.host.probes import with_probes
from memplan.targets.usage import Breakdown

_PACKAGE = "tflite_micro"
_SECONDS = 120
_SPARE_BYTES = 64 << 20
_MOST_BYTES = 2**31 - 16


class InterpreterError(InputError):
    """The interpreter does not load the model."""


class Observation(NamedTuple):
    """What a model gives for seeded inputs."""

    digest: str
    varies: bool
    """Whether each output varied with the inputs. One that is constant or NaN shows no fault."""


class Run(NamedTuple):
    measurement: Breakdown
    outputs: Observation | None
    """None if the model was not run, or failed when it was."""
    intermediates: Mapping[int, Observation]
    """If they were asked for, by the tensor's number."""


def is_installed() -> bool:
    return find_spec(_PACKAGE) is not None


def try_model(data: bytes, spec: Spec, runs: int = 0, probes: bool = False) -> Run:
    """Load a version of the model that `spec` was read from, and run it `runs` times.

    With `probes`, what runs is a copy with the same plan that shows every operator's result.
    """
    model = Model(Source(spec.name, data))
    copy, shown = with_probes(model) if probes else (b"", [])
    results, failure = _ask(model, copy, runs, sum(model.tensors[i].nbytes for i in shown), spec)
    if "arena" not in results:
        raise InterpreterError(
            f"TFLite Micro's interpreter does not load the model: {failure}",
            "Use --device NAME. Or find the smallest arena that loads it on your board, subtract "
            "the tensors' peak, and give the difference as --reserve SIZE.",
            spec.place,
        )
    head, tail, total, needed = map(int, results["arena"].split())
    measurement = Breakdown(head, tail, total, needed)
    if "outputs" not in results:
        return Run(measurement, None, {})
    seen = [Observation(word[:-1], word[-1] == "1") for word in results["outputs"].split()]
    own = seen[: len(model.graphs[0].outputs)]
    varies = bool(own) and all(each.varies for each in own)
    outputs = Observation("".join(each.digest for each in own), varies)
    return Run(measurement, outputs, dict(zip(shown, seen[len(own) :], strict=False)))


def _ask(
    model: Model, copy: bytes, runs: int, probe_bytes: int, spec: Spec
) -> tuple[dict[str, str], str]:
    """The child's lines by their first word, and why some may be missing."""
    if not is_installed():
        require(_PACKAGE, "tflm", "measuring a model")
    stored = max(model.plan or [0])
    ample = stored + 4 * sum(r.nbytes for r in spec.tensors) + 8 * len(model.data) + _SPARE_BYTES
    # The tail's padding depends on where the arena ends.
    size = min(align_up(ample + probe_bytes, ALIGNMENT), _MOST_BYTES)
    task = {"arena_bytes": size, "runs": runs, "variables": model.resources.variables}
    task["model_bytes"] = len(model.data)
    stdout, stderr, ending = _run_child(model.data + copy, json.dumps(task))
    lines = re.findall(r"^(arena|outputs) ?(.*)\n", stdout, re.MULTILINE)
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
