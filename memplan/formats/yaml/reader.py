"""Specs in YAML or JSON."""

from collections.abc import Container, Iterator
from contextlib import closing
from typing import Any

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.lifespans import parse_lifespan
from memplan.core.text import quoted
from memplan.formats.base import EMPTY, Reading
from memplan.formats.text.document import Document
from memplan.formats.text.fields import (
    SYNONYMS,
    FieldReader,
    Parsers,
    boolean,
    choice,
    mapping,
    require_version,
    text,
)
from memplan.formats.text.tree import Fields, Items, Node
from memplan.formats.yaml.entries import Entries
from memplan.formats.yaml.graph import OPERATOR_KEYS, OperatorReader, layer_steps, read_layers
from memplan.formats.yaml.oversize import refuse_too_many_tensors
from memplan.formats.yaml.scope import Scope
from memplan.formats.yaml.tensors import TENSOR_KEYS, TensorReader
from memplan.formats.yaml.values import Values
from memplan.spec.model import ConstantsAndState, Note, Phase, ReadOptions, Spec
from memplan.spec.tensors import PoolSpec

SPEC_VERSION = 1
SPEC_KEYS = frozenset(
    {"$schema", "version", "name", "symbols", "alignment", "window", "keep", "pools"}
    | {"tensors", "inputs", "outputs", "ops", "layers", "phases", "step_names", "trim"}
    | {"unread", "runtime", "left_to_runtime", "residents", "notes", "lookahead"}
)
POOL_KEYS = frozenset({"name", "capacity", "alignment", "pad_to", "base", "when"})
NOTE_KEYS = frozenset({*Note._fields, "when"})
RESIDENT_KEYS = frozenset(ConstantsAndState._fields)

_LISTS = {"tensors", "ops", "layers", "pools", "notes", "inputs", "outputs", "keep", "unread"}
_LISTS |= {"left_to_runtime"}
_NULLABLE = (SPEC_KEYS | POOL_KEYS | TENSOR_KEYS | OPERATOR_KEYS | {"start", *SYNONYMS}) - {
    *("name", "extend", "view", "in_place", "pool", "until", "when", "frees", "module"),
    *("inputs", "outputs", "keep", "unread", "left_to_runtime", "reads", "writes", "after"),
    *("input", "output"),
}
"""The keys that YAML's null leaves unset. For the others it is a name like any other."""
_SCALES_NOT_COUNTED = Note(
    "scales-not-counted",
    "info",
    "QINT8, QINT4 and their kin count the elements alone. NNTrainer also stores scales with such "
    "a tensor: for QINT8, 4 bytes for each column. To count them, give the tensor a 'size'.",
)


def read(source: Source, options: ReadOptions) -> Reading:
    refuse_too_many_tensors(source, options.symbols)
    with closing(Document(source, _NULLABLE, ("tensors", "ops", "operators"))) as document:
        return _SpecReader(document, options).read(source.stem)


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


class _SpecReader:
    def __init__(self, document: Document, options: ReadOptions) -> None:
        self._reader = FieldReader(document)
        self._scope = Scope(self._reader, options.symbols)
        self._values = Values(document, self._scope)
        self._entries = Entries(self._reader, self._scope, self._values)
        self._tools = self._reader, self._values, self._entries
        self._tensors = TensorReader(*self._tools)
        self._reported: set[str] = set()

    def read(self, default_name: str) -> Reading:
        reader, entries = self._reader, self._entries
        require_version(reader, "spec", SPEC_VERSION)
        top = reader.top(SPEC_KEYS, "'tensors:'")
        reader.get(top, "symbols", self._scope.declare)
        for key in filter(_LISTS.__contains__, top):
            entries.check_size(top[key], are_tensors=key == "tensors")
        found = {"name": default_name, **self._layers(top)}

        entries.losses = 0
        reader.get(top, "tensors", self._tensors.read)
        is_empty = isinstance(listed := top.get("tensors"), Items) and not listed
        if not self._tensors.index and not reader.failures and not is_empty:
            reader.fault(top, "tensors", "the spec has no tensors", "List them under 'tensors'.")
        tensors_lost = entries.losses or "tensors" not in top
        entries.losses = int(tensors_lost)
        found |= self._graph(top)
        found["unread_by_design"] = frozenset(reader.get(top, "unread", self._tensor_names) or ())
        left = reader.get(top, "left_to_runtime", self._tensor_names)
        found["left_to_runtime"] = frozenset(left or ())
        found |= reader.get_all(top, self._settings())
        found |= self._pools_and_tensors(top)
        if is_empty and EMPTY not in found.setdefault("notes", []):
            found["notes"].append(EMPTY)
        if self._values.has_nntrainer_qint:
            found.setdefault("notes", []).append(_SCALES_NOT_COUNTED)

        if reader.failures:  # a faulty value may have been left before its last symbol
            self._scope.mention(self._scope.overrides_in(reader.document.text))
        self._reported.update(self._tensors.faulty)
        reported: Container[str] = _Everything() if tensors_lost else self._reported
        self._tensors.index.clear()  # the reader's cycles would keep it alive
        return Reading(Spec(symbols=self._scope.used(), **found), reader.faults(), reported)

    def _layers(self, top: Fields) -> dict[str, Any]:
        self._entries.losses = 0
        layers = self._reader.get(top, "layers", lambda node: read_layers(node, *self._tools))
        steps = list(layer_steps(layers or {}))
        self._scope.steps = {name: step for name, step, _ in steps}
        self._scope.steps_lost = "layers" in top and (layers is None or self._entries.losses > 0)
        return {
            "phases": [Phase(step, step, kind) for _, step, kind in steps],
            "step_names": {step: name for name, step, _ in steps},
        }

    def _graph(self, top: Fields) -> dict[str, Any]:
        reader, failures = self._reader, self._reader.failures
        found = reader.get_all(top, {"inputs": self._tensor_names, "outputs": self._tensor_names})
        found |= reader.get_all(top, {"ops": OperatorReader(*self._tools).read})
        maybe_misspelt = "ops" not in top and len(top) < len(reader.document.root)
        if reader.failures > failures or maybe_misspelt:
            self._reported.update(self._tensors.index)  # what should give them orders is faulty
        return found

    def _settings(self) -> Parsers:
        return {
            "name": self._values.name,
            "alignment": self._values.alignment,
            "window": self._values.window,
            "keep": self._entries.names,
            "trim": boolean,
            "lookahead": self._values.count,
            "phases": lambda node: list(self._phases(node)),
            "step_names": self._step_names,
            "runtime": choice("tflm"),
            "residents": self._residents,
            "notes": lambda node: list(self._notes(node)),
        }

    def _pools_and_tensors(self, top: Fields) -> dict[str, Any]:
        self._entries.losses = 0
        pools = self._reader.get(top, "pools", self._pools) or [PoolSpec()]
        tensors = self._tensors.tensors()
        if self._entries.losses:  # a pool that a tensor names may be among those lost
            tensors = tensors.without("pools")
        return {"pools": pools, "tensors": tensors}

    def _tensor_names(self, node: Node) -> tuple[str, ...]:
        names = self._entries.names(node)
        for i, name in enumerate(names):
            try:
                self._tensors.find(name)
            except InputError as error:
                self._reported.update(names)
                if not isinstance(node, Items) or len(node) != len(names):
                    raise
                self._reader.report(node, i, error)
        return names

    def _phases(self, node: Node) -> Iterator[Phase]:
        phases = mapping(node, "{forward: [0, 2], backward: [3, 11]}")
        for name, steps in phases.items():
            several = isinstance(steps, Items) and Items in map(type, steps)
            try:
                lifespan = parse_lifespan(name)
                for pair in steps if several else [steps]:
                    yield Phase(*self._values.step_range(pair), lifespan)
            except InputError as error:
                self._reader.report(phases, name, error)

    def _step_names(self, node: Node) -> dict[int, str]:
        names = mapping(node, "{0: load, 1: conv}")
        return {self._values.count(step): self._values.name(name) for step, name in names.items()}

    def _residents(self, node: Node) -> ConstantsAndState:
        fields = self._reader.known(mapping(node, "{constant_bytes: 4096}"), RESIDENT_KEYS)
        sizes = (
            self._reader.get(fields, key, self._values.size) for key in ConstantsAndState._fields
        )
        return ConstantsAndState(*(size or 0 for size in sizes))

    def _notes(self, node: Node) -> Iterator[Note]:
        example = "{code: dma, severity: warning, message: Needs channel 2.}"
        parsers: Parsers = {
            "code": text,
            "severity": choice("error", "warning", "info"),
            "message": self._values.name,
            "tensors": self._tensor_names,
        }
        for fields, sound_keys in self._entries.mappings(node, NOTE_KEYS, example):
            found = self._reader.get_all(fields, parsers)
            if found.keys() >= {"code", "severity", "message"}:
                yield Note(**found)
            elif sound_keys and found.keys() >= fields.keys() & parsers.keys():
                cause = "a note needs a 'code', a 'severity' and a 'message'"
                self._reader.fault(fields, None, cause, f"Write {example}.")

    def _pools(self, node: Node) -> list[PoolSpec]:
        example, values = "{name: sram, capacity: 64 KiB}", self._values
        parsers: Parsers = {
            "name": values.name,
            "capacity": values.size,
            "alignment": values.alignment,
            "pad_to": values.alignment,
            "base": values.size,
        }
        pools: dict[str, PoolSpec] = {}
        for fields, sound_keys in self._entries.mappings(node, POOL_KEYS, example):
            found = self._reader.get_all(fields, parsers)
            if "name" not in found:
                self._entries.losses += 1
                if sound_keys and "name" not in fields:
                    self._reader.fault(fields, None, "a pool has no 'name'", f"Write {example}.")
            elif found["name"] in pools:
                cause = f"duplicate pool {quoted(found['name'])}"
                self._reader.fault(fields, "name", cause, "Give each pool a name of its own.")
            else:
                pools[found["name"]] = PoolSpec(**found)
        return list(pools.values())
