"""Specs in YAML or JSON."""

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.lifespans import parse_lifespan
from memplan.core.text import quoted
from memplan.pool.request import PoolSpec
from memplan.spec.document import Document, Fields, Items, Node
from memplan.spec.fields import FieldReader, choice, text
from memplan.spec.model import Note, Phase, ReadOptions, Spec
from memplan.spec.readers import Reading
from memplan.spec.readers.yaml.entries import Entries
from memplan.spec.readers.yaml.layers import layer_steps, read_layers
from memplan.spec.readers.yaml.operators import OperatorReader
from memplan.spec.readers.yaml.scope import Scope
from memplan.spec.readers.yaml.tensors import TensorReader
from memplan.spec.readers.yaml.values import Values

SPEC_VERSION = 1
SPEC_KEYS = frozenset(
    {"version", "name", "symbols", "alignment", "window", "phases", "layers", "pools"}
    | {"tensors", "inputs", "outputs", "ops", "$schema", "keep", "runtime", "notes", "step_names"}
)
POOL_KEYS = frozenset({"name", "capacity", "alignment", "pad_to", "when"})


def read(source: Source, options: ReadOptions) -> Reading:
    return _SpecReader(Document(source), options).read(source.stem)


class _SpecReader:
    def __init__(self, document: Document, options: ReadOptions) -> None:
        self._reader = FieldReader(document)
        self._scope = Scope(self._reader, options.symbols)
        self._values = Values(document, self._scope)
        self._entries = Entries(self._reader, self._scope, self._values)
        self._tools = self._reader, self._values, self._entries

    def read(self, default_name: str) -> Reading:
        reader, values, get = self._reader, self._values, self._reader.get
        _check_version(reader)
        top = reader.top(SPEC_KEYS, "'tensors:'")
        get(top, "symbols", self._scope.declare)
        steps = [*layer_steps(get(top, "layers", lambda n: read_layers(n, *self._tools)) or {})]
        self._scope.steps = {name: step for name, step, _ in steps}

        tensors, operators = TensorReader(*self._tools), OperatorReader(*self._tools)
        get(top, "tensors", tensors.read)
        if not tensors.tensors and not reader.failures:
            reader.fault(top, "tensors", "the spec has no tensors", "List them under 'tensors'.")
        failures = reader.failures
        spec = Spec(
            name=get(top, "name", values.name) or default_name,
            tensors=list(tensors.tensors.values()),
            ops=get(top, "ops", operators.read) or (),
            inputs=get(top, "inputs", operators.names) or (),
            outputs=get(top, "outputs", operators.names) or (),
            alignment=get(top, "alignment", values.alignment),
            pools=get(top, "pools", self._pools) or (PoolSpec(),),
            window=get(top, "window", values.window),
            phases=get(top, "phases", self._phases) or [Phase(s, s, kind) for _, s, kind in steps],
            step_names=get(top, "step_names", self._step_names)
            or {s: name for name, s, _ in steps},
            keep=get(top, "keep", operators.names) or (),
            runtime=get(top, "runtime", choice("tflm")) or "",
            notes=get(top, "notes", lambda node: self._notes(node, operators)) or (),
            symbols=dict(sorted(self._scope.symbols.items())),
        )
        if reader.failures > failures or len(top) < len(reader.document.root):
            tensors.excused.update(tensors.tensors)  # what should give them orders is faulty
        if not tensors.tensors and reader.failures:
            raise InputError.of(reader.faults())
        top.clear()  # the tree is large, and the readers' cycles would keep it alive
        return Reading(spec, reader.faults(), tensors.excused)

    def _phases(self, node: Node) -> list[Phase]:
        if not isinstance(node, Fields):
            raise InputError("this is not a mapping", "Write {forward: [0, 2], backward: [3, 11]}.")
        phases = []
        for name, steps in node.items():
            try:
                nested = isinstance(steps, Items) and steps and isinstance(steps[0], Items)
                for pair in steps if nested else [steps]:
                    phases.append(Phase(*self._values.step_range(pair), parse_lifespan(name)))
            except InputError as error:
                self._reader.report(node, name, error)
        return phases

    def _step_names(self, node: Node) -> dict[int, str]:
        if not isinstance(node, Fields):
            raise InputError("this is not a mapping", "Write {0: load, 1: conv}.")
        return {self._values.count(step): self._values.name(name) for step, name in node.items()}

    def _notes(self, node: Node, operators: OperatorReader) -> list[Note]:
        get, severity = self._reader.get, choice("error", "warning", "info")
        return [
            Note(
                get(n, "code", text),
                get(n, "severity", severity),
                get(n, "message", text),
                get(n, "tensors", operators.names) or (),
            )
            for n in node
        ]

    def _pools(self, node: Node) -> list[PoolSpec]:
        reader, values, pools = self._reader, self._values, dict[str, PoolSpec]()
        for container, key, entry in self._entries.of(node):
            remedy = "Give each pool a name of its own, as in {name: sram, capacity: 64 KiB}."
            if not isinstance(entry, Fields):
                reader.fault(container, key, "a pool must be a mapping", remedy)
                continue
            fields = reader.known(entry, POOL_KEYS)
            name = key if isinstance(key, str) else reader.get(fields, "name", values.name)
            if not name or name in pools:
                cause = f"duplicate pool {quoted(name)}" if name else "a pool has no 'name'"
                reader.fault(container, key, cause, remedy)
                continue
            pools[name] = PoolSpec(
                name,
                reader.get(fields, "capacity", values.size),
                reader.get(fields, "alignment", values.alignment),
                reader.get(fields, "pad_to", values.alignment) or 1,
            )
        return list(pools.values())


def _check_version(reader: FieldReader) -> None:
    """A newer format may have any keys, so say only that it is newer."""
    root = reader.document.root
    if not isinstance(root, Fields):
        return
    for key, value in root.items():
        if key.strip().lower() == "version" and str(value).strip() not in ("1", "1.0"):
            reader.fault(
                root,
                key,
                f"the spec has version {quoted(str(value))}; this memplan reads {SPEC_VERSION}",
                f"Upgrade memplan, or write 'version: {SPEC_VERSION}'.",
            )
            raise InputError.of(reader.faults())
