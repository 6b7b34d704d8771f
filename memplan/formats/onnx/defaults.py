"""Finding the initializers that the caller may override and that decide a size or a branch.

The model is planned with their values in the file. Here those values are traced through the shape
arithmetic, and a node's rule is asked again without them: if its answer changes, they decide it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.core.text import listed, quoted
from memplan.formats.onnx import rules
from memplan.formats.onnx.graph import Model
from memplan.formats.onnx.rules.call import Call, InvalidNodeError
from memplan.formats.onnx.values import Value, outline
from memplan.spec.model import Note


class Defaults:
    def __init__(self, model: Model) -> None:
        self._sources = {name: {name} for name in model.defaults}
        """By value, the initializers that its contents come from."""
        self._resizable = {
            name for name in model.defaults if model.declared[name].dims != model.weights[name].dims
        }
        self._decided: dict[str, str] = {}
        """By initializer, the first thing that it decides."""

    def enter(self, call: Call) -> None:
        """Call this before a node's bodies are followed: a loop's counter rises to its count."""
        node = call.node
        if node.op == "Loop" and call.has(0) and node.inputs[0] in self._sources:
            self._sources[node.bodies["body"].inputs[0]] = self._sources[node.inputs[0]]

    def record(self, call: Call, results: Sequence[Value]) -> None:
        node = call.node
        if not self._sources or not (traced := [n for n in node.uses if n in self._sources]):
            return
        what = f"the size of what {quoted(node.name)} writes"
        for name in self._resizable.intersection(traced):
            self._decided.setdefault(name, what)
        if node.op == "If":
            what = f"which branch of {quoted(node.name)} runs"
        for name in traced:
            if name in node.inputs and _decides(call, name, results):
                for source in self._sources[name]:
                    self._decided.setdefault(source, what)
        if node.op not in rules.MEASURING:
            sources = {source for name in traced for source in self._sources[name]}
            for name, result in zip(node.outputs, results, strict=True):
                if name and result.contents is not None:
                    self._sources[name] = sources

    def notes(self) -> Iterator[Note]:
        if names := sorted(self._decided):
            shown = [f"{quoted(name)} decides {self._decided[name]}" for name in names]
            message = (
                "An initializer that is also an input is only a default, which the caller may "
                f"override: {listed(shown, 3)}. The plan holds only for the values in the file."
            )
            yield Note("default-input", "warning", message)


def _decides(call: Call, name: str, results: Sequence[Value]) -> bool:
    """Whether the contents of that input decide the node's branch or the dims of its results."""
    node = call.node
    if call.arg(node.inputs.index(name)).contents is None:
        return False
    if node.op == "If":
        return call.arg().known is not None
    if node.op == "Loop":  # its count matters if it stacks results, or what it carries changes
        carried = [outline(arg) for arg in call.args[2:] if arg]
        return name == node.inputs[0] and list(map(outline, results)) != carried
    if node.bodies:
        return False
    args = [
        replace(arg, contents=None, ceiling=None) if arg and given == name else arg
        for given, arg in zip(node.inputs, call.args, strict=True)
    ]
    try:
        without = rules.results_of(call._replace(args=args))
    except InvalidNodeError:
        return True
    return without is not None and list(map(outline, without)) != list(map(outline, results))
