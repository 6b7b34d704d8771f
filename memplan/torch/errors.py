"""Errors that point at the line of the user's program."""

import traceback
from pathlib import Path

import torch

import memplan
from memplan.core.errors import InputError, Place

_LIBRARIES = tuple(
    str(Path(module.__file__ or "").parent / "_")[:-1] for module in (torch, memplan)
)


def refusal(cause: str, remedy: str) -> InputError:
    """Its place is the innermost line that is running outside PyTorch and memplan."""
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return InputError(cause, remedy, Place(frame.f_code.co_filename, line))
    return InputError(cause, remedy)
