"""Finding one module's files in a dump.

XLA names a module's files alike, for example:

    module_0003.jit_step.cpu_after_optimizations.txt                           the HLO text
    module_0003.jit_step.cpu_after_optimizations-buffer-assignment.txt         sizes and offsets
    module_0003.jit_step.cpu_after_optimizations-buffer-assignment-values.txt  positions and uses
    module_0003.jit_step.cpu_after_optimizations-live-range.txt                the live ranges

Older releases append the last two to the buffer assignment.
"""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.core.units import format_bytes
from memplan.formats.base import modules_matching

DUMP_FLAGS = 'XLA_FLAGS="--xla_dump_to=DIR --xla_dump_hlo_as_text"'

_ASSIGNMENT = "-buffer-assignment.txt"
# A timestamp may come first. A build's number and a GPU's architecture may follow the name.
_FILE_NAME = re.compile(
    r"(?:\d+\.)?(?P<number>module_\d+)(?:\.(?P<name>.+?))??(?:\.cl_\d+)?\.(?:sm_[\d.]+)?[^.]*"
)
_HEAP_SIZE = re.compile(r"^allocation \d+: (?:\w+, )?size (\d{1,19}),.*preallocated-temp", re.M)
_MOST_LISTED = 20


class Module(NamedTuple):
    """One compiled program, known by the path of its buffer assignment."""

    path: str

    @property
    def stem(self) -> str:
        """The part of the file's name that all the module's files share."""
        return Path(self.path).name.removesuffix(_ASSIGNMENT).removesuffix(".txt")

    @property
    def name(self) -> str:
        """For example, `jit_step`."""
        parts = _FILE_NAME.fullmatch(self.stem)
        return parts["name"] or parts["number"] if parts else self.stem

    @property
    def full_name(self) -> str:
        """With the number that tells two compilations apart, as in `module_0003.jit_step`."""
        parts = _FILE_NAME.fullmatch(self.stem)
        return self.stem[: max(parts.end("name"), parts.end("number"))] if parts else self.stem

    @property
    def spellings(self) -> tuple[str, ...]:
        """What `--module` may call it."""
        return self.name, self.name.removeprefix("jit_"), self.full_name, self.stem

    def sibling(self, ending: str) -> Source | None:
        path = Path(self.path).with_name(self.stem + ending)
        return Source.open(path) if self.path.endswith(_ASSIGNMENT) and path.is_file() else None


def choose_module(source: Source, pattern: str | None) -> Module:
    """The module of a buffer assignment, or the one in a folder that `--module` picks."""
    modules, place = [Module(source.name)], Place(source.name)
    if source.is_folder:
        modules = [Module(path) for path in source.files if path.endswith(_ASSIGNMENT)]
    if not modules:
        raise InputError(
            f"this XLA dump has no file named *{_ASSIGNMENT}",
            f"Compile with {DUMP_FLAGS}. Turn JAX's compilation cache off, because a program "
            "that is found there is not compiled, and so not dumped.",
            place,
        )
    chosen = modules_matching(pattern, {module: module.spellings for module in modules})
    if len(chosen) == 1:
        return chosen[0]
    if pattern is None:
        cause = f"this dump holds {len(modules)} modules"
    else:
        cause = f"--module {quoted(pattern)} matches {len(chosen) or 'none'} of this dump's modules"
    if not source.is_folder:
        raise InputError(cause, f"Drop it: this file is for {quoted(modules[0].name)}.", place)
    raise InputError(cause, _menu(chosen or modules), place)


def _menu(modules: list[Module]) -> str:
    """The modules with the largest heaps come first, since JAX also dumps many trivial ones."""
    heaps = {m: sum(map(int, _HEAP_SIZE.findall(Source.open(m.path).text()))) for m in modules}
    ranked = sorted(modules, key=lambda module: -heaps[module])
    counts = Counter(name for module in modules for name in set(module.spellings))

    def shortest_name(module: Module) -> str:
        return next((n for n in (module.name, module.full_name) if counts[n] == 1), module.stem)

    choices = [f"{shortest_name(module)} ({format_bytes(heaps[module])})" for module in ranked]
    return f"Pick one with --module NAME. By their heaps: {listed(choices, _MOST_LISTED)}."
