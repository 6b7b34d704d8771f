"""From a snapshot's stack to the line of the user's code that made the allocation."""

import re
from functools import cache
from typing import Any, NamedTuple

from memplan.formats.recordings.origins import (
    BACKWARD,
    Frame,
    Origin,
    Owner,
    normalized,
    owner_of,
)

NO_STACK = Origin(None, "no Python stack")
_AUTOGRAD_NODE = re.compile(r"torch::autograd::(?:generated::)?(\w+)::apply\(")
_ENGINE = "torch::autograd::Engine::"
_CALLS_BACKWARD = "torch/autograd/__init__.py"
_CALLED_BY_ENGINE = ("torch/autograd/function.py", "torch/utils/checkpoint.py")


class _Stack(NamedTuple):
    origin: Origin
    root: Frame | None = None
    """If it has a frame of the user's, its outermost Python function, which tells its thread."""
    starts_backward: bool = False
    is_backward: bool = False
    """Whether the autograd engine made it."""
    node: str = ""


class Stacks:
    """Names the allocations of one snapshot, which must be given in their order.

    On a GPU the backward pass runs on a thread of its own, so its stacks lack the line that called
    `backward()`. That line is known from the last allocation before it: the gradient of the loss.
    """

    def __init__(self) -> None:
        self.has_python = False
        self._seen: dict[int, _Stack] = {}
        self._caller: _Stack | None = None
        self._file = cache(lambda path: (file := normalized(path), owner_of(file)))

    def of_event(self, frames: Any) -> Origin:
        stack = self._read(frames)
        if stack.root and stack.starts_backward:
            self._caller = stack
        elif self._caller and stack.root == self._caller.root:
            self._caller = None  # that thread has gone on, so its backward pass is over
        elif self._caller and (stack.is_backward or stack.origin == NO_STACK):
            return Origin(
                self._caller.origin.frame, BACKWARD, stack.node or stack.origin.frame or ""
            )
        return stack.origin

    def of_block(self, frames: Any) -> Origin:
        """For a block whose allocation is not among the events."""
        return self._read(frames).origin

    def _read(self, frames: Any) -> _Stack:
        if not frames:
            return _Stack(NO_STACK)
        if id(frames) not in self._seen:  # a pickle can give one long stack to every event
            self._seen[id(frames)] = self._parse(frames)
        return self._seen[id(frames)]

    def _parse(self, frames: Any) -> _Stack:
        """The innermost frame comes first."""
        native, user = Owner.NATIVE, Owner.USER
        innermost: dict[Owner, Any] = {}
        node, starts_backward, in_engine = "", False, False
        for frame in frames:
            file, owner = self._file(frame["filename"])
            if owner is not native:
                innermost.setdefault(owner, frame)
                starts_backward = starts_backward or file.endswith(_CALLS_BACKWARD)
                if owner is user:
                    break
            elif not in_engine and frame["name"].startswith("torch::autograd::"):
                in_engine = frame["name"].startswith(_ENGINE)
                if found := _AUTOGRAD_NODE.match(frame["name"], 0, 200):
                    node = found[1]
        if not innermost:
            origin = Origin(None, BACKWARD, node) if in_engine else NO_STACK
            return _Stack(origin, is_backward=in_engine, node=node)

        self.has_python = True
        python = (f for f in reversed(frames) if self._file(f["filename"])[1] is not native)
        root = self._frame(next(python))._replace(line=0)
        line = self._frame(innermost[min(innermost)])
        if user not in innermost:
            is_backward = in_engine or root.file.endswith(_CALLED_BY_ENGINE)
            return _Stack(Origin(line), is_backward=is_backward)
        package = innermost.get(Owner.PACKAGE)
        return _Stack(
            Origin(line, "", self._frame(package) if package else ""), root, starts_backward
        )

    def _frame(self, frame: Any) -> Frame:
        line, function = frame["line"], frame["name"]
        if not isinstance(line, int) or not isinstance(function, str):
            raise TypeError
        return Frame(self._file(frame["filename"])[0], line, function)
