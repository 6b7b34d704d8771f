"""The files of a git revision, read as plain data.

Nothing is checked out. Only git's plumbing is used, which gives each file as it is stored, so no
hook or filter runs, and the working tree, the index and the refs stay as they are.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import IO, Literal, NamedTuple, Self

from memplan.core.errors import InputError, Place, UnavailableError
from memplan.core.text import quoted

_GIT = "git", "-c", "core.fsmonitor=false", "-c", "maintenance.auto=false"
_SET_BY_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
"""They hold for one folder only, and would mislead git in a subfolder or a submodule."""
_LFS_POINTER = re.compile(rb"version https://git-lfs.*?\noid sha256:([0-9a-f]{64})\r?\n", re.S)
_LONGEST_POINTER = 1024
_MOST_LINKS = 40

Kind = Literal["file", "folder", "link", "submodule"]
_KINDS: dict[str, Kind] = {"040000": "folder", "120000": "link", "160000": "submodule"}


class Stored(NamedTuple):
    """An entry of a git tree."""

    kind: Kind
    object_id: str
    repository: Path
    """The working tree of the repository or the submodule that has the object."""
    commit: str


def _run(
    folder: Path, *arguments: str, output: IO[bytes] | int = subprocess.PIPE
) -> subprocess.CompletedProcess[bytes]:
    environment = {key: value for key, value in os.environ.items() if key not in _SET_BY_HOOKS}
    try:
        return subprocess.run(
            [*_GIT, "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env=environment | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"},
            check=False,
        )
    except OSError as error:
        raise UnavailableError(
            f"--against needs git, which cannot be run: {error.strerror}",
            "Install git, or compare with --baseline FILE.",
        ) from error


def _answer(folder: Path, *arguments: str) -> str:
    """The line that git prints, or nothing if it fails."""
    done = _run(folder, *arguments)
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _read(folder: Path, *arguments: str, output: IO[bytes] | int = subprocess.PIPE) -> str:
    """What git prints of objects that the revision must have."""
    done = _run(folder, *arguments, output=output)
    if done.returncode:
        raise UnavailableError(
            f"git cannot read the other revision: {_complaint(done)}",
            "A partial clone must be able to reach its remote. Otherwise, fetch or clone again.",
        )
    return os.fsdecode(done.stdout or b"")


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")


def _working_tree(near: str) -> Path:
    """That of the current folder, as for git itself, unless only another one holds `near`."""
    real = Path(os.path.realpath(near))
    folder = next(each for each in (real, *real.parents) if os.access(f"{each}/.", os.X_OK))
    own, other = (_answer(each, "rev-parse", "--show-toplevel") for each in (Path(), folder))
    if own and (not other or Path(os.path.normpath(Path.cwd() / near)).is_relative_to(own)):
        return Path(own).resolve()
    if not other:
        why = _complaint(_run(Path(), "rev-parse", "--show-toplevel"))
        raise InputError(
            f"--against needs a git repository, and git says: {why}",
            "Run it in a clone, or compare with --baseline FILE.",
        )
    return Path(other).resolve()


def _commit_named(root: Path, ref: str) -> str:
    """Nothing if there is none. The two steps keep `^{commit}` out of a search such as `:/fix`."""
    verify = "rev-parse", "--verify", "--quiet", "--end-of-options"
    found = _answer(root, *verify, ref)
    return _answer(root, *verify, f"{found}^{{commit}}") if found.isalnum() else ""


def _unknown_revision(root: Path, ref: str) -> InputError:
    cause, branch = f"git knows no revision {quoted(ref)}", ref.removeprefix("origin/")
    if not ref or ref.startswith(("-", "^")) or ".." in ref:
        return InputError(cause, "Name one branch, tag or commit, as in --against origin/main.")
    if _commit_named(root, f"origin/{ref}"):
        return InputError(cause, f"Did you mean {quoted(f'origin/{ref}')}?")
    if _answer(root, "rev-parse", "--is-shallow-repository") != "true":
        return InputError(cause, "Check its name, or run: git fetch")
    if re.search("[~^]", ref):
        fetch = "git fetch --unshallow"
    elif re.fullmatch("[0-9a-f]{40,}", ref):
        fetch = f"git fetch --depth=1 origin {ref}"
    else:
        fetch = (
            f"git fetch --depth=1 origin {shlex.quote(f'{branch}:refs/remotes/origin/{branch}')}"
        )
    return InputError(
        f"{cause}, and this is a shallow clone",
        f"Give the checkout its history ('fetch-depth: 0' on GitHub), or run: {fetch}",
    )


class Revision:
    """A commit's files, by the paths that they would have in the working tree."""

    def __init__(self, root: Path, name: str, commit: str) -> None:
        self.root, self.name, self.commit = root, name, commit
        self._folders: defaultdict[Path, dict[str, Stored]] = defaultdict(dict)
        self._list(root, commit)

    @classmethod
    def open(cls, ref: str, near: str) -> Self:
        """`near` is the config or a target. It tells which repository is meant."""
        root = _working_tree(near)
        if not (commit := _commit_named(root, ref)):
            raise _unknown_revision(root, ref)
        return cls(root, ref[:12] if ref == commit else ref, commit)

    def _list(self, repository: Path, commit: str) -> None:
        folders: defaultdict[str, dict[str, Stored]] = defaultdict(dict)
        for line in _read(repository, "ls-tree", "-r", "-t", "-z", commit).split("\0")[:-1]:
            about, _, path = line.partition("\t")
            mode, _, object_id = about.split()
            folder, _, name = path.rpartition("/")
            folders[folder][name] = Stored(_KINDS.get(mode, "file"), object_id, repository, commit)
        self._folders |= {repository / folder: entries for folder, entries in folders.items()}

    def _entries(self, folder: Path) -> dict[str, Stored]:
        stored = self._folders[folder.parent].get(folder.name)
        if stored and stored.kind == "submodule" and not self._folders[folder]:
            if not (folder / ".git").exists() or not _commit_named(folder, stored.object_id):
                path = shlex.quote(os.path.relpath(folder))
                raise UnavailableError(
                    f"the submodule {quoted(os.path.relpath(folder))} lacks the commit that "
                    f"{quoted(self.name)} has for it",
                    f"Run: git submodule update --init {path} && "
                    f"git -C {path} fetch origin {stored.object_id}",
                )
            self._list(folder, stored.object_id)
        return self._folders[folder]

    def resolve(self, path: str | Path) -> tuple[Path, Stored | None]:
        """Where the path led at this revision, and what was stored there.

        Links are followed as they were then. Outside the revision, they are followed on disk.
        """
        here, stored, links = Path.cwd(), None, 0
        parts = [*reversed(Path(path).parts)]
        while parts:
            part = parts.pop()
            step = here.parent if part == ".." else here / part
            stored = self._entries(step.parent).get(step.name)
            if not stored or stored.kind != "link":
                here = step if stored else Path(os.path.realpath(step))
                stored = stored or self._entries(here.parent).get(here.name)
            elif (links := links + 1) > _MOST_LINKS:
                return step, None
            else:
                link = _read(stored.repository, "cat-file", "blob", stored.object_id)
                parts += reversed(Path(link).parts)
        return here, stored

    def names_in(self, folder: str | Path) -> list[str]:
        return sorted(self._entries(self.resolve(folder)[0]))

    def matches(self, pattern: str, folder: str) -> list[str]:
        """The paths that `glob` would have found, folders included."""
        return [str(path) for path in self._matches(Path(folder), Path(pattern).parts)]

    def _matches(self, path: Path, parts: Sequence[str]) -> Iterator[Path]:
        if not parts:
            yield from [path] if self.resolve(path)[1] else ()
        elif not re.search(r"[*?\[]", parts[0]):
            yield from self._matches(path / parts[0], parts[1:])
        elif parts[0] == "**":
            yield from self._matches(path, parts[1:] or ["*"])
            for name, stored in self._searched(path, "*"):
                if stored.kind in ("folder", "submodule"):
                    yield from self._matches(path / name, parts)
        else:
            for name, _ in self._searched(path, parts[0]):
                yield from self._matches(path / name, parts[1:])

    def _searched(self, path: Path, pattern: str) -> Iterator[tuple[str, Stored]]:
        """A pattern does not look into a submodule that was never checked out."""
        folder = self.resolve(path)[0]
        for name, stored in self._entries(folder).items():
            is_hidden = name.startswith(".") and not pattern.startswith(".")
            is_empty = stored.kind == "submodule" and not (folder / name / ".git").exists()
            if fnmatch(name, pattern) and not is_hidden and not is_empty:
                yield name, stored

    def former_path(self, path: str) -> str | None:
        """Where a file or a folder was, if git's index shows that it has been renamed since."""
        now = Path(os.path.realpath(path))
        for old, new in self._renames:
            if new == now or (new.parent == now and old.name == new.name):
                return os.path.relpath(old if new == now else old.parent)
        return None

    @cached_property
    def _renames(self) -> list[tuple[Path, Path]]:
        options = "--cached", "--find-renames", "--diff-filter=R", "--name-status", "-z"
        fields = _read(self.root, "diff-index", *options, self.commit, "--").split("\0")
        pairs = zip(fields[1::3], fields[2::3], strict=True)
        return [(self.root / old, self.root / new) for old, new in pairs]

    def why_untracked(self, path: str) -> str:
        """Why no revision will have this file; nothing if it is only new."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            return "it lies outside the repository"
        is_ignored = _answer(real.parent, "check-ignore", "--", f"./{real.name}")
        return "git ignores it" if is_ignored else ""

    def is_left_out(self, path: str) -> bool:
        """Whether a sparse checkout keeps this file off the disk."""
        literal = f":(literal){os.path.realpath(path)}"
        return _answer(self.root, "ls-files", "-t", "--", literal).startswith("S")

    def shown(self, path: str | Path) -> str:
        """As git names it, such as `main:models/net.yaml`."""
        return f"{self.name}:{Path(os.path.relpath(self.resolve(path)[0], self.root)).as_posix()}"

    def is_same(self, stored: Stored, file: Path) -> bool:
        """Whether the file on disk has the stored bytes, or those that their LFS pointer names."""
        if not file.is_file() or not os.access(file, os.R_OK):
            return False
        algorithm = "sha1" if len(stored.object_id) == 40 else "sha256"
        if _digest(file, algorithm, b"blob %d\0" % file.stat().st_size) == stored.object_id:
            return True
        content_id = self._lfs_id(stored)
        return content_id is not None and _digest(file, "sha256", b"") == content_id

    def copy(self, stored: Stored, to: Path, shown: str) -> None:
        """Writes the stored file. One in Git LFS must have been fetched already."""
        content_id = self._lfs_id(stored)
        try:
            if content_id:
                shutil.copyfile(self._lfs_file(stored, content_id, shown), to)
            else:
                with to.open("xb") as file:
                    _read(stored.repository, "cat-file", "blob", stored.object_id, output=file)
        except OSError as error:
            cause = f"cannot make a temporary copy: {error.strerror}"
            remedy = "Make room in the temporary folder, or set TMPDIR."
            raise InputError(cause, remedy, Place(shown)) from error

    def _lfs_id(self, stored: Stored) -> str | None:
        if int(_read(stored.repository, "cat-file", "-s", stored.object_id)) > _LONGEST_POINTER:
            return None
        text = _read(stored.repository, "cat-file", "blob", stored.object_id)
        pointer = _LFS_POINTER.match(os.fsencode(text))
        return pointer[1].decode() if pointer else None

    def _lfs_file(self, stored: Stored, content_id: str, shown: str) -> Path:
        repository = stored.repository
        shared = repository / _answer(repository, "rev-parse", "--git-common-dir")
        storage = shared / (_answer(repository, "config", "lfs.storage") or "lfs")
        file = storage / "objects" / content_id[:2] / content_id[2:4] / content_id
        if not file.is_file():
            where = "" if repository == self.root else f"-C {shlex.quote(str(repository))} "
            raise UnavailableError(
                "this is a Git LFS pointer, and the file itself has not been fetched",
                f"Run: git {where}lfs fetch origin {stored.commit}",
                Place(shown),
            )
        return file


def _digest(file: Path, algorithm: str, header: bytes) -> str:
    with file.open("rb") as stream:
        start = hashlib.new(algorithm, header, usedforsecurity=False)
        return hashlib.file_digest(stream, lambda: start).hexdigest()
