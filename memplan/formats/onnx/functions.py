"""Local functions, replaced by their nodes as a runtime does.

The `onnx` package's inliner is not used: it loses the default values of attributes.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count

from memplan.core.errors import LimitError
from memplan.core.limits import MAX_NESTING, MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.onnx.protos import Proto, corrupt, messages, subgraphs, text

_Key = tuple[str, str, str]


def inline(model: Proto) -> None:
    if not model.functions:
        return
    inliner = _Inliner(model)
    if inliner.size(model.graph, ()) > MAX_TENSORS:
        raise LimitError(
            f"the local functions expand to more than {MAX_TENSORS:,} operators",
            "Plan the model in parts.",
        )
    inliner.expand(model.graph, 0)
    for function in model.functions:
        named = {entry.domain for entry in model.opset_import}
        model.opset_import.extend(e for e in function.opset_import if e.domain not in named)
    del model.functions[:]


def _key(node: Proto) -> _Key:
    return node.domain, node.op_type, node.overload


class _Inliner:
    def __init__(self, model: Proto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._sizes: dict[_Key, int] = {}
        self._calls = count(1)

    def size(self, graph: Proto, callers: tuple[_Key, ...]) -> int:
        """The nodes of a graph or function, once it is expanded."""
        size = len(graph.node)
        for node in graph.node:
            size += sum(self.size(body, (*callers, _key(node))) for _, body in subgraphs(node))
            if (key := _key(node)) in self._functions:
                if key not in self._sizes:
                    if len(callers) >= MAX_NESTING:
                        raise corrupt("a local function calls itself, or nests too deeply")
                    self._sizes[key] = self.size(self._functions[key], (*callers, key))
                size += self._sizes[key]
        return size

    def expand(self, graph: Proto, depth: int) -> None:
        nodes = [inner for node in graph.node for inner in self._expanded(node, depth)]
        del graph.node[:]
        graph.node.extend(nodes)

    def _expanded(self, node: Proto, depth: int) -> Iterator[Proto]:
        if depth > MAX_NESTING:
            raise corrupt("its functions and bodies nest too deeply")
        if _key(node) in self._functions:
            for inner in self._called(node, self._functions[_key(node)]):
                yield from self._expanded(inner, depth + 1)
        else:
            for _, body in subgraphs(node):
                self.expand(body, depth + 1)
            yield node

    def _called(self, call: Proto, function: Proto) -> Iterator[Proto]:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise corrupt(f"a call of {quoted(text(call.op_type))} has too many arguments")
        prefix = f"{text(call.name or call.op_type)}@{next(self._calls)}/"
        names = {"": ""} | dict.fromkeys(function.input, "")
        names |= zip(function.input, map(text, call.input), strict=False)
        copies = []
        for formal, actual in zip(function.output, map(text, call.output), strict=False):
            if actual and formal in names:  # it hands back an input, or one result twice
                copies.append(messages().NodeProto(op_type="Identity", output=[actual]))
                copies[-1].input.append(names[formal])
            elif actual:
                names[formal] = actual
        attributes = {given.name: given for given in (*function.attribute_proto, *call.attribute)}
        for template in function.node:
            node = messages().NodeProto()
            node.CopyFrom(template)
            _bind(node, lambda name: names.get(name, prefix + text(name)), attributes)
            node.name = prefix + text(node.name) if node.name else ""
            yield node
        yield from copies


def _bind(node: Proto, rename: Callable[[str], str], attributes: Mapping[str, Proto]) -> None:
    node.input[:], node.output[:] = [*map(rename, node.input)], [*map(rename, node.output)]
    for _, body in subgraphs(node):
        sparse = (tensor.values for tensor in body.sparse_initializer)
        for named in (*body.input, *body.output, *body.value_info, *body.initializer, *sparse):
            named.name = rename(named.name)
        for inner in body.node:
            _bind(inner, rename, attributes)
    for i, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in attributes:
            name = text(attribute.name)
            attribute.CopyFrom(attributes[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[i]
