"""Finding the functions in IREE's log, as they were just before their slices were laid out."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import quoted

PACK = "stream.resource.pack"
MAKE_LOG = (
    "Run iree-compile with --compile-to=stream --mlir-print-ir-before=iree-stream-layout-slices, "
    "and save its standard error, as in 2> packs.log."
)
COMPILE_MLIR = f"Give the log of its compiler, or the model that it came from. {MAKE_LOG}"

_HEADER = re.compile(r"// -+// IR Dump (\w+ \S+)")
_FUNCTION = re.compile(
    r"(?P<indent> *)(?:util\.initializer|(?:\w+\.)?func (?P<visibility>\w+ )?"
    r'@(?P<name>"[^"]*"|[\w$.-]+)).*\{'
)
_RUNS_IN_THE_COMPILER = re.compile(r"jit_eval(_\d+)?")


class Function(NamedTuple):
    name: str
    """Empty for an initializer."""
    is_public: bool
    lines: tuple[str, ...]
    """Those of its body, without the function's own indentation."""
    place: Place
    printed_at: str
    """The start of the header above it, such as `Before LayoutSlicesPass`; empty if none is."""

    def has(self, *operations: str) -> bool:
        return any(operation in line for line in self.lines for operation in operations)


def find_functions(source: Source) -> list[Function]:
    """Those that allocate memory when the program runs, each once, in the order of their names.

    IREE compiles functions in parallel, so their order in the log changes from run to run.
    """
    printed = list(_printed_functions(source))
    before = [each for each in printed if each.printed_at.startswith("Before LayoutSlices")]
    if not before:
        with_packs = [each for each in printed if each.has(f"= {PACK}")]
        if not with_packs:
            raise InputError(f"this MLIR has no {PACK} to read", COMPILE_MLIR, Place(source.name))
        before = [each for each in printed if each.printed_at == with_packs[-1].printed_at]
    before = [each for each in before if not _RUNS_IN_THE_COMPILER.fullmatch(each.name)]

    versions = defaultdict[str, dict[tuple[str, ...], Function]](dict)
    for each in before:
        if each.has(PACK, "stream.resource.alloc", "stream.cmd.execute"):
            versions[each.name].setdefault(each.lines, each)
    for each in before:  # some releases also run the pass earlier, before anything is allocated
        if each.is_public and each.name not in versions and each.has("stream.async.dispatch"):
            cause = f"the log ends before IREE allocated the memory of {quoted(each.name)}"
            raise InputError(cause, f"It may be cut short. {MAKE_LOG}", each.place)
    if not any(each.name for each in before):
        cause = "the log has none of the program's functions"
        raise InputError(cause, f"It may be cut short. {MAKE_LOG}", Place(source.name))
    return [each for name in sorted(versions) for each in _chosen(list(versions[name].values()))]


def _chosen(versions: list[Function]) -> list[Function]:
    """A log of whole modules also shows a function after its packs are gone."""
    if not versions[0].name:
        return versions
    first, *others = [each for each in versions if each.has(PACK)] or versions
    if others:
        cause = f"the log holds two different compilations of {quoted(first.name)}"
        raise InputError(cause, "Write each compilation to a file of its own.", others[0].place)
    return [first]


def _printed_functions(source: Source) -> Iterator[Function]:
    lines, printed_at = enumerate(map(str.rstrip, source.text().split("\n")), 1), ""
    for number, line in lines:
        if header := _HEADER.search(line):
            printed_at = header[1]
        elif start := _FUNCTION.fullmatch(line):
            indent, name, body = start["indent"], (start["name"] or "").strip('"'), []
            place = Place(source.name, number)
            for _, inner in lines:
                if re.match(r"\}(?: loc\(|$)", inner[len(indent) :]) or _HEADER.search(inner):
                    break
                body.append(inner[len(indent) :])
            else:
                inner = ""
            if not inner.startswith(indent + "}"):
                cause = f"the log is cut short inside {quoted(name or 'initializer')}"
                raise InputError(cause, MAKE_LOG, place)
            is_public = bool(name) and start["visibility"] in (None, "public ")
            yield Function(name, is_public, tuple(body), place, printed_at)
