"""Late import of the optional dependencies."""

from importlib import import_module
from types import ModuleType

from memplan.core.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it. `purpose` reads like "reading ONNX"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error})",
            f'In the memplan source folder, run: pip install ".[{extra}]"',
        ) from error
