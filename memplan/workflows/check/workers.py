"""Checking targets side by side, in processes that never outlive the command."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager

from memplan.core.errors import Fault, MemplanError, Place
from memplan.core.files import about_to_write
from memplan.formats.registry import open_input
from memplan.planning.planners import is_built_in
from memplan.workflows.check.outcome import Outcome, Task, check_target

Attempt = Outcome | list[Fault]


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def run_tasks(tasks: Sequence[Task], processes: int) -> Iterator[Attempt]:
    """Each task's outcome, or what is wrong with its input, in the order given."""
    processes = min(processes, len(tasks), 61)  # Windows waits on no more
    # A user's planner can end its process with any status, which must not pass for the check's.
    if processes < 2 and all(is_built_in(task.target.settings.planner or "best") for task in tasks):
        yield from map(_attempt, tasks)
        return
    piped = open_input("-") if any(task.target.file == "-" for task in tasks) else None
    tasks = [task._replace(piped=piped) if task.target.file == "-" else task for task in tasks]
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, _start, gc.get_threshold()) as executor:
        try:
            with _ignoring_interrupts():
                futures = [executor.submit(_attempt, task) for task in tasks]
            yield from (future.result() for future in futures)
        except BaseException as error:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            if isinstance(error, BrokenExecutor):
                cause = "a process that was checking a target died, perhaps for want of memory"
                raise MemplanError(
                    cause,
                    "Try again with --jobs 1. A planner of your own must return, and not exit.",
                ) from error
            raise


def _attempt(task: Task) -> Attempt:
    try:
        with about_to_write(task.rules.outputs):
            return check_target(task)
    except MemplanError as error:
        return [f._replace(place=f.place or Place(task.target.file)) for f in error.faults]


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Processes started here inherit this, and so leave Ctrl-C to the command."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _start(*gc_threshold: int) -> None:
    gc.set_threshold(*gc_threshold)
    threading.Thread(target=_exit_with_parent, args=[os._exit], daemon=True).start()


def _exit_with_parent(leave: Callable[[int], object]) -> None:
    """`leave` is taken beforehand, since `os._exit` is barred while a user's planner runs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        leave(1)
