"""`--against`: pairing each target with its version at a git revision.

The revision's config and baseline are read too, as plain data. The config tells which file a named
target had, which models shared its arena, and which targets are gone. The baseline stands in for
files that git does not keep, such as generated models. No planner that they name is ever loaded.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self

from memplan.analysis.result import Diagnostic
from memplan.core.errors import InputError, MemplanError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.registry import FORMATS
from memplan.workflows.check.baseline import Baseline, read_entries
from memplan.workflows.check.config import open_earlier_config
from memplan.workflows.check.git import Revision
from memplan.workflows.check.targets import (
    CheckTarget,
    Project,
    expand,
    file_targets,
    is_pattern,
)
from memplan.workflows.check.tasks import Earlier, Pairing, Refusal, Rules, Task


class Base:
    """The revision that a run is held against. Copies of its files go to the folder `scratch`."""

    def __init__(self, revision: Revision, scratch: str) -> None:
        self.revision, self._scratch = revision, scratch
        self._shown: dict[str, str] = {}
        self._copies: dict[tuple[str, str], str] = {}

    @classmethod
    @contextmanager
    def open(cls, ref: str, near: str) -> Iterator[Self]:
        revision = Revision.open(ref, near)
        with TemporaryDirectory(prefix="memplan-", ignore_cleanup_errors=True) as scratch:
            yield cls(revision, scratch)

    def expand(self, path: str, folder: str, others: Sequence[str]) -> list[str]:
        """As `targets.expand`, but a pattern whose files were all deleted still names them."""
        try:
            return expand(path, folder, others)
        except InputError:
            if files := self._expand_then(path, folder, others):
                return files
            raise

    def _expand_then(self, path: str, folder: str, others: Sequence[str]) -> list[str]:
        if not is_pattern(path, folder):
            return expand(path, folder, others)
        skipped = set(map(os.path.realpath, others))
        return sorted(
            os.path.normpath(match)
            for match in set(self.revision.matches(path, folder))
            if os.path.realpath(match) not in skipped
            if not (names := self.revision.names_in(match)) or any(map(_is_of_dump, names))
        )

    def pair(self, project: Project, rules: Rules) -> Pairing:
        notes, before, baseline_file = [], list[CheckTarget](), project.baseline
        try:
            before, baseline_file = self._project_then(project)
        except InputError as error:
            notes.append(
                f"The config at {self.revision.name} cannot be read ({error.faults[0].cause}), so "
                "targets are paired by their paths alone."
            )
        tasks, refusals, gone, paired = [], [], [], set[str]()
        labels = {target.label for target in project.targets if target.label}
        by_label = {t.label: t for t in before if t.label in labels}
        by_path = {os.path.relpath(t.file): t for t in before if t.label not in labels}
        for target in project.targets:
            try:
                then = by_label.get(target.label or "")
                file = (then and self._path_then(then.file)) or self._path_then(target.file)
                then = then or by_path.get(os.path.relpath(file or target.file))
                paired |= {target.name, *([then.name] if then else [])}
                if self._is_deleted(target.file):
                    gone.append(target.name)
                else:
                    tasks.append(self._task(target, file, then, baseline_file, rules))
            except MemplanError as error:
                paired.add(target.name)
                refusals.append(Refusal.of(target, error.faults))
        gone += [] if rules.picked else [t.name for t in before if t.name not in paired]
        left = [target for target in before if target.name in gone]
        tasks = [self._with_replaced(task, left) if task.is_new else task for task in tasks]
        return Pairing(tasks, refusals, gone, notes)

    def _with_replaced(self, task: Task, gone: Sequence[CheckTarget]) -> Task:
        """Git sees no rename when `kws_v1.tflite` is retrained as `kws_v2.tflite`.

        So a new target is set beside the gone one of its kind that has the most similar path.
        """
        file = task.target.file
        alike = [each for each in gone if Path(each.file).suffix == Path(file).suffix]
        if not alike:
            return task
        then = max(alike, key=lambda each: SequenceMatcher(None, each.file, file).ratio())
        with suppress(MemplanError):  # a file that is gone need not be readable
            if path := self._path_then(then.file):
                earlier = self._task(task.target, path, then, None, task.rules).earlier
                return task._replace(replaced=earlier)
        return task

    def _project_then(self, project: Project) -> tuple[list[CheckTarget], str | None]:
        """The targets that the same command would have had, and their baseline."""
        choices, baseline = project.choices, project.baseline
        if project.config is None:
            others = project.not_targets
            return file_targets(project.paths, choices, others, self._expand_then), baseline
        if not (path := self._path_then(project.config)):
            return [], baseline
        source = Source.open(self._version(path, project.config))
        config = open_earlier_config(source, path, self._expand_then)
        is_overridden = baseline != project.own_baseline
        return config.targets(choices), baseline if is_overridden else config.baseline

    def _path_then(self, path: str) -> str | None:
        """The path under which the revision has this file; None if it does not have it."""
        place, stored = self.revision.resolve(path)
        if stored or (os.access(place, os.F_OK) and place != Path(os.path.realpath(path))):
            return path  # in the second case, a link led to another file outside the revision
        return self.revision.former_path(path) if os.path.lexists(path) else None

    def _is_deleted(self, path: str) -> bool:
        if os.path.lexists(path) or not self.revision.resolve(path)[1]:
            return False
        return not self.revision.is_left_out(path)

    def _task(
        self,
        target: CheckTarget,
        file: str | None,
        then: CheckTarget | None,
        baseline_file: str | None,
        rules: Rules,
    ) -> Task:
        if file is None:
            if why := self.revision.why_untracked(target.file):
                return self._by_baseline(target, why, baseline_file, rules)
            return Task(target, rules, target.file, is_new=True)
        others, notes = [], []
        for other in (then or target).other_files:
            if path := self._path_then(other):
                others.append(self._version(path, other))
            elif os.path.lexists(other) and (why := self.revision.why_untracked(other)):
                others.append(other)
                message = (
                    f"Growth of {quoted(other)}, which shares the arena, is not seen, since {why}. "
                    "Hold the target to a budget or a baseline too."
                )
                notes.append(Diagnostic("not-compared", "warning", message))
        version = self._version(file, target.file)
        shown = {copy: self._shown[copy] for copy in (version, *others) if copy in self._shown}
        moved = file if os.path.relpath(file) != os.path.relpath(target.file) else None
        earlier = Earlier(version, tuple(others), shown, then, moved)
        return Task(target, rules, target.file, earlier=earlier, notes=notes)

    def _by_baseline(self, target: CheckTarget, why: str, file: str | None, rules: Rules) -> Task:
        """A file that git does not keep is held to its entry in the revision's baseline."""
        if file and (path := self._path_then(file)):
            with suppress(InputError):  # the target then counts as having no entry
                entries = read_entries(Source.open(self._version(path, file)))
                baseline = Baseline(file, entries, Path(path).parent)
                if baseline.key_of(target) in entries:
                    return Task.in_baseline(target, rules, baseline)
        return Task(target, rules, why_untracked=why)

    def _version(self, path: str, now: str) -> str:
        """A file or a folder with the revision's version of `path`; `now` if that is the same."""
        if (path, now) not in self._copies:
            self._copies[path, now] = self._copy(Path(path), Path(now)) or now
        return self._copies[path, now]

    def _copy(self, path: Path, now: Path) -> str | None:
        revision = self.revision
        place, stored = revision.resolve(path)
        if not stored:
            return str(place)
        is_folder = stored.kind != "file"
        folder = path if is_folder else path.parent
        names = revision.names_in(path) if is_folder else self._with_siblings(path)
        found = {
            name: revision.resolve(folder / name)[1] for name in names if Path(name).name == name
        }
        files = {name: each for name, each in found.items() if each and each.kind == "file"}
        is_one_file = not is_folder and not _is_of_dump(path.name)
        if is_one_file and path.suffix == now.suffix and revision.is_same(stored, now):
            return None
        copies = Path(mkdtemp(dir=self._scratch))
        for name, each in files.items():
            revision.copy(each, copies / name, revision.shown(folder / name))
        copy = str(copies if is_folder else copies / path.name)
        self._shown[copy] = revision.shown(path)
        return copy

    def _with_siblings(self, path: Path) -> list[str]:
        """A file of a dump is read together with the other files of its module."""
        if not _is_of_dump(path.name):
            return [path.name]
        module = path.name.partition("-")[0]
        return [name for name in self.revision.names_in(path.parent) if name.startswith(module)]


def _is_of_dump(name: str) -> bool:
    return any(each.folder and re.fullmatch(each.folder, name) for each in FORMATS.values())
