"""Finding and calling a user's Python planner: a function, `module:name`, or an entry point.

The user's code is not trusted to be right. It gets a copy of the problem, whatever it raises
becomes a `PlannerError`, and only the verifier says whether its layout is safe or optimal.

A function that a program passes to the API is called in that program. A planner that is given by
name is loaded in a process of its own, which `hosting` starts.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from inspect import getdoc
from operator import attrgetter
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from memplan.core.errors import InputError, PlannerError, suggest
from memplan.core.text import quoted
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.problem import Problem

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "memplan.planners"

_CONTRACT = "A planner takes a Problem and returns one offset for each of its buffers."
_FORM = "Write package.module:name or file.py:name."


def as_planner(found: Planner | Callable[..., Any], name: str) -> Planner:
    """A user's function or `Planner` under this name, with its errors turned into memplan's."""

    def place(problem: Problem, options: SearchOptions) -> Placement:
        copy = problem.select(np.arange(len(problem)))
        with _reported(f"planner {quoted(name)}", _CONTRACT):
            answer = found.place(copy, options) if isinstance(found, Planner) else found(copy)
            return Placement(
                np.asarray(answer.offsets if isinstance(answer, Placement) else answer)
            )

    if isinstance(found, Planner):
        return replace(found, name=name, place=place)
    return Planner(name, place, (getdoc(found) or "").partition("\n")[0].rstrip("."))


def load_reference(reference: str) -> Planner:
    """The planner at `package.module:name` or `file.py:name`."""
    where, _, attribute = reference.rpartition(":")
    if not where or not attribute:
        raise InputError(f"{quoted(reference)} does not name a planner", _FORM)
    module = _import(where)
    try:
        found = attrgetter(attribute)(module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(
            f"{getattr(module, '__file__', None) or quoted(where)} has no {quoted(attribute)}",
            suggest(attribute, public, "Name a function in it."),
        ) from None
    return _checked(found, reference)


def installed_points() -> dict[str, "EntryPoint"]:
    """The entry points of installed planners, by their names in lower case. None is loaded."""
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=ENTRY_POINT_GROUP), key=attrgetter("name", "value"))
    return {point.name.lower(): point for point in points}


def load_entry_point(point: "EntryPoint") -> Planner:
    with _reported(f"loading planner {quoted(point.name)}", "Fix or remove its package."):
        found = point.load()
    return _checked(found, point.name)


def _checked(found: object, name: str) -> Planner:
    if not isinstance(found, Planner) and not callable(found):
        raise PlannerError(f"planner {quoted(name)} is not a function", _CONTRACT)
    return as_planner(found, name)


def _import(where: str) -> ModuleType:
    """The module is looked for first in the current folder, or for `file.py` in its own."""
    path = Path(where)
    is_file = path.suffix == ".py" and path.is_file()
    folder, name = (path.absolute().parent, path.stem) if is_file else (Path.cwd(), where)
    sys.path.insert(0, str(folder))
    with _reported(f"importing {quoted(where)}", "Fix the error in the module."):
        module = _import_if_present(name)
    sys.path.append(sys.path.pop(sys.path.index(str(folder))))  # its files must hide no library
    if module is None:
        raise InputError(
            f"{quoted(where)} is neither installed nor in the current directory", _FORM
        )
    if is_file and Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
        raise InputError(f"another module is already named {quoted(name)}", "Rename the file.")
    return module


def _import_if_present(name: str) -> ModuleType | None:
    try:
        return None if name.startswith(".") else import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


@contextmanager
def _reported(what: str, remedy: str) -> Iterator[None]:
    """Turn whatever the user's code raises into an error that names the line that raised it."""
    try:
        with _exit_as_error():
            yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        frames = [
            frame
            for frame in extract_tb(error.__traceback__)[1:]
            if frame.filename != __file__ and "importlib" not in frame.filename
        ]
        at = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        message = str(error).strip().partition("\n")[0][:200]
        cause = f"{what} raised {type(error).__name__}{at}"
        raise PlannerError(f"{cause}: {message}" if message else cause, remedy) from error


@contextmanager
def _exit_as_error() -> Iterator[None]:
    """Bar `os._exit`, which would end the caller silently. A forked child may still call it."""
    real, process = os._exit, os.getpid()

    def guarded(status: int) -> NoReturn:
        if os.getpid() != process:
            real(status)
        raise SystemExit(f"it called os._exit({status})")

    os._exit = guarded  # type: ignore[assignment, unused-ignore]
    try:
        yield
    finally:
        os._exit = real
