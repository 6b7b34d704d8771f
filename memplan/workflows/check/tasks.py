"""What a run has to do: each target, with what it is compared with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from memplan.analysis.result import Diagnostic
from memplan.core.errors import Fault
from memplan.core.files import Source
from memplan.workflows.check.baseline import Baseline, Entry
from memplan.workflows.check.targets import CheckTarget


class Rules(NamedTuple):
    """What holds for every target of a run."""

    update: bool = False
    strict: bool = False
    time_limit: float | None = None
    picked: bool = False
    """Whether only some of a config's targets run. The others' files need not be there."""
    update_command: str = "memplan check --update"
    """What a user types to accept this run's figures."""
    outputs: Sequence[str] = ()
    """The files that the reports will go to, which no target may need."""
    against: str | None = None
    """The git revision that the targets are held to."""


class Earlier(NamedTuple):
    """A target's files at another revision. A file that has not changed stands for itself."""

    file: str
    others: tuple[str, ...]
    shown: Mapping[str, str]
    """What messages call each temporary copy, such as `main:net.yaml`."""
    target: CheckTarget | None
    """As that revision's config has it. Its planner must never be loaded."""
    former_path: str | None
    """If the file had another path then."""


class Task(NamedTuple):
    target: CheckTarget
    rules: Rules
    path: str | None = None
    """The target's path as a baseline would have it; None if it is held to a budget alone."""
    recorded: Entry | None = None
    other_paths: Mapping[str, str] | None = None
    """Likewise the paths of the models that share its arena."""
    earlier: Earlier | None = None
    is_new: bool = False
    """Whether the other revision, or its baseline, does not have this target."""
    replaced: Earlier | None = None
    """A target that is gone, and whose place this new one may have taken."""
    why_untracked: str = ""
    """Why the other revision cannot have it."""
    notes: Sequence[Diagnostic] = ()
    piped: Source | None = None
    """Standard input, if that is the target: another process could not read it."""

    @classmethod
    def in_baseline(cls, target: CheckTarget, rules: Rules, baseline: Baseline) -> Self:
        recorded = baseline.entries.get(baseline.key_of(target))
        others = {file: baseline.path_of(file) for file in target.other_files}
        is_new = baseline.is_copy and not recorded
        return cls(target, rules, baseline.path_of(target.file), recorded, others, is_new=is_new)


class Refusal(NamedTuple):
    """Why a target could not be checked. It has no name if the whole run could not be made."""

    name: str
    faults: Sequence[Fault]

    @classmethod
    def of(cls, target: CheckTarget, faults: Iterable[Fault]) -> Self:
        return cls(target.name, list(faults))


class Pairing(NamedTuple):
    """The targets, set beside a baseline's entries or another revision's targets."""

    tasks: Sequence[Task]
    refusals: Sequence[Refusal] = ()
    gone: Sequence[str] = ()
    """The names of the targets that only the other side has."""
    notes: Sequence[str] = ()
