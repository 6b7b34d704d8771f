"""The program that runs in the child process: `child.py ARENA_BYTES RUNS`, the model on stdin.

It prints each result as soon as it has it, so that a crash loses only what came after.
"""

import os
import re
import sys
from collections.abc import Callable
from hashlib import sha256
from importlib import import_module
from resource import RLIMIT_CORE, setrlimit
from signal import alarm
from tempfile import TemporaryFile
from typing import Any

import numpy as np

_ALIGNMENT = 16
_PROBE_SECONDS = 60


def main() -> None:
    setrlimit(RLIMIT_CORE, (0, 0))
    arena_bytes, runs = map(int, sys.argv[1:])
    model = sys.stdin.buffer.read()
    runtime = import_module("tflite_micro").runtime

    def load(size: int) -> Any:
        return runtime.Interpreter.from_bytes(model, arena_size=size)

    interpreter = load(arena_bytes)
    head, tail, total = _allocations(interpreter)
    needed = total if _loads(load, total) else _least_arena(load, total, arena_bytes)
    print("arena", head, tail, total, needed, flush=True)
    if runs:
        graph = runtime.schema_fb.Model.GetRootAs(model).Subgraphs(0)
        print("outputs", _outputs(interpreter, graph, runs), flush=True)


def _allocations(interpreter: Any) -> list[int]:
    """The head, tail and total, which the interpreter only prints, to file descriptor 2."""
    stderr = os.dup(2)
    with TemporaryFile("w+") as printed:
        os.dup2(printed.fileno(), 2)
        interpreter.print_allocations()
        os.dup2(stderr, 2)
        printed.seek(0)
        sizes = dict(re.findall(r"Arena allocation (\w+) (\d+) bytes", printed.read()))
    return [int(sizes[part]) for part in ("head", "tail", "total")]


def _least_arena(load: Callable[[int], Any], too_little: int, enough: int) -> int:
    """The smallest arena in which the model loads: planning it takes room for a while."""
    fails, loads = too_little // _ALIGNMENT, enough // _ALIGNMENT
    while loads - fails > 1:
        middle = min((fails + loads) // 2, 2 * fails)
        if _loads(load, middle * _ALIGNMENT):
            loads = middle
        else:
            fails = middle
    return loads * _ALIGNMENT


def _loads(load: Callable[[int], Any], size: int) -> bool:
    """Tried in a fork, because too small an arena can crash the interpreter."""
    if not (fork := os.fork()):
        status = 1
        try:
            alarm(_PROBE_SECONDS)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            load(size)
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(fork, 0)[1] == 0


def _outputs(interpreter: Any, graph: Any, runs: int) -> str:
    """A digest of the outputs for seeded inputs. State carries over from run to run."""
    random, digest = np.random.RandomState(0), sha256()
    for run in range(runs):
        for index in range(graph.InputsLength()):
            details = interpreter.get_input_details(index)
            shape, dtype = tuple(details["shape"]), np.dtype(details["dtype"])
            if dtype.kind == "b":
                values = (np.arange(np.prod(shape, dtype=int)) + run) % 2
            elif dtype.kind not in "iu":
                values = random.uniform(-1, 1, shape)
            elif dtype.itemsize > 2:  # these are mostly indices and counts
                values = random.randint(0, 2, shape)
            else:
                values = random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
            interpreter.set_input(np.array(values, dtype).reshape(shape), index)
        interpreter.invoke()
        for index in range(graph.OutputsLength()):
            digest.update(interpreter.get_output(index).tobytes())
    return digest.hexdigest()


if __name__ == "__main__":
    main()
