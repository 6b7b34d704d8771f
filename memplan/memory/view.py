"""Views: spans of a descriptor that nest, and can be moved together."""

from collections.abc import Iterator
from itertools import count
from weakref import WeakValueDictionary, finalize

import numpy as np

from memplan.core.errors import InputError, StateError
from memplan.memory.descriptor import Access, Descriptor
from memplan.memory.elements import Array, Dims
from memplan.memory.shapes import Span, SpanLike, lengths, nested, parse_span

_serial = count()


class ViewListener:
    """Override the methods that you need, and pass an instance to `View.add_listener`."""

    def before_retarget(self, view: "View", descriptor: Descriptor, span: Span) -> None:
        """`view`, still in its old place, is about to become `span` of `descriptor`."""

    def after_retarget(self, view: "View") -> None:
        """`view` and all the others in its tree have moved."""

    def on_close(self) -> None:
        """The view was closed or collected."""


class View:
    """A span of a descriptor or of another view, counted from that one's origin.

    A view made directly on a descriptor is a root, and may be made `retargetable`.
    """

    def __init__(
        self, of: "Descriptor | View", span: SpanLike = None, *, retargetable: bool = False
    ) -> None:
        if not isinstance(of, Descriptor | View):
            raise InputError(
                f"this {type(of).__name__} is neither a Descriptor nor a View",
                "Bind memory to a Descriptor, and take views of that.",
            )
        if retargetable and isinstance(of, View):
            raise InputError(
                "only a root view can be retargetable", "Retarget the root: its children follow."
            )
        self._of, self._own, self._retargetable = of, parse_span(span, of.dims), retargetable
        self._children: WeakValueDictionary[int, View] = WeakValueDictionary()
        self._listeners: list[ViewListener] = []
        self._end: finalize[[list[ViewListener]], View] | None = None
        self._closed = False
        if isinstance(of, View):
            of._require_open()
            of._children[next(_serial)] = self

    @property
    def dims(self) -> Dims:
        return lengths(self._own)

    @property
    def descriptor(self) -> Descriptor:
        of = self._of
        while isinstance(of, View):
            of = of._of
        return of

    @property
    def span(self) -> Span:
        """Where it lies in its descriptor."""
        span, of = self._own, self._of
        while isinstance(of, View):
            span, of = nested(parse_span(span, of.dims), of._own), of._of
        return span

    def external_view(self) -> Array:
        """A strided slice of the descriptor's memory, with no copy and no access to commit."""
        self._require_open()
        return self.descriptor.external_view(self.span)

    def access(self, span: SpanLike = None, mode: str = "read-write") -> Access:
        """Open a span of the view for "read", "write" or "read-write"."""
        self._require_open()
        return self.descriptor.access(nested(parse_span(span, self.dims), self.span), mode)

    def copy_from(self, source: "Array | View") -> None:
        """Copy in an array or another view of the same dims and dtype. They may overlap."""
        _copy(source, self)

    def copy_to(self, target: "Array | View") -> None:
        """Copy out to an array or another view of the same dims and dtype."""
        _copy(self, target)

    def retarget(
        self, descriptor: Descriptor, span: SpanLike = None, *, resize: bool = False
    ) -> None:
        """Move this root to an equal-sized span of `descriptor`. Its children follow.

        With `resize` the size may differ; a child is then out of bounds until it fits again.
        """
        self._require_open()
        if not self._retargetable:
            raise StateError(
                "the view is not retargetable", "Make a root view with retargetable=True."
            )
        if not isinstance(descriptor, Descriptor):
            raise InputError(f"{descriptor!r} is not a Descriptor", "Give the target descriptor.")
        target = parse_span(span, descriptor.dims)
        if len(target) != len(self._own) or not (resize or lengths(target) == self.dims):
            raise InputError(
                f"the view has dims {self.dims}, and its new span {lengths(target)}",
                "Give a span of the same size.",
            )
        listening = [
            (each, view, at) for view, at in self._tree(target) for each in view._listeners
        ]
        for listener, view, at in listening:
            listener.before_retarget(view, descriptor, at)
        self._of, self._own = descriptor, target
        for listener, view, _ in listening:
            listener.after_retarget(view)

    def add_listener(self, listener: ViewListener) -> None:
        self._require_open()
        if not isinstance(listener, ViewListener):
            raise InputError(f"{listener!r} is not a ViewListener", "Derive it from that class.")
        self._listeners.append(listener)
        self._end = self._end or finalize(self, _tell_of_end, self._listeners)

    def remove_listener(self, listener: ViewListener) -> None:
        if listener not in self._listeners:
            raise InputError(f"{listener!r} is not listening to this view", "Add it first.")
        self._listeners.remove(listener)

    def close(self) -> None:
        """End this view and tell its own listeners. Its children live on."""
        self._closed = True
        if self._end:
            self._end()

    def __repr__(self) -> str:
        return f"View({self._of!r}, {list(self._own)})"

    def _tree(self, span: Span) -> Iterator[tuple["View", Span]]:
        """This view and all below it, parents first, each with its span if this one had `span`."""
        waiting = [(self, span)]
        for view, at in waiting:
            yield view, at
            waiting += ((child, nested(child._own, at)) for child in view._children.values())

    def _require_open(self) -> None:
        if self._closed:
            raise StateError("the view is closed", "Make a new one.")


def _tell_of_end(listeners: list[ViewListener]) -> None:
    while listeners:
        listeners.pop(0).on_close()


def _copy(source: Array | View, target: Array | View) -> None:
    if isinstance(source, View):
        with source.access(mode="read") as values:
            _copy(values, target)
    elif isinstance(target, View):
        with target.access(mode="write") as values:
            _copy(source, values)
    elif not isinstance(target, np.ndarray) or not target.flags.writeable:
        raise InputError("the target cannot be written", "Give a view or a writable NumPy array.")
    elif ((values := np.asarray(source)).dtype, values.shape) != (target.dtype, target.shape):
        raise InputError(
            f"cannot copy {values.dtype} {values.shape} to {target.dtype} {target.shape}",
            "Give the same dims and dtype on both sides.",
        )
    else:
        np.copyto(target, values)
