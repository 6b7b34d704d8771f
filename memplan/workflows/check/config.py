"""`memplan.yaml`: a project's targets, their limits and its baseline."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, suggest
from memplan.core.files import Source
from memplan.core.outputs import refuse_outputs_among
from memplan.core.text import quoted
from memplan.formats.text.document import Document
from memplan.formats.text.fields import FieldReader, mapping, require_version, text
from memplan.formats.text.records import named, refuse_conflicts, whole
from memplan.formats.text.tree import Fields, Items, Node
from memplan.planning.planners import get_planner
from memplan.targets.usage import Budget
from memplan.workflows.check.targets import (
    SETTING_PARSERS,
    CheckTarget,
    Choices,
    Expander,
    Tolerance,
    expand,
    is_pattern,
    may_hold_models,
)

CONFIG_VERSION = 1
CONFIG_NAMES = ("memplan.yaml", "memplan.yml")


def _budget(node: Node) -> Budget:
    if isinstance(node, str) and "=" in node:
        raise InputError(f"{quoted(node)} is not a size", "Name pools as in {sram: 256 KiB}.")
    return named(whole)(node) if isinstance(node, Fields) else whole(text(node))


def _path(node: Node) -> str:
    if "\0" in (path := text(node)):
        raise InputError(f"{quoted(path)} is not a path", "Remove the null character.")
    return path.replace("\\", "/")


_PARSERS: Mapping[str, Callable[[Node], object]] = {
    **SETTING_PARSERS,
    "planner": lambda node: get_planner(text(node)).name,
    "budget": _budget,
    "flash": whole,
    "with": lambda node: [*map(_path, node if isinstance(node, Items) else [node])],
    "tolerance": lambda node: Tolerance.parse(text(node)),
}
_TOP_KEYS = frozenset({"version", "baseline", "defaults", "targets"})
_TARGET_KEYS = frozenset({"name", "path", *_PARSERS})
_EXAMPLE = "{path: spec.yaml, budget: 2 MiB}"


class _Entry(NamedTuple):
    file: str
    label: str | None
    choices: Choices


class Config(NamedTuple):
    file: str
    baseline: str | None
    defaults: Choices
    entries: Sequence[_Entry]

    def targets(self, overrides: Choices, wanted: Sequence[str] = ()) -> list[CheckTarget]:
        """All the targets, or those whose name or file is `wanted`."""
        models = may_hold_models([entry.file for entry in self.entries])
        targets = [
            CheckTarget.of(file, label, self.defaults, choices, overrides, models)
            for file, label, choices in self.entries
        ]
        chosen: set[int] = set()
        for word in wanted:
            real = os.path.realpath(word)
            found = [
                i
                for i, t in enumerate(targets)
                if word == t.name or real == os.path.realpath(t.file)
            ]
            if not found:
                remedy = suggest(word, (target.name for target in targets))
                raise InputError(f"{quoted(word)} is no target of {self.file}", remedy)
            chosen.update(found)
        return [target for i, target in enumerate(targets) if i in chosen or not wanted]


def find_config() -> str | None:
    return next((name for name in CONFIG_NAMES if os.path.lexists(name)), None)


def open_config(path: str, expand: Expander = expand) -> Config:
    """Paths in the file start from its folder."""
    return _read(Source.open(path), path, _Context(_PARSERS, expand))


def open_earlier_config(source: Source, path: str, expand: Expander) -> Config:
    """The config that `path` held at another revision. Its planners stay names, and never run."""
    return _read(
        source, path, _Context({**_PARSERS, "planner": SETTING_PARSERS["planner"]}, expand)
    )


class _Context(NamedTuple):
    parsers: Mapping[str, Callable[[Node], object]]
    expand: Expander


def _read(source: Source, path: str, context: _Context) -> Config:
    refuse_conflicts(source)
    reader, folder = FieldReader(Document(source)), os.path.dirname(path)  # noqa: PTH120 ("")
    require_version(reader, "config", CONFIG_VERSION)
    top = reader.top(_TOP_KEYS, "'targets:'")
    baseline = reader.get(top, "baseline", lambda n: os.path.normpath(Path(folder, _path(n))))
    defaults = reader.get(top, "defaults", lambda n: _defaults(reader, n, folder, context)) or {}
    entries, listed = [], top.get("targets")
    if not isinstance(listed, Items) or not listed:
        reader.fault(top, "targets", "there is no list of 'targets'", f"List some, as {_EXAMPLE}.")
    else:
        for i in range(len(listed)):
            entries += _entries(reader, listed, i, folder, [path, baseline or path], context)
    reader.finish()
    refuse_outputs_among([*filter(None, [baseline]), *(entry.file for entry in entries)])
    return Config(source.name, baseline, defaults, entries)


def _defaults(reader: FieldReader, node: Node, folder: str, context: _Context) -> Choices:
    fields = reader.known(mapping(node, "{tolerance: 1%}"), _PARSERS.keys())
    return _choices(reader, fields, folder, context)


def _choices(reader: FieldReader, fields: Fields, folder: str, context: _Context) -> Choices:
    choices = reader.get_all(fields, context.parsers)
    if "with" in choices:
        choices["with"] = [os.path.normpath(Path(folder, file)) for file in choices["with"]]
        refuse_outputs_among(choices["with"])
    return choices


def _entries(
    reader: FieldReader,
    listed: Items,
    index: int,
    folder: str,
    others: Sequence[str],
    context: _Context,
) -> list[_Entry]:
    """One entry for each file that a target's path names."""
    node, label, choices = listed[index], None, dict[str, object]()
    where: tuple[Items | Fields, str | int] = listed, index
    if isinstance(node, Fields):
        fields = reader.known(node, _TARGET_KEYS)
        label = reader.get(fields, "name", text)
        choices.update(_choices(reader, fields, folder, context))
        if "path" not in fields:
            if len(fields) == len(node):  # else an unknown key is the likely cause
                reader.fault(*where, "the target has no 'path'", f"Write {_EXAMPLE}.")
            return []
        node, where = fields["path"], (fields, "path")
    try:
        path = _path(node)
        files = context.expand(path, folder, others)
    except InputError as error:
        reader.report(*where, error)
        return []
    if label and is_pattern(path, folder):
        tails = [Path(os.path.relpath(file, folder or ".")).as_posix() for file in files]
        return [_Entry(f, f"{label}:{tail}", choices) for f, tail in zip(files, tails, strict=True)]
    return [_Entry(file, label, choices) for file in files]
