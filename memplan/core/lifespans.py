"""Lifespans: the phases of training or inference during which a tensor is needed."""

import re
from collections.abc import Iterable
from enum import IntFlag
from functools import cache

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted


class Lifespan(IntFlag):
    """NNTrainer's lifespan bits. Combine them with `|`; that never shortens one."""

    UNMANAGED = 0
    FORWARD = 1
    CALC_DERIVATIVE = 2
    CALC_GRADIENT = 4
    APPLY_GRADIENT = 8
    BACKWARD = 14
    ITERATION = 15
    EPOCH = 31
    FORWARD_INFER = 32
    MAX = 127

    @property
    def is_long(self) -> bool:
        """Whether a tensor lives for the whole window, whatever its orders."""
        return self > 15

    @property
    def label(self) -> str:
        """The name a spec uses; a combination that has none is joined with `+`."""
        return _label(self)


LifespanLike = Lifespan | str | Iterable[Lifespan | str]

_NAMES = {name.lower(): member for name, member in Lifespan.__members__.items()}
_NNTRAINER_NAMES = {
    "forward_func": 1,
    "calc_deriv": 2,
    "forward_deriv": 3,
    "calc_grad": 4,
    "forward_grad": 5,
    "calc_grad_deriv": 6,
    "calc_agrad": 8,
    "forward_grad_agrad": 13,
    "calc_grad_deriv_agrad": 14,
    "backward_func": 14,
    "virtual": 0,
}
_BY_SPELLING = {
    name.replace("_", ""): Lifespan(bits) for name, bits in (_NAMES | _NNTRAINER_NAMES).items()
}

_WHOLE_RUN = "For a tensor that stays in memory throughout, write 'lifespan: max'."
_CONSTANT = (
    "For a constant that lies outside the planned memory, as in flash, write "
    "'lifespan: unmanaged'. If it takes planned memory throughout, write 'lifespan: max'."
)
_SHORT = "Leave 'lifespan' out. A tensor is then live from its first step to its last."
_INTERFACE = "Leave 'lifespan' out, and list the tensor under the spec's 'inputs' or 'outputs'."
LIFESPAN_ADVICE = {
    word: advice
    for advice, words in {
        _WHOLE_RUN: "persistent permanent global forever always resident state stateful cache "
        "kv_cache variable whole all",
        _CONSTANT: "constant const static weight weights parameter parameters param readonly "
        "read_only flash rom external",
        _SHORT: "temporary temp tmp scratch activation intermediate transient dynamic local short",
        _INTERFACE: "input output",
    }.items()
    for word in words.split()
}
"""Words that people write for a lifespan. None is accepted, since the choice changes the peak."""


def parse_lifespan(value: LifespanLike) -> Lifespan:
    """The lifespan that a name, or several names together, stand for."""
    if isinstance(value, Lifespan):
        return value
    parts = re.split(r"[+|,]", value) if isinstance(value, str) else value
    if not isinstance(parts, Iterable):
        raise InputError(f"{value!r} is not a lifespan", suggest("", _NAMES))
    spans = [part if isinstance(part, Lifespan) else _named(str(part)) for part in parts]
    if not spans:
        raise InputError("the list of lifespans is empty", suggest("", _NAMES))
    if any(spans) and not all(spans):
        raise InputError(
            "lifespan 'unmanaged' cannot be combined with another",
            "Keep 'unmanaged' if the tensor lies outside the pool; otherwise remove it.",
        )
    combined = Lifespan.UNMANAGED
    for span in spans:
        combined |= span
    return combined


def _named(text: str) -> Lifespan:
    """Takes `calc_gradient`, `Calc Gradient` and `TensorLifespan::CALC_GRAD_LIFESPAN` alike."""
    key = re.sub(r"^(?:\w+(?:::|\.)){1,3}(?=\w)", "", text.strip().lower())
    if (span := _BY_SPELLING.get(re.sub(r"[\s_-]|lifespan$", "", key))) is None:
        remedy = LIFESPAN_ADVICE.get(re.sub(r"[\s-]", "_", key)) or suggest(key, _NAMES)
        raise InputError(f"unknown lifespan {quoted(text.strip())}", remedy)
    return span


@cache
def _label(span: Lifespan) -> str:
    parts, left = [], int(span)
    for name, member in reversed(_NAMES.items()):
        if member and left & member == member:
            parts.append(name)
            left &= ~int(member)
    return "+".join(reversed(parts)) or "unmanaged"
