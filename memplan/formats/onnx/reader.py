"""ONNX models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place
from memplan.core.files import Source
from memplan.core.text import counted, listed, quoted
from memplan.core.units import format_bytes
from memplan.formats.base import Reading
from memplan.formats.onnx.graph import Graph, Model, parse_model
from memplan.formats.onnx.rules import NEWEST_OPSET
from memplan.formats.onnx.rules.call import Convention
from memplan.formats.onnx.sizes import Sizes, WhyUnknown
from memplan.formats.onnx.symbols import Symbols
from memplan.formats.onnx.values import INT64, Kind
from memplan.formats.onnx.walk import LONGEST_SHAPE, CannotRunError, Walk
from memplan.formats.onnx.widening import widening_notes
from memplan.spec.model import Note, Operator, ReadOptions, Spec, number_steps
from memplan.spec.tensors import TensorRequest

_ALIGNMENT = 16


def read(source: Source, options: ReadOptions) -> Reading:
    try:
        model = source.parse(parse_model)
        spec = _larger_spec(source.stem, model, options)
    except InputError as error:
        placed = [fault._replace(place=Place(source.name)) for fault in error.faults]
        raise type(error).of(placed) from error
    spec = replace(spec, companions=_weight_files(source, model))
    # A bound that matches nothing has been refused.
    return Reading(spec, bounds_used=options.bounds)


def _weight_files(source: Source, model: Model) -> tuple[Path, ...]:
    """Whether or not they exist. Those of a linked model may be beside either end of the link."""
    path = Path(source.name)
    folders = [path.parent, *([path.resolve().parent] if path.is_symlink() else [])]
    names = [name for name in model.weight_locations if name and "\0" not in name]
    return tuple(dict.fromkeys(folder / name for folder in folders for name in names))


def _larger_spec(name: str, model: Model, options: ReadOptions) -> Spec:
    """Each tensor at the larger of its sizes in ONNX Runtime and by the standard.

    Where they differ, the whole model is sized both ways. Later nodes may fit only one of the two,
    and then the model can only run that way.
    """
    specs, failures, disputed = [], [], dict[str, None]()
    for convention in (Convention("runtime"), Convention("standard")):
        try:
            specs.append(_spec(name, model, options, convention))
        except CannotRunError as error:
            failures.append(error)
        disputed |= convention.disputed
        if not disputed:
            break
    if not specs:
        raise failures[0]
    if len(specs) == 1:
        return specs[0]
    spec, other = specs
    if spec.ops == other.ops and [t.name for t in spec.tensors] == [t.name for t in other.tensors]:
        pairs = zip(spec.tensors, other.tensors, strict=True)
        spec = replace(spec, tensors=[max(pair, key=lambda t: t.nbytes) for pair in pairs])
    else:  # the difference decides a branch
        spec = _spec(name, model, options, Convention("either"))
    message = (
        "The standard and ONNX Runtime give different dims for the result of "
        f"{listed([*map(quoted, disputed)], 3)}. Each tensor has room for the larger."
    )
    return replace(spec, notes=[*spec.notes, Note("runtimes-differ", "info", message)])


def _spec(name: str, model: Model, options: ReadOptions, convention: Convention) -> Spec:
    graph, symbols = model.graph, Symbols(model, options.symbols)
    sizes = Sizes(model, symbols, options.bounds)
    walk = Walk(model, sizes, convention)
    for given in graph.inputs:
        walk.define(given, symbols.input(given), WhyUnknown("is not stated in the file"))
    ops = _with_hidden_order(graph, walk.run(graph))

    steps = [step.op for step in number_steps(ops)]
    planned = list(dict.fromkeys((*graph.inputs, *(name for op in steps for name in op.writes))))
    if faults := list(sizes.faults(planned)):
        raise InputError.of([*_unread_shapes(model), *faults][:MAX_FAULTS])
    used = dict.fromkeys((*(name for op in steps for name in op.reads), *graph.outputs))
    constants = [
        sizes.constant(name, walk.values[name])
        for name in used
        if walk.values[name].kind == Kind.CONSTANT
    ]
    return Spec(
        name,
        [*(sizes.request(name, walk.values[name]) for name in planned), *constants],
        ops,
        graph.inputs,
        tuple(dict.fromkeys(graph.outputs)),
        _ALIGNMENT,
        symbols=dict(sorted(symbols.values.items())),
        notes=[
            *sizes.notes(planned),
            *_folding_notes(model, ops, constants),
            *_age_notes(graph),
            *widening_notes(graph, walk.values),
            *walk.defaults.notes(),
        ],
        unread_by_design=set(planned).difference(used).intersection(_used_by_nodes(graph)),
    )


def _used_by_nodes(graph: Graph) -> Iterator[str]:
    """A node that takes only a tensor's dims is folded away, as is a branch that is not taken."""
    for node in graph.nodes:
        yield from node.uses
        for body in node.bodies.values():
            yield from _used_by_nodes(body)


def _unread_shapes(model: Model) -> Iterator[Fault]:
    names = [
        quoted(name)
        for name, value in model.weights.items()
        if value.element == INT64 and value.count <= LONGEST_SHAPE and value.contents is None
    ]
    if names:
        yield Fault(
            f"sizes may depend on {listed(names, 3)}, which the model keeps in an external file "
            "that memplan does not read",
            "Save the model with its small tensors inside: size_threshold=1024 in onnx.save().",
        )


def _with_hidden_order(graph: Graph, ops: Sequence[Operator]) -> list[Operator]:
    """An operator that takes a tensor's dims through folded nodes must still follow its maker."""
    by_position = {op.origin: op for op in ops}
    makers: dict[str, dict[str, None]] = {}
    ordered = []
    for node in graph.nodes:
        needed = {maker: None for name in node.uses for maker in makers.get(name, ())}
        if op := by_position.get(node.position):
            plain = {maker for name in op.reads if name in makers for maker in makers[name]}
            ordered.append(op._replace(after=tuple(name for name in needed if name not in plain)))
        makers |= dict.fromkeys(node.outputs, {op.name: None} if op else needed)
    return ordered


def _age_notes(graph: Graph) -> Iterator[Note]:
    version = max((node.version for node in graph.nodes if "." not in node.op), default=0)
    if version > NEWEST_OPSET:
        message = (
            f"The model uses operator set {version}, and is sized by the rules of set "
            f"{NEWEST_OPSET}. An operator that has changed since may be sized wrongly."
        )
        yield Note("newer-opset", "warning", message)


def _folding_notes(
    model: Model, ops: Sequence[Operator], constants: Sequence[TensorRequest]
) -> Iterator[Note]:
    running = {op.origin for op in ops}
    folded = [n for n in model.graph.nodes if n.position not in running and n.op != "Constant"]
    if folded:
        message = (
            f"The plan gives no memory to {counted(len(folded), 'operator')} whose results depend "
            "only on shapes or weights."
        )
        results = {name for node in folded for name in node.outputs}
        if computed := sum(request.nbytes for request in constants if request.name in results):
            message += (
                f" They compute {format_bytes(computed)} of the constants; a runtime that does "
                "not fold them needs memory for those too."
            )
        yield Note("folded", "info", message)
