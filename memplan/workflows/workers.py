"""Running tasks side by side, in processes that never outlive the command."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from memplan.core.errors import MemplanError

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_PROCESSES = 61
"""Windows cannot wait on more."""


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def in_workers(
    work: Callable[[Task], Result], tasks: Sequence[Task], processes: int
) -> Iterator[Result]:
    """`work(task)` for each task, in the order of the tasks.

    The processes are started afresh on every system, so `work` must be a function of a module,
    and the tasks and their results must be picklable.
    """
    processes = min(processes, len(tasks), _MOST_PROCESSES)
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, _start, gc.get_threshold()) as executor:
        try:
            with _ignoring_interrupts():
                futures = [executor.submit(work, task) for task in tasks]
            yield from (future.result() for future in futures)
        except BaseException as error:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            if isinstance(error, BrokenExecutor):
                cause = "a process that was planning an input died, perhaps for want of memory"
                raise MemplanError(cause, "Try again with --jobs 1.") from error
            raise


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
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
