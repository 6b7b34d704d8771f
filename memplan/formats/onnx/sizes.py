"""The bytes of each planned tensor: exact, bounded by `--bound`, or following from a bound."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.core.dtypes import DTYPES
from memplan.core.errors import Fault, suggest
from memplan.core.lifespans import Lifespan
from memplan.core.text import counted, listed, quoted
from memplan.core.units import format_bytes, format_exact
from memplan.formats.base import Bounds, bound_remedy
from memplan.formats.onnx.graph import Model
from memplan.formats.onnx.symbols import Symbols
from memplan.formats.onnx.tensors import Declared
from memplan.formats.onnx.values import (
    ELEMENTS,
    STRING,
    UNTYPED,
    Upto,
    Value,
    describe,
    most,
)
from memplan.spec.model import Note
from memplan.spec.tensors import TensorRequest

_USELESS_LIMIT = 1 << 40
"""A worst case of this many bytes says nothing. A `while` loop, for one, allows 2^63 rounds."""


class WhyUnknown(NamedTuple):
    """Why a size may be unknown."""

    reason: str
    """Completes "the size of x"."""
    is_chosen_by_data: bool = False
    """Whether this operator's data decides the size. A bound then stands even above the worst
    case. A tensor that only inherits its uncertainty takes the smaller of the two."""
    is_static: bool = False
    """Whether the dims that the file declares, once confirmed, are exact rather than limits."""


class _Size(NamedTuple):
    nbytes: int
    is_given: bool = False
    fault: Fault | None = None
    warning: str = ""
    is_chosen_by_data: bool = False


class Sizes:
    def __init__(self, model: Model, symbols: Symbols, bounds: Mapping[str, int]) -> None:
        self._model, self._symbols, self._bounds = model, symbols, Bounds(bounds)
        self._inexact: dict[str, _Size] = {}

    def apply_bound(self, name: str, value: Value, why: WhyUnknown) -> Value:
        """The value with its bound applied. A loop sizes one name again; the last time counts."""
        self._inexact.pop(name, None)
        if value.is_exact and value.element in ELEMENTS:
            return value
        if value.unsized:
            self._inexact[name] = _Size(0)
            return value
        stated = self._symbols.resolved(self._model.declared.get(name, Declared()))
        if value.element == UNTYPED and value.nbytes is None:
            value = Value(stated.element)
        if value.element == STRING:
            why = WhyUnknown("depends on the length of its text")
        worst, bound = value.nbytes, self._bounds.of(name)
        if worst is not None and worst >= _USELESS_LIMIT:
            worst = None
        is_overridden = bound is not None and (
            worst is None or bound <= worst or (why.is_chosen_by_data and worst != 0)
        )
        if worst is not None and not is_overridden:
            self._inexact[name] = _Size(worst, is_chosen_by_data=why.is_chosen_by_data)
            return value
        if bound is None:
            self._inexact[name] = _Size(0, fault=_unbounded(name, why, stated))
            if stated.is_exact and why.is_static:
                return stated  # only to find the other faults in the same run
            return replace(value, unsized=value.element != STRING)
        return self._bounded(name, _confirmed(value, stated, bound, why), bound, stated)

    def _bounded(self, name: str, value: Value, bound: int, stated: Value) -> Value:
        size, what = _Size(bound, is_given=True), f"--bound gives {quoted(name)} {bound:,} bytes"
        bits = ELEMENTS[value.element].bits if value.element in ELEMENTS else 8
        if value.element != STRING and (least := -(-value.row * bits // 8)) > bound:
            cause = f"{what}, which is too few for even one entry of {describe(value)}"
            fault = Fault(cause, f"Give at least {least}. A bound counts bytes, not elements.")
            self._inexact[name] = size._replace(fault=fault)
            return replace(value, unsized=True)
        if (stated.nbytes or 0) > bound:
            warning = f"{what}, but the file declares {describe(stated)}: {stated.nbytes:,} bytes."
            size = size._replace(warning=warning)
        self._inexact[name] = size
        if value.element == STRING:
            return value
        return value.capped(bound * 8 // bits) if value.element in ELEMENTS else Value(cap=bound)

    def request(self, name: str, value: Value) -> TensorRequest:
        dtype = ELEMENTS.get(value.element)
        if dtype and dtype.name not in DTYPES:
            dtype = None
        if name in self._inexact:
            return TensorRequest(name, size=self._inexact[name].nbytes, dtype=dtype)
        if dtype and value.shape is not None:
            return TensorRequest(name, value.shape, dtype=dtype)
        texts = value.contents if value.element == STRING and value.contents is not None else None
        size = value.nbytes or 0 if texts is None else sum(map(len, texts.flat))
        return TensorRequest(name, size=size, dtype=dtype)

    def constant(self, name: str, value: Value) -> TensorRequest:
        return self.request(name, value)._replace(lifespan=Lifespan.UNMANAGED)

    def faults(self, planned: Sequence[str]) -> Iterator[Fault]:
        for key in self._bounds.unmatched(self._model.names):
            remedy = suggest(key, self._model.names, "Give a name, or a pattern such as 'nms*'.")
            yield Fault(f"--bound {quoted(key)} matches no tensor", remedy)
        for name in planned:
            if name in self._inexact and (fault := self._inexact[name].fault):
                yield fault

    def notes(self, planned: Sequence[str]) -> Iterator[Note]:
        sizes = {name: self._inexact[name] for name in planned if name in self._inexact}
        given = [name for name, size in sizes.items() if size.is_given]
        derived = [name for name, size in sizes.items() if not size.is_given]
        if sizes:
            parts = []
            if given:
                shown = [
                    f"{quoted(n)} takes at most {format_exact(sizes[n].nbytes)}" for n in given
                ]
                parts.append(f"The plan holds only while {listed(shown, 3)}, as --bound says.")
            if derived:
                parts.append(_worst_case_words({name: sizes[name] for name in derived}))
            yield Note("bounded", "info", " ".join(parts), (*given, *derived))
        for name in given:
            if sizes[name].warning:
                yield Note("bound-too-small", "warning", sizes[name].warning, (name,))
        for key in self._bounds.unmatched(sizes):
            message = (
                f"--bound {quoted(key)} has no effect, because it names no planned tensor whose "
                "size depends on data."
            )
            yield Note("bound-unused", "warning", message)


def _worst_case_words(sizes: Mapping[str, _Size]) -> str:
    """The tensors that start the uncertainty are named first: their bounds lower all the rest."""
    names = sorted(sizes, key=lambda name: (not sizes[name].is_chosen_by_data, -sizes[name].nbytes))
    shown = [f"{quoted(name)} ({format_bytes(sizes[name].nbytes)})" for name in names[:3]]
    return (
        f"The worst case is planned for {counted(len(names), 'tensor')} whose size depends on "
        f"data: {listed(shown, total=len(names))}. If you know a smaller limit, give it with "
        "--bound TENSOR=SIZE."
    )


def _confirmed(value: Value, stated: Value, bound: int, why: WhyUnknown) -> Value:
    """The dims that the file declares are taken only when the user's bound is just their size."""
    if stated.nbytes != bound or stated.element != value.element or stated.shape is None:
        return value
    if why.is_static:
        return stated
    dims = (Upto(),) * len(stated.shape) if value.dims is None else value.dims
    if len(dims) != len(stated.shape) or any(
        isinstance(dim, int) and dim != length
        for dim, length in zip(dims, stated.shape, strict=True)
    ):
        return value
    limits = (
        dim if isinstance(dim, int) else Upto(min(most(dim), length))
        for dim, length in zip(dims, stated.shape, strict=True)
    )
    return replace(value, dims=tuple(limits))


def _unbounded(name: str, why: WhyUnknown, stated: Value) -> Fault:
    remedy = bound_remedy(name)
    if stated.is_exact and stated.nbytes:
        remedy += f" The file declares {describe(stated)}; if that is right, give {stated.nbytes}."
    return Fault(f"the size of {quoted(name)} {why.reason}", remedy)
