"""One run of the gate, over all its targets. One that cannot be checked does not stop the rest."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place
from memplan.core.text import quoted
from memplan.workflows.check.against import Base
from memplan.workflows.check.baseline import Baseline, open_baseline, updating
from memplan.workflows.check.outcome import Outcome
from memplan.workflows.check.targets import Project
from memplan.workflows.check.tasks import Pairing, Refusal, Rules, Task
from memplan.workflows.check.workers import run_tasks


class CheckResult(NamedTuple):
    outcomes: Sequence[Outcome]
    rules: Rules
    refusals: Sequence[Refusal] = ()
    baseline: Baseline | None = None
    """As it was read."""
    gone: Sequence[str] = ()
    """The targets that only the baseline or the other revision has. An update drops them."""
    notes: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return not self.refusals and all(outcome.passed for outcome in self.outcomes)

    @property
    def faults(self) -> list[Fault]:
        faults = (fault for refusal in self.refusals for fault in refusal.faults)
        return list(dict.fromkeys(faults))[:MAX_FAULTS]

    @property
    def is_update(self) -> bool:
        """A baseline is changed only by a run that could check every target."""
        return self.rules.update and not self.refusals

    @property
    def recorded(self) -> list[Outcome]:
        """The targets that an update writes: never an unsafe one."""
        return [o for o in self.outcomes if self.is_update and o.entry.snapshot.valid]

    @property
    def dropped(self) -> Sequence[str]:
        return self.gone if self.is_update else ()

    def saving(self) -> AbstractContextManager[None]:
        """If the rules ask for an update, it takes effect once this block completes."""
        if not self.baseline or not (self.recorded or self.dropped):
            return nullcontext()
        entries = {self.baseline.key_of(o.target): o.entry for o in self.recorded}
        return updating(self.baseline.file, entries, self.dropped, self.rules.update_command)


def run_check(
    project: Project,
    base: Base | None,
    rules: Rules,
    processes: int,
    progress: Callable[[int], None],
) -> CheckResult:
    """Check every target; nothing is written. `progress` is told how many are done."""
    if base or project.baseline:
        _require_repeatable(project, rules, "--against" if base else "a baseline")
    baseline = None if base else _baseline(project, rules)
    if base:
        pairing = base.pair(project, rules)
    elif baseline:
        pairing = _pair(project, baseline, rules)
    else:
        pairing = Pairing([Task(target, rules) for target in project.targets])
    outcomes, refusals = [], list(pairing.refusals)
    for done, attempt in enumerate(run_tasks(pairing.tasks, processes), 1):
        progress(done)
        if isinstance(attempt, Outcome):
            outcomes.append(attempt)
        else:
            refusals.append(attempt)
    return CheckResult(outcomes, rules, refusals, baseline, pairing.gone, pairing.notes)


def _require_repeatable(project: Project, rules: Rules, what: str) -> None:
    if rules.time_limit is not None:
        raise InputError(
            f"{what} needs the same result on every run, which --time-limit does not give",
            "Limit the search with --effort.",
        )
    if any(target.file == "-" for target in project.targets):
        raise InputError(f"standard input has no path for {what} to find it by", "Name the file.")


def _baseline(project: Project, rules: Rules) -> Baseline | None:
    if (file := project.baseline) is None:
        if rules.update:
            remedy = "Give --baseline FILE, or the key 'baseline' in the config."
            raise InputError("--update has no baseline to write", remedy)
        return None
    if file == "-":
        raise InputError("a baseline's paths start from its folder", "Give a file, not '-'.")
    if os.path.lexists(file):
        baseline = open_baseline(file, rules.update_command)
        if rules.update:
            return baseline
        homes = [Path(each).parent for each in (project.own_baseline, project.config) if each]
        return baseline.moved_to_suit(project.targets, [*homes, Path()])
    if not rules.update:
        remedy = f"Check the path, or write it with: {rules.update_command}"
        raise InputError("the baseline does not exist", remedy, Place(file))
    return Baseline.of(file, {})


def _pair(project: Project, baseline: Baseline, rules: Rules) -> Pairing:
    """A copy of another branch's baseline may well lack targets, and have others."""
    keys = [baseline.key_of(target) for target in project.targets]
    for key, count in Counter(keys).items():
        if count > 1:
            cause = f"{count} targets would share the baseline's entry {quoted(key)}"
            raise InputError(cause, "Give each a 'name' of its own in the config.")
    tasks, refusals = [], []
    for target in project.targets:
        task = Task.in_baseline(target, rules, baseline)
        if faults := list(_mismatches(task, baseline)):
            refusals.append(Refusal.of(target, faults))
        else:
            tasks.append(task)
    unrun = [] if rules.picked else sorted(baseline.entries.keys() - set(keys))
    gone = [key for key in unrun if not baseline.is_on_disk(baseline.entries[key])]
    if baseline.is_copy:
        note = (
            f"{baseline.file} is taken for a copy of another branch's baseline, with paths that "
            f"start from {quoted(str(baseline.folder))}."
        )
        return Pairing(tasks, refusals, gone, [note])
    if rules.update:
        return Pairing(tasks, refusals, gone)
    for key in gone:
        path = baseline.entries[key].path
        fault = Fault(
            f"the baseline records {quoted(path)}, which is gone from disk",
            f"Restore or build the file, or drop its entry with: {rules.update_command}",
            Place(baseline.file),
        )
        refusals.append(Refusal(key, [fault]))
    return Pairing(tasks, refusals)


def _mismatches(task: Task, baseline: Baseline) -> Iterator[Fault]:
    target, command = task.target, task.rules.update_command
    if not os.access(target.file, os.F_OK):
        if task.recorded:  # else reading it says what is wrong
            yield Fault(
                f"{quoted(target.file)} is gone from disk",
                f"Restore or build it; or take it off the targets, and run: {command}",
            )
    elif not task.recorded and not task.is_new and not task.rules.update:
        cause = f"the baseline has no entry for {quoted(target.name)}"
        yield Fault(cause, f"Add it with: {command}", Place(baseline.file))
