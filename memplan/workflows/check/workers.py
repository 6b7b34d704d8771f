"""Checking targets, side by side where there are several."""

from collections.abc import Iterator, Sequence

from memplan.core.errors import MemplanError, Place
from memplan.core.outputs import about_to_write
from memplan.formats.registry import open_input
from memplan.workflows.check.outcome import Outcome, check_target
from memplan.workflows.check.tasks import Refusal, Task
from memplan.workflows.workers import in_workers

Attempt = Outcome | Refusal


def run_tasks(tasks: Sequence[Task], processes: int) -> Iterator[Attempt]:
    """Each task's outcome, or what is wrong with its input, in the order given."""
    if min(processes, len(tasks)) < 2:
        return map(_attempt, tasks)
    piped = open_input("-") if any(task.target.file == "-" for task in tasks) else None
    tasks = [task._replace(piped=piped) if task.target.file == "-" else task for task in tasks]
    return in_workers(_attempt, tasks, processes)


def _attempt(task: Task) -> Attempt:
    try:
        with about_to_write(task.rules.outputs):
            return check_target(task)
    except MemplanError as error:
        placed = (f._replace(place=f.place or Place(task.target.file)) for f in error.faults)
        return Refusal.of(task.target, placed)
