"""memplan: how much memory a network's tensors need, where each one goes, and why.

`memplan.api` lists the public API. It is imported when one of its names is first used, so that a
command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from memplan.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = import_module("memplan.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'memplan' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return ["__version__", *import_module("memplan.api").__all__]
