"""Running a Python plug-in in a process of its own, where it can hang or crash without harm.

The host is a new interpreter with memplan's module path, on every system. It imports the plug-in
once, describes it, and then answers one problem after another. Requests and replies are pickles
on its standard input and output. Whatever the plug-in itself prints goes to standard error.
"""

import os
import pickle
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from subprocess import PIPE
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from memplan.core.errors import MemplanError, PlannerError
from memplan.core.outputs import refuse_outputs_among
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners import plugins
from memplan.planning.planners.processes import (
    DEFAULT_SECONDS,
    GRACE_SECONDS,
    LOG_MARK,
    PlannerProcess,
    allowed_seconds,
)
from memplan.planning.problem import Problem

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_HOST_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def imported_planner(reference: str) -> Planner:
    """The planner at `package.module:name` or `file.py:name`."""
    host = _Host(reference, partial(plugins.load_reference, reference))
    try:
        return host.planner()
    except PlannerError as error:
        if host.is_running:  # the import raised an error, which is the user's to fix first
            raise
        return _failing(reference, error)


def installed_planner(point: "EntryPoint") -> Planner:
    """A planner that cannot be loaded fails when it is run, so that it stops no other planner."""
    load = partial(_load_entry_point, point.name, point.value)
    try:
        return _Host(point.name, load).planner()
    except PlannerError as error:
        return _failing(point.name, error)


def _load_entry_point(name: str, value: str) -> Planner:
    from importlib.metadata import EntryPoint

    return plugins.load_entry_point(EntryPoint(name, value, plugins.ENTRY_POINT_GROUP))


def _failing(name: str, error: PlannerError) -> Planner:
    faults = error.faults

    def fail(problem: Problem, options: SearchOptions) -> Placement:
        raise PlannerError.of(faults)

    return Planner(name, fail, f"Unusable: {faults[0].cause}")


class _Host:
    """memplan's end of the host. The process ends when nothing refers to its planner any more."""

    def __init__(self, name: str, load: Callable[[], Planner]) -> None:
        self._name, self._load, self._lock = name, load, Lock()

    @property
    def is_running(self) -> bool:
        return self._process.wait(0) is None

    def planner(self) -> Planner:
        """Start the process, and load the plug-in there."""
        arguments = [sys.executable, "-u", "-c", _HOST_PROGRAM, *map(str, sys.path)]
        self._process = PlannerProcess(self._name, arguments, PIPE)
        weakref.finalize(self, _close, self._process)
        described, files = self._ask(self._load, DEFAULT_SECONDS)
        refuse_outputs_among(files)
        return Planner(place=self._place, runs_apart=True, **described)

    def _place(self, problem: Problem, options: SearchOptions) -> Placement:
        with self._lock:
            if not self.is_running:  # it crashed on an earlier problem, or was stopped
                self.planner()
            request = problem, replace(options, progress=None)
            return Placement(self._ask(request, allowed_seconds(options)))

    def _ask(self, request: object, seconds: float) -> Any:
        process = self._process

        def exchange() -> Any:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        try:
            reply = process.within(seconds, exchange)
        except (EOFError, OSError, pickle.UnpicklingError):
            process.wait(GRACE_SECONDS)
            raise process.crash() from None
        process.wait_for_log_mark()
        if isinstance(reply, MemplanError):
            raise reply
        return reply


def _close(process: PlannerProcess) -> None:
    """The end of its input lets the host exit as a program does, and so close its files."""
    with suppress(OSError):
        process.stdin.close()
    process.wait(GRACE_SECONDS)
    process.end()
    process.stdout.close()


def serve() -> None:
    """The host's main function. It moves its pipes out of the plug-in's way first."""
    requests, replies, log = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), os.dup(2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    del sys.argv[1:]
    if sys.platform != "win32":  # a forked child that held the pipe would hide the host's crash
        os.register_at_fork(after_in_child=replies.close)
    with requests, replies, suppress(EOFError):
        while True:
            request = pickle.load(requests)
            reply: object
            try:
                if callable(request):
                    planner = request()
                    reply = _description(planner), _imported_files()
                else:
                    reply = _plain(planner.place(*request).offsets)
            except MemplanError as error:
                reply = error
            os.write(log, LOG_MARK)
            pickle.dump(reply, replies)
            replies.flush()


def _description(planner: Planner) -> dict[str, object]:
    fields = Planner.__dataclass_fields__.keys() - {"place", "runs_apart"}
    return {field: getattr(planner, field) for field in fields}


def _imported_files() -> list[str]:
    """The plug-in may have imported other files of the user's, which no report may overwrite."""
    modules = [module for module in [*sys.modules.values()] if isinstance(module, ModuleType)]
    files = (vars(module).get("__file__") for module in modules)
    return [file for file in files if isinstance(file, str)]


def _plain(offsets: Any) -> Any:
    """Objects that are not numbers stay here, since only the plug-in may know their classes."""
    return np.zeros(offsets.shape) if offsets.dtype.hasobject else offsets
