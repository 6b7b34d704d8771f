"""Errors that point at the line of the user's program."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import torch

import memplan
from memplan.core.errors import InputError, Place

Result = TypeVar("Result")

_LIBRARIES = tuple(
    str(Path(module.__file__ or "").parent / "_")[:-1] for module in (torch, memplan)
)


class DataDependenceError(InputError):
    """The step asked for a value that was not computed."""


def with_fallback(record: Callable[[bool], Result]) -> Result:
    """`record` takes whether the program may see that its tensors are fakes.

    A library that looks at data, as at an attention mask, often has another path for fakes.
    """
    try:
        return record(False)
    except DataDependenceError:
        with suppress(Exception):
            return record(True)
        raise


def refusal(cause: str, remedy: str, kind: type[InputError] = InputError) -> InputError:
    """Its place is the innermost line that is running outside PyTorch and memplan."""
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return kind(cause, remedy, Place(frame.f_code.co_filename, line))
    return kind(cause, remedy)
