"""The command `compare`: from files and folders to a comparison, in one process or several.

Every input is read before any is planned, so that a bad one is found in the first seconds. A
worker process reads its input again, and sends back the figures without the layouts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import NamedTuple

from memplan.core.errors import MAX_FAULTS, Fault, InputError, MemplanError
from memplan.core.files import Source
from memplan.core.outputs import is_stream, refuse_outputs_among
from memplan.core.text import counted
from memplan.formats.registry import open_input
from memplan.planning.planner import SearchOptions
from memplan.spec.model import ReadOptions
from memplan.targets.base import TargetOptions
from memplan.targets.usage import Budget
from memplan.workflows.compare import Lineup, Ranking, distinct_names, rank_planners
from memplan.workflows.comparison import BadInput, Comparison
from memplan.workflows.folders import find_inputs
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline
from memplan.workflows.workers import in_workers

Announce = Callable[[str], None]
Attempt = Ranking | list[Fault]


class Settings(NamedTuple):
    """Everything besides the inputs and the planners that the results depend on."""

    reading: ReadOptions
    passes: frozenset[str]
    budget: Budget | None
    target: TargetOptions
    search: SearchOptions
    sweep: Mapping[str, Sequence[int]]

    def open(self, source: Source | str, symbols: Mapping[str, int]) -> Job:
        """The job for one input, with these values of the swept symbols."""
        reading = replace(self.reading, symbols={**self.reading.symbols, **symbols})
        choices = {"passes": self.passes, "budget": self.budget, "search": self.search}
        return Job.open(source, reading, self.target, partial_figure="accept", **choices)

    def recorded(self) -> dict[str, object]:
        """The options as the JSON report records them."""
        reading, target = asdict(self.reading), self.target._asdict()
        del reading["is_one_of_several"]
        target["with"] = target.pop("others")
        passes = sorted(self.passes)
        return {"budget": self.budget, "sweep": self.sweep, "passes": passes, **reading, **target}


class _Input(NamedTuple):
    file: str
    symbols: Mapping[str, int]
    job: Job
    piped: Source | None
    """The bytes of an input that cannot be read twice."""


class _Task(NamedTuple):
    source: Source | str
    symbols: Mapping[str, int]
    settings: Settings
    planners: Sequence[str]
    against: str | None


def compare_files(
    paths: Sequence[str],
    lineup: Lineup,
    settings: Settings,
    processes: int,
    keep_going: bool,
    announce: Announce,
) -> Comparison:
    """With `keep_going`, a bad input is listed in the result, unless no input is good."""
    files, skipped = find_inputs(paths)
    refuse_outputs_among(files)
    inputs: list[_Input] = []
    bad: list[BadInput] = []
    for file in files:
        announce(f"Reading {file}")
        found = _read(file, settings)
        inputs += (each for each in found if isinstance(each, _Input))
        bad += (each for each in found if isinstance(each, BadInput))
    # Reading a model also refuses an output that is its file of weights. That must end the run.
    refuse_outputs_among(fault.place.file for each in bad for fault in each.faults if fault.place)
    if bad and not (keep_going and inputs):
        raise _error(bad, could_go_on=bool(inputs))

    jobs = [each.job for each in inputs]
    lineup, names = lineup.for_jobs(jobs), list(distinct_names(jobs))
    if min(processes, len(inputs)) > 1:
        attempts = _rank_in_workers(inputs, lineup, settings, processes, announce)
    else:
        attempts = _rank_here(jobs, names, lineup, announce)
    compared = []
    for attempt, each, name in zip(attempts, inputs, names, strict=True):
        if isinstance(attempt, Ranking):
            compared.append(attempt.on(each.job, name))
            continue
        bad.append(BadInput.of(each.file, each.symbols, attempt))
        if not keep_going:
            raise _error(bad, could_go_on=len(inputs) > 1)
    if not compared:
        raise _error(bad, could_go_on=False)
    return Comparison(
        compared, lineup.names, lineup.against, bad, skipped, settings.search, settings.recorded()
    )


def _read(file: str, settings: Settings) -> Sequence[_Input | BadInput]:
    """The file at every combination of the swept symbols' values."""
    try:
        source = open_input(file)
    except MemplanError as error:
        return [BadInput.of(file, {}, error.faults)]
    piped = source if file == "-" or is_stream(file) else None
    found: list[_Input | BadInput] = []
    for values in product(*settings.sweep.values()):
        symbols = dict(zip(settings.sweep, values, strict=True))
        try:
            job = settings.open(source, symbols)
            Pipeline(job)  # it refuses the options that do not suit this input
            found.append(_Input(file, symbols, job, piped))
        except MemplanError as error:
            found.append(BadInput.of(source.name, symbols, error.faults))
    first = found[0]
    if isinstance(first, BadInput) and all(
        isinstance(each, BadInput) and each.faults == first.faults for each in found
    ):
        return [first._replace(symbols={})]
    return found


def _error(bad: Sequence[BadInput], could_go_on: bool) -> InputError:
    *faults, last = list(dict.fromkeys(f for each in bad for f in each.faults))[:MAX_FAULTS]
    if could_go_on:
        sentence = last.remedy if last.remedy.endswith((".", "?")) else f"{last.remedy}."
        last = last._replace(remedy=f"{sentence} To compare the other inputs, add --keep-going.")
    return InputError.of([*faults, last])


def _rank_here(
    jobs: Sequence[Job], names: Sequence[str], lineup: Lineup, announce: Announce
) -> Iterator[Attempt]:
    for number, (job, name) in enumerate(zip(jobs, names, strict=True)):

        def starting(planner: str, where: str = f"[{number + 1}/{len(jobs)}] {name}") -> None:
            announce(f"{where}: {planner}")

        try:
            yield rank_planners(job, lineup.for_input(number), lineup.against, starting)
        except MemplanError as error:
            yield list(error.faults)


def _rank_in_workers(
    inputs: Sequence[_Input], lineup: Lineup, settings: Settings, processes: int, announce: Announce
) -> Iterator[Attempt]:
    settings = settings._replace(search=replace(settings.search, progress=None))
    tasks = [
        _Task(each.piped or each.file, each.symbols, settings, lineup.names, lineup.against)
        for each in inputs
    ]
    announce(activity := f"Comparing on {counted(len(tasks), 'input')}")
    for done, attempt in enumerate(in_workers(_rank_task, tasks, processes), 1):
        announce(f"{activity}: {done:,} done")
        yield attempt


def _rank_task(task: _Task) -> Attempt:
    try:
        job = task.settings.open(task.source, task.symbols)
        return rank_planners(job, task.planners, task.against).without_layouts()
    except MemplanError as error:
        return list(error.faults)
