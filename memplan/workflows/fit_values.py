"""The values of a symbol at which an input is valid.

Many inputs take only some: a U-Net needs sides that are multiples of 32, and a stack of unpadded
convolutions has a least size. Only reading the input at a value tells whether it is valid there.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from math import gcd

from memplan.core.errors import InputError, LimitError, Place, suggest
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats.base import set_options
from memplan.formats.registry import FORMATS
from memplan.spec.model import ReadOptions, Spec
from memplan.workflows.job import Job

_LEAST_REACH, _MOST_REACH = 128, 1024
_SCAN_TENSORS = 200_000
"""A scan of consecutive values reads about this many tensors, within those two lengths."""


def valid_input(source: Source, options: ReadOptions, symbol: str) -> Job:
    """The input at the value that `symbol` has; or, if that is not valid, at one that is."""

    def read_with(symbols: dict[str, int]) -> Job | InputError:
        reading = replace(options, symbols={**options.symbols, **symbols})
        try:
            return Job.open(source, reading, partial_figure="refuse")
        except InputError as error:
            return error

    as_given = read_with({})
    if isinstance(as_given, Job) and as_given.spec.symbols.get(symbol, 0) > 0:
        return as_given
    if isinstance(at_one := read_with({symbol: 1}), Job):
        return at_one
    if isinstance(as_given, Job) and symbol not in as_given.spec.symbols:
        raise _no_symbol(as_given.spec, symbol, Place(source.name))
    probes = (read_with({symbol: value}) for value in (2, 224, 1025))
    if all(isinstance(each, InputError) and each.faults == at_one.faults for each in probes):
        raise at_one  # what is wrong has nothing to do with the value
    given = options.symbols.get(symbol, 0)
    near = range(given + 1, given + _LEAST_REACH + 1)
    for value in dict.fromkeys(chain(near, range(2, _MOST_REACH + 1), _round_values())):
        if isinstance(found := read_with({symbol: value}), Job):
            return found
        if isinstance(found, LimitError) and value not in near:
            break
    first, *others = (as_given if given and isinstance(as_given, InputError) else at_one).faults
    remedy = (
        f"{first.remedy} The input is valid at no value of {quoted(symbol)} that was tried. "
        f"If you know one, give it with {set_options([symbol])}."
    )
    raise InputError.of([first._replace(remedy=remedy), *others])


def _round_values() -> Iterator[int]:
    for power in range(8, 21):
        yield from ((factor << power) + more for factor in (4, 5, 6, 7) for more in (0, 1))


def _no_symbol(spec: Spec, symbol: str, place: Place) -> InputError:
    if spec.runtime and FORMATS[spec.format].is_model:
        return InputError(
            "this model has no symbol to vary: its runtime runs the shapes it was converted with",
            "'memplan check' tells whether it fits, and 'memplan shrink' makes it smaller.",
            place,
        )
    remedy = "There is no other for --symbol to name. 'analyze --budget' tells whether it fits."
    if spec.symbols:
        names = listed(list(spec.symbols), 12)
        remedy = suggest(symbol, spec.symbols, f"Name one with --symbol: {names}.")
    return InputError(f"this input has no symbol {quoted(symbol)} to vary", remedy, place)


class ValidValues:
    """Reads a valid job at other values, and learns how far apart the valid ones lie."""

    def __init__(self, job: Job, symbol: str, on_value: Callable[[int], None]) -> None:
        self._job, self._symbol, self._on_value = job, symbol, on_value
        self._known = job.spec.symbols[symbol]
        self._latest = self._known, job
        self._errors: dict[int, InputError] = {}
        self._valid = {self._known}
        self._stride = 0
        """All the valid values seen are a multiple of this apart."""
        self._window = 1
        """Any this many consecutive values are expected to include a valid one."""

    def read(self, value: int) -> Job | InputError:
        if value == self._known:
            return self._job
        if value != self._latest[0] and value not in self._errors:
            self._on_value(value)
            try:
                self._latest = value, self._job.with_symbols({self._symbol: value})
            except InputError as error:
                self._errors[value] = type(error).of(error.faults[:1])  # without its frames
            else:
                self._valid.add(value)
                self._stride = gcd(self._stride, value - self._known)
        return self._errors.get(value) or self._latest[1]

    def is_valid(self, value: int) -> bool:
        return value in self._valid or isinstance(self.read(value), Job)

    def least(self) -> int:
        if found := next(filter(self.is_valid, range(1, min(self._reach, self._known) + 1)), 0):
            return found
        self.after(self._known)
        return last_true(lambda value: not self.at_or_below(value), self._reach, self._known) + 1

    def at_or_below(self, value: int) -> int:
        """The nearest valid value, by the spacing seen so far; 0 if that leads to none."""
        stride = self._stride or 1
        start = value - (value - self._known) % stride
        window = range(start, max(min(value - self._window, start - 1), 0), -stride)
        return next(filter(self.is_valid, window), 0)

    def after(self, value: int) -> int:
        """A valid value above this one, and the next if it is within reach; 0 if none is found."""
        steps = {self._stride, min(self._valid), *(1 << power for power in range(17))}
        far = {*(value + step for step in steps), *self._valid}
        near = range(value + 1, value + self._reach + 1)
        for other in chain(near, sorted(each for each in far if each >= near.stop)):
            if self.is_valid(other):
                self._window = max(self._window, 2 * (other - value) - 1)
                return other
            if isinstance(self._errors[other], LimitError):
                break
        return 0

    def invalid_through(self, value: int) -> int:
        """The last of the values right above this one that were all read, and are not valid."""
        while value + 1 in self._errors:
            value += 1
        return value

    @property
    def _reach(self) -> int:
        tensors = max(len(self._latest[1].spec.tensors), 1)
        return max(_LEAST_REACH, min(_SCAN_TENSORS // tensors, _MOST_REACH))


def last_true(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Bisect, given that `holds(low)` and not `holds(high)`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
