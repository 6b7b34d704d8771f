"""Hot loops: typed Python that Cython compiles using the `.pxd` file beside each module.

A kernel takes int64 buffers and plain integers, is crossed once per substantial piece of work,
and gives the same result compiled or not. Callers check ranges; kernels do not.
"""

from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def uncompiled() -> list[str]:
    """The modules of the whole package that run as plain Python for want of an extension."""
    return [
        source.stem
        for source in sorted(Path(__file__).parents[2].rglob("*.pxd"))
        if not any(source.with_name(source.stem + end).exists() for end in EXTENSION_SUFFIXES)
    ]


def cells(values: ArrayLike) -> memoryview:
    """A fresh int64 buffer that indexes as C when compiled, and yields Python ints when not."""
    return np.array(values, dtype=np.longlong, order="C").data


def filled(count: int, value: int = 0) -> memoryview:
    """Like `cells`, holding `value` `count` times."""
    return (np.full(count, value, np.longlong) if value else np.zeros(count, np.longlong)).data


def flattened(lists: Sequence[Sequence[int]]) -> tuple[memoryview, memoryview]:
    """Two `cells`: where each list begins, with the end of the last; and all their values."""
    return cells([*accumulate(map(len, lists), initial=0)]), cells([*chain.from_iterable(lists)])
