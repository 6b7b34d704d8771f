"""The baseline file: each target's figures and tensors, as they were last accepted.

Keys are sorted, each tensor has one line, and no offset is kept, so that a change to the file
shows in a review as the change to the model and nothing else.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from memplan.core.errors import InputError, Place, UnavailableError
from memplan.core.files import Source
from memplan.core.outputs import atomic_write
from memplan.core.text import quoted
from memplan.formats.plans import occupancy_fields
from memplan.formats.text.records import open_records, whole, words
from memplan.formats.text.tree import Node
from memplan.pool.boxes import Box
from memplan.pool.layout import PlacedTensor
from memplan.spec.tensors import PoolSpec
from memplan.workflows.check.targets import SETTING_PARSERS, CheckTarget, Settings
from memplan.workflows.diff.snapshot import Snapshot, read_snapshot

BASELINE_VERSION = 1

_encode = json.JSONEncoder(sort_keys=True).encode
_DEEPEST = 3


class Entry(NamedTuple):
    path: str
    """From the baseline's folder, with forward slashes."""
    settings: Settings
    snapshot: Snapshot
    arena_bytes: int | None
    """A model's whole arena, if it is a device's, measured or reserved."""
    unmanaged_bytes: int | None
    """None if the baseline does not give it."""
    unfitted_bytes: int | None = None
    """The peak without `--recompute` and `--offload`, if the target has either."""
    allocator_bytes: int | None = None
    """What the allocator took, if the target is a recording."""


class Baseline(NamedTuple):
    file: str
    entries: Mapping[str, Entry]
    """By a target's name in its config, or else by its `path`."""
    folder: Path
    """Where the entries' paths start."""
    is_copy: bool = False
    """Whether the file was written somewhere else, as another branch's baseline is."""

    @classmethod
    def of(cls, file: str, entries: Mapping[str, Entry]) -> Self:
        """Paths start from the baseline's folder. If `file` is a link, that is its target's.

        An old baseline may have been written with paths from the link's folder, and keeps them.
        """
        given = cls(file, entries, Path(file).parent)
        if not Path(file).is_symlink():
            return given
        real = given._replace(folder=Path(os.path.realpath(file)).parent)
        return max(real, given, key=lambda way: sum(map(way.is_on_disk, entries.values())))

    def moved_to_suit(self, targets: Sequence[CheckTarget], folders: Sequence[Path]) -> Self:
        """A copy of a baseline has paths that start from the folder where it was written.

        So if none of its paths leads to a target, they start from the best of these folders.
        """

        def targets_found(baseline: Baseline) -> int:
            paths = {entry.path for entry in baseline.entries.values()}
            return sum(baseline.path_of(target.file) in paths for target in targets)

        if targets_found(self):
            return self
        moved = (self._replace(folder=folder, is_copy=True) for folder in folders)
        return max([self, *moved], key=targets_found)

    def path_of(self, name: str) -> str:
        """Links are followed only where that shortens the way, as for a linked home folder."""
        file, folder = Path(name), self.folder
        try:
            ways = [
                os.path.relpath(file, folder),
                os.path.relpath(file.parent.resolve() / file.name, folder.resolve()),
            ]
        except ValueError:  # another drive
            ways = [str(file.absolute())]
        return Path(min(ways, key=lambda way: way.count(".."))).as_posix()

    def key_of(self, target: CheckTarget) -> str:
        return target.label or self.path_of(target.file)

    def is_on_disk(self, entry: Entry) -> bool:
        file = self.folder / entry.path
        return os.access(file, os.F_OK) or os.access(os.path.normpath(file), os.F_OK)


@contextmanager
def updating(
    path: str, recorded: Mapping[str, Entry], dropped: Sequence[str], update_command: str
) -> Iterator[None]:
    """Changes these entries of the baseline if the block completes.

    The file is read afresh, under a lock: a parallel build updates other targets meanwhile.
    """
    with _locked(Path(path).resolve().parent):
        present = open_baseline(path, update_command).entries if os.path.lexists(path) else {}
        entries = {key: entry for key, entry in present.items() if key not in dropped}
        targets = {key: _fields(entry) for key, entry in {**entries, **recorded}.items()}
        with atomic_write(path) as file:
            file.write(f"{_json({'targets': targets, 'version': BASELINE_VERSION})}\n".encode())
            file.flush()
            yield


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since the file is replaced. Not every system has such locks."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def open_baseline(path: str, update_command: str) -> Baseline:
    """A damaged baseline is never written over: it may hold targets that this run does not."""
    try:
        return Baseline.of(path, read_entries(Source.open(path)))
    except InputError as error:
        if isinstance(error, UnavailableError) or not Path(path).is_file():
            raise
        cause, _, place = error.faults[0]
        raise InputError(
            f"the baseline is damaged, or is another kind of file: {cause}",
            f"Check the path. Restore the file, or delete it and run: {update_command}",
            place or Place(path),
        ) from error


def read_entries(source: Source) -> dict[str, Entry]:
    reader, top = open_records(source, "baseline", "version", BASELINE_VERSION)
    if "version" not in top:
        reader.fault(top, None, "it has no 'version'", "")

    def settings_in(node: Node) -> Settings:
        fields = reader.known(reader.record(node), SETTING_PARSERS.keys())
        return Settings.of(reader.get_all(fields, SETTING_PARSERS))

    entries = {}
    for fields in reader.records(top, "targets"):
        key = reader.require(fields, "name", words) or ""
        settings = reader.require(fields, "settings", settings_in) or Settings()
        if key in entries:
            reader.fault(fields, None, f"{quoted(key)} is listed twice", "")
        entries[key] = Entry(
            reader.require(fields, "path", _path) or "",
            settings,
            read_snapshot(reader, fields, key, settings.planner or ""),
            reader.get(fields, "arena_bytes", whole),
            reader.get(fields, "unmanaged_bytes", whole),
            reader.get(fields, "unfitted_bytes", whole),
            reader.get(fields, "allocator_bytes", whole),
        )
    reader.finish()
    return entries


def _path(value: object) -> str:
    path = words(value)
    if not path.isprintable():
        try:
            os.access(path, os.F_OK)
        except ValueError:
            raise InputError(f"{quoted(path)} is not a path", "") from None
    return path


def _json(value: object, depth: int = 0) -> str:
    """An object has a line for each key, down to the tensors; deeper ones stay on their line."""
    if not isinstance(value, dict) or not value or depth > _DEEPEST:
        return _encode(value)
    indent = "\n" + "  " * depth
    lines = (f"{indent}  {_encode(key)}: {_json(value[key], depth + 1)}" for key in sorted(value))
    return f"{{{','.join(lines)}{indent}}}"


def _fields(entry: Entry) -> dict[str, object]:
    snapshot = entry.snapshot
    fields: dict[str, object] = {
        "path": entry.path,
        "settings": entry.settings.as_recorded(),
        "symbols": dict(snapshot.symbols),
        "window": snapshot.window,
        "peak_bytes": snapshot.peak_bytes,
        "live_bytes": snapshot.live_bytes,
        "tensors": {row.name: _tensor(row, len(snapshot.pools) > 1) for row in snapshot.tensors},
    }
    if [pool.name for pool in snapshot.pools] != [PoolSpec().name]:
        fields["pools"] = {name: {"peak_bytes": peak} for name, peak in snapshot.pools}
    for key in "arena_bytes", "unfitted_bytes", "allocator_bytes":
        if (size := getattr(entry, key)) is not None:
            fields[key] = size
    if entry.unmanaged_bytes is not None and any(row.first is None for row in snapshot.tensors):
        fields["unmanaged_bytes"] = entry.unmanaged_bytes
    return fields


def _tensor(row: PlacedTensor, with_pool: bool) -> dict[str, object]:
    fields: dict[str, object] = {"size": row.size}
    if row.first is not None:
        fields.update(first=row.first, last=row.last)
        if row.extent != row.size:
            fields["extent"] = row.extent
        if with_pool:
            fields["pool"] = row.pool
    if row.shares is not None:
        fields["shares"] = row.shares
    if row.module:
        fields["module"] = row.module
    at = row.offset or 0  # a baseline keeps no offset, so its pieces count from the tensor's own
    own = row.pieces and [Box(a, b, start - at, stop - at) for a, b, start, stop in row.pieces]
    return fields | occupancy_fields(own, row.trails)
