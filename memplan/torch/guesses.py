"""Numbers that stand for data which a trace does not compute, such as `loss.item()`."""

from collections.abc import Callable
from typing import Any, Self

FLOATS = (1.0, 1e-9, 500.0)
"""The values to try in turn, to fall on both sides of a threshold. `exp` of each is finite."""


class Guesses:
    """The made-up numbers that one run of a step got, and whether it branched on them."""

    def __init__(self) -> None:
        self.value = FLOATS[0]
        self.kinds: set[type] = set()
        self.may_have_decided = False
        """Whether the step compared a guessed float, or took one in a way that hides its use."""

    def move_on(self) -> None:
        self.value = FLOATS[(FLOATS.index(self.value) + 1) % len(FLOATS)]

    def watched(self) -> float:
        self.kinds.add(float)
        return _Guess.of(self.value, self)

    def plain(self, kind: type) -> float:
        self.kinds.add(kind)
        self.may_have_decided |= kind is float
        return self.value if kind is float else 1


class _Guess(float):
    """A float that records being compared. Arithmetic on it gives another such float."""

    guesses: Guesses

    @classmethod
    def of(cls, value: float, guesses: Guesses) -> Self:
        guess = cls(value)
        guess.guesses = guesses
        return guess


def _watching(name: str) -> Callable[..., Any]:
    def method(self: _Guess, *others: Any) -> Any:
        result = getattr(float, name)(self, *others)
        if type(result) is float:
            return _Guess.of(result, self.guesses)
        self.guesses.may_have_decided |= result is not NotImplemented
        return result

    return method


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_OTHERS = ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "round", "neg", "abs")
for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHERS):
    setattr(_Guess, f"__{_name}__", _watching(f"__{_name}__"))
