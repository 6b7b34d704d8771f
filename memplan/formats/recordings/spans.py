"""From the calls around an event of a profiler trace to the user's function that made it."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from memplan.formats.recordings.origins import (
    BACKWARD,
    Frame,
    Origin,
    Owner,
    normalized,
    owner_of_import,
)

CATEGORIES = ("cpu_op", "Operator", "python_function", "user_annotation")
_FUNCTION = re.compile(r"(.*)\((\d{1,9})\): (.*)", re.S)
_AUTOGRAD_NODE = "autograd::engine::evaluate_function: "


class Span(NamedTuple):
    """A call of an operator or a function, or a range of `record_function`."""

    start: float
    end: float
    thread: str
    category: str
    name: str
    sequence: int | None
    """The number that an operator of the forward pass shares with its node in the backward pass."""


class _Context(NamedTuple):
    """What is known inside a span, from it and from those around it."""

    end: float = float("inf")
    frame: Frame | None = None
    owner: Owner = Owner.NATIVE
    operator: str = ""
    """The outermost one that the frame called."""
    annotation: str = ""
    is_backward: bool = False


class Spans:
    """The spans that are open on each thread. Spans and questions must come in order of time."""

    def __init__(self) -> None:
        self.has_python = False
        self._open: defaultdict[str, list[_Context]] = defaultdict(lambda: [_Context()])
        self._forward: dict[int, _Context] = {}
        self._function = cache(_function)

    def enter(self, span: Span) -> None:
        stack = self._open[span.thread]
        while len(stack) > 1 and stack[-1].end <= span.start:
            stack.pop()
        stack.append(self._inside(stack[-1]._replace(end=span.end), span))

    def origin(self, thread: str, time: float) -> Origin:
        stack = self._open[thread]
        while stack[-1].end < time:
            stack.pop()
        context = stack[-1]
        if context.frame:
            return Origin(context.frame, context.operator)
        around = BACKWARD if context.is_backward else context.annotation
        return Origin(None, ": ".join(filter(None, [around, context.operator])) or "no operator")

    def _inside(self, outer: _Context, span: Span) -> _Context:
        if span.category == "python_function":
            frame, owner = self._function(span.name)
            self.has_python = True
            if frame is None or owner > outer.owner:
                return outer
            # The node of a backward pass stays, but an operator outside this call did not allocate.
            operator = outer.operator if outer.is_backward else ""
            return outer._replace(frame=frame, owner=owner, operator=operator)
        if span.name.startswith("ProfilerStep#"):
            return outer
        if span.category == "user_annotation":
            return outer._replace(annotation=span.name)
        if span.name.startswith(_AUTOGRAD_NODE):
            forward = outer if span.sequence is None else self._forward.get(span.sequence, outer)
            node = span.name.removeprefix(_AUTOGRAD_NODE).rpartition("::")[2]
            return _Context(span.end, forward.frame, forward.owner, node, is_backward=True)
        if span.sequence is not None and not outer.is_backward:
            self._forward[span.sequence] = outer
        return outer if outer.operator else outer._replace(operator=span.name)


def _function(name: str) -> tuple[Frame | None, Owner]:
    """From `train.py(42): forward`. Built-in functions and modules have names of other forms."""
    if not (found := _FUNCTION.fullmatch(name[-1000:])):
        return None, Owner.NATIVE
    file = normalized(found[1])
    return Frame(file, int(found[2]), found[3]), owner_of_import(file)
