"""Exported PyTorch programs: the tensors of the graph, each freed after its last use."""

from collections.abc import Iterator
from heapq import nlargest

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.text import counted, listed, printable, quoted
from memplan.core.units import format_bytes
from memplan.formats.base import Bounds, Reading
from memplan.formats.pt2.archive import Json, damaged, parse_archive
from memplan.formats.pt2.graph import Scope, Walk, uses_of
from memplan.formats.pt2.nodes import tensors_in
from memplan.formats.pt2.symbols import Symbols
from memplan.spec.model import Note, Operator, ReadOptions, Spec

_WEIGHTS = ("parameter", "buffer", "tensor_constant")
_LINES = 3
_LONGEST_CODE = 100


def read(source: Source, options: ReadOptions) -> Reading:
    archive, place = source.parse(parse_archive), Place(source.name)
    try:
        symbols = Symbols(archive.program, options.symbols)
        walk = Walk(symbols, Bounds(options.bounds), place)
        spec = _spec(source.stem, archive.program["graph_module"], walk, symbols)
    except InputError as error:
        raise type(error).of([f._replace(place=f.place or place) for f in error.faults]) from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        lacks = f", at {quoted(str(error.args[0]))}" if isinstance(error, KeyError) else ""
        raise damaged(
            source, f"its graph lacks the structure that PyTorch writes{lacks}"
        ) from error
    return Reading(spec, bounds_used=walk.bounds_used)


def _spec(name: str, module: Json, walk: Walk, symbols: Symbols) -> Spec:
    scope, signature = Scope(module["graph"]), module["signature"]
    weights, buffers = {}, set()
    for entry in signature["input_specs"]:
        for kind in entry.keys() & set(_WEIGHTS):
            key, title = entry[kind]["arg"]["name"], entry[kind][f"{kind}_name"]
            weights[title] = walk.storage(scope, key, f"{title}").name
            walk.declare(weights[title], Lifespan.UNMANAGED)
            if kind == "buffer":
                buffers.add(weights[title])
    given = [key for key in tensors_in(scope.graph["inputs"]) if key not in scope.values]
    inputs = {key: walk.storage(scope, key, f"{key}").name for key in given}
    ops = walk.operators(scope)

    results: list[str] = []
    for entry, output in zip(signature["output_specs"], scope.graph["outputs"], strict=True):
        ((kind, details),) = entry.items()
        used = uses_of(scope.found(tensors_in([output])))
        if kind.endswith("_mutation"):
            owner = kind.removesuffix("_mutation")
            target = (inputs if owner == "user_input" else weights)[details[f"{owner}_name"]]
            walk.mutated.add(target)
            # PyTorch copies the new values back after the whole graph has run.
            ops.append(Operator(f"{target}/update", used, (target,), effects=True))
        results += used
    for state in (walk.mutated & {*weights.values()}) | (walk.given_to_custom & buffers):
        walk.declare(state, Lifespan.MAX)
    results += [name for name in inputs.values() if name in walk.mutated]
    return Spec(
        name,
        list(walk.requests.values()),
        [op._replace(effects=True) for op in ops] if walk.unknown else ops,
        list(inputs.values()),
        list(dict.fromkeys(results)),
        symbols=symbols.values,
        notes=list(_notes(walk, symbols)),
        unread_by_design=set(walk.requests),
    )


def _notes(walk: Walk, symbols: Symbols) -> Iterator[Note]:
    if walk.unknown:
        message = (
            f"memplan does not know {listed([quoted(name) for name in walk.unknown])}. The result "
            "of such an operator may be a view, so its operands stay live as long as the result. "
            "A buffer that a custom operator takes counts as written. Memory that the operator "
            "allocates for itself is not in the peak."
        )
        yield Note("unknown-operator", "warning", message)
    if symbols.at_most:
        values = listed([f"{printable(name)}={symbols.values[name]}" for name in symbols.at_most])
        message = (
            f"Dynamic dimensions are at their upper bounds: {values}. Use --set for other values."
        )
        yield Note("dynamic-shape", "info", message)
    if symbols.worst_cases:
        values = listed([f"{printable(name)}={n}" for name, n in symbols.worst_cases.items()])
        message = (
            f"The worst case is planned for sizes that depend on data: {values}. If you know a "
            "smaller limit, give it with --set."
        )
        yield Note("bounded", "info", message)
    message = (
        "The peak counts only the graph's tensors. Eager PyTorch takes more: kernels have scratch "
        "memory, and a tensor stays for as long as a Python variable refers to it."
    )
    if walk.fused_attention:
        largest = format_bytes(max(size for _, size in walk.fused_attention))
        message += (
            f" Attention is taken to be fused, in {counted(len(walk.fused_attention), 'place')}; "
            f"a runtime that splits it also needs its scores, up to {largest} each."
        )
    yield Note("graph-only", "info", message)
    yield from _source_notes(walk)


def _source_notes(walk: Walk) -> Iterator[Note]:
    """The lines of the model that make its largest tensors."""
    by_line: dict[Place, tuple[int, str]] = {}
    for name, node in walk.made_by.items():
        if node.place and (size := walk.requests[name].nbytes) > by_line.get(node.place, (0,))[0]:
            by_line[node.place] = size, name
    for place in nlargest(_LINES, by_line, key=lambda place: by_line[place][0]):
        size, name = by_line[place]
        code = printable(walk.made_by[name].code.strip())
        code = f"{code[:_LONGEST_CODE]}..." if len(code) > _LONGEST_CODE else code
        where = f"{printable(place.file)}:{place.line}"
        message = f"{quoted(name)}, {format_bytes(size)}, is made at {where}"
        yield Note("source", "info", f"{message}: {code}" if code else f"{message}.", (name,))
