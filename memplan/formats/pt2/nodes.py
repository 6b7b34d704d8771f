"""A node of an exported graph, as its JSON gives it."""

import re
from collections.abc import Iterable, Iterator

from memplan.core.errors import Place
from memplan.formats.pt2 import operators
from memplan.formats.pt2.archive import Json

_FRAME = re.compile(r'File "(.*)", line (\d{1,9}), in .*(?:\n +(?!File ")(.*))?')
_IN_PYTORCH = re.compile(r"[/\\]torch[/\\](?:nn|_\w+|functional\.py|export|fx|amp|utils)\b|^<")
_NO_TENSORS = (
    *("int", "float", "bool", "string", "none", "scalar", "memory", "layout", "device"),
    *("sym_", "graph", "custom_obj", "operator", "complex"),
)


def tensors_in(arguments: Iterable[Json]) -> Iterator[str]:
    """An argument is a mapping with one key, which tells its type."""
    for argument in arguments:
        ((key, value),) = argument.items()
        if key == "as_tensor":
            yield value["name"]
        elif key == "as_tensors":
            yield from (each["name"] for each in value)
        elif key == "as_nested_tensors":
            yield from (each["name"] for inner in value for each in inner)
        elif key == "as_optional_tensors":
            yield from tensors_in(value)
        elif key == "as_optional_tensor":
            yield from tensors_in([value])
        elif key == "as_string_to_argument":
            yield from tensors_in(value.values())
        elif not key.removeprefix("as_").startswith(_NO_TENSORS):
            raise KeyError(key)  # it might hold a tensor


def _numbers_in(arguments: Iterable[Json]) -> Iterator[str]:
    """The names of those that other nodes compute."""
    for argument in arguments:
        ((key, value),) = argument.items()
        for each in (value if isinstance(value, list) else [value]) if "sym_" in key else ():
            if "as_name" in each:
                yield each["as_name"]


class Node:
    def __init__(self, entry: Json) -> None:
        self._inputs = entry["inputs"]
        arguments = [each["arg"] for each in self._inputs]
        self.operands, self.numbers = list(tensors_in(arguments)), list(_numbers_in(arguments))
        self.results = list(tensors_in(entry["outputs"]))
        self.number_results = list(_numbers_in(entry["outputs"]))
        self.graphs = [each["as_graph"]["graph"] for each in arguments if "as_graph" in each]

        self.title: str = entry["target"].rpartition("ops.")[2].removesuffix(".default")
        self.namespace, _, rest = self.title.partition(".")
        kind, _, self._overload = rest.partition(".")
        self.kind = kind or self.namespace
        metadata = entry.get("metadata", {})
        modules = metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
        own = entry.get("name") or next(iter(self.results + self.number_results), self.kind)
        self.name = f"{modules[1]}/{own}" if len(modules) > 1 and modules[1] else f"{own}"

        frames = _FRAME.findall(metadata.get("stack_trace", ""))
        outside = [frame for frame in frames if not _IN_PYTORCH.search(frame[0])]
        file, line, self.code = (outside or frames or [("", "0", "")])[-1]
        self.place = Place(file, int(line)) if file else None

    def argument(self, name: str) -> object:
        """Its plain value; None if it is left at its default."""
        given = (each["arg"] for each in self._inputs if each["name"] == name)
        return next(iter(next(given, {"": None}).values()))

    def _operands_named(self, *names: str) -> list[str]:
        return list(tensors_in(each["arg"] for each in self._inputs if each["name"] in names))

    def named_results(self, name: str) -> list[tuple[str, str]]:
        """Each with its name in the graph, and in the spec."""
        if len(self.results) == 1:
            return [(self.results[0], name)]
        return [(key, f"{name}.{number}") for number, key in enumerate(self.results)]

    @property
    def _is_in_place(self) -> bool:
        is_augmented = self.kind in ("__iand__", "__ior__", "__ixor__")
        return is_augmented or (self.kind.endswith("_") and not self.kind.endswith("__"))

    @property
    def is_known(self) -> bool:
        if not self.operands and not self.results:
            return True
        if self.namespace != "aten":
            return self.namespace in operators.FRESH_NAMESPACES
        if self._is_in_place:
            return self.kind not in operators.REBINDING and not self.kind.startswith("_fused")
        lists = (operators.FRESH, operators.NUMBERS, operators.RESHAPES, operators.CONVERSIONS)
        is_listed = any(self.kind in names for names in (*lists, operators.DROPOUTS))
        return is_listed or self.kind.endswith("_copy")

    def changed(self) -> tuple[list[str], list[str]]:
        """The operands that it writes, and those of them that are its first results."""
        if not self.is_known:
            is_sure = self._is_in_place or not (self.results or self.number_results)
            return self.operands if is_sure else [], []
        if self._is_in_place:
            first = list(tensors_in(each["arg"] for each in self._inputs[:1]))
            return first, first
        if self.kind in operators.NORMS:
            flags = (self.argument("training"), self.argument("use_input_stats"))
            if False not in flags:
                return self._operands_named("running_mean", "running_var"), []
        out = self._operands_named("out")
        if self.results and operators.OUT_OVERLOAD.search(self._overload):
            out = self.operands[-len(self.results) :]
        return out, out

    @property
    def has_effects(self) -> bool:
        """Whether it checks something or may draw random numbers."""
        is_random = self.kind in operators.RANDOM or self.kind in operators.DROPOUTS
        is_random = is_random or bool(self.argument("dropout_p") or self.argument("dropout"))
        return is_random or self._is_in_place or not (self.results or self.number_results)
