"""The names that an expression may use: symbols, `repeat` variables and layers' steps."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from memplan.core.errors import InputError, LimitError, closest
from memplan.core.limits import INT_LIMIT, MAX_NESTING, MAX_RANK
from memplan.core.text import listed, quoted
from memplan.core.units import within_limit
from memplan.formats.base import set_options
from memplan.formats.text.fields import AlreadyReportedError, FieldReader, as_boolean, mapping, text
from memplan.formats.text.tree import Fields, Node
from memplan.formats.yaml.expressions import NAME, compile_expression, evaluate, names_in
from memplan.spec.tensors import END

_BRACES = re.compile(r"\{([^{}]*)\}")
_FAR = 1 << 100
"""The value of `end` in an expression, which no arithmetic on plain numbers can be taken for."""
_NOT_NUMBERS = frozenset({"nan", "inf", "infinity", "none", "null", "true", "false"})


class Scope:
    def __init__(self, reader: FieldReader, overrides: Mapping[str, int]) -> None:
        self._reader, self._overrides = reader, overrides
        self._symbols: dict[str, int] = {}
        self.variables: dict[str, int] = {}
        self.steps: dict[str, int] = {}
        self.steps_lost = False
        """Whether a fault in `layers` may be why a step is unknown."""
        self._symbols_lost = False
        self._written: dict[str, str] = {}
        self._definitions = Fields()
        self._resolving: list[str] = []
        self._failed: set[str] = set()
        reader.context = self._context

    def declare(self, node: Node) -> None:
        """Read `symbols`. One may use another in any order; one without a value needs `--set`."""
        self._symbols_lost = not isinstance(node, Fields)
        self._definitions = node = mapping(node, "{batch: 32, seq: 64}")
        for written, value in node.items():
            name = written.strip()
            if not name.isidentifier() or name == "end" or name in self._written:
                remedy = (
                    "Give each symbol its own name of letters, digits and '_', other than 'end'."
                )
                if ":" in name or "=" in name:
                    remedy = "Write 'name: value', with a space after the colon."
                self._reader.fault(node, written, f"{quoted(name)} cannot name a symbol", remedy)
                self._failed.update({*NAME.findall(name)} - {key.strip() for key in node})
            elif value not in ("", "null", "~") or name in self._overrides:
                self._written[name] = written
        for name in self._written:
            self._resolve(name)

    def used(self) -> dict[str, int]:
        """The symbols that the file declares or uses, with their values."""
        return dict(sorted(self._symbols.items()))

    def overrides_in(self, words: str) -> set[str]:
        return self._overrides.keys() & NAME.findall(words) if self._overrides else set()

    def mention(self, overrides: Iterable[str]) -> None:
        """Count symbols in entries that are not read as used, so that `--set` may name them."""
        for name in overrides:
            self._symbols[name] = self._overrides[name]

    def integer(self, words: str, units: bool = False) -> int:
        """The value of a number or an expression; it may be negative."""
        return self.integers([words], units)[0]

    def integers(self, items: Sequence[str], units: bool = False) -> list[int]:
        """Like `integer` for each; one error names all the symbols that they lack."""
        try:
            return [within_limit(self._evaluate(w, units, self._value), w) for w in items]
        except KeyError:
            raise self._unset(self._unknown_in(items, units)) from None

    def step_numbers(self, items: Sequence[str]) -> list[int]:
        """Like `integers`, where `end` and the steps of layers have values too."""
        try:
            return [self._step(words) for words in items]
        except KeyError:
            unknown = self._unknown_in([w for w in items if self._named_step(w) is None], False)
            raise self._unset([n for n in unknown if self._named_step(n) is None]) from None

    def _step(self, words: str) -> int:
        if "." in words and (step := self._named_step(words)) is not None:
            return step  # a layer's name may hold any character
        value = self._evaluate(words, False, self._step_value)
        if abs(value) < INT_LIMIT:
            return value
        if 0 <= _FAR - value < INT_LIMIT:
            return max(END - (_FAR - value), INT_LIMIT)
        if "end" in NAME.findall(words.lower()):
            raise InputError(
                f"{quoted(words)} is not a step of the window", "Use 'end' or 'end - N'."
            )
        return within_limit(value, words)

    def condition(self, node: Node) -> bool:
        word = text(node)
        flag = None if self.is_known(word) else as_boolean(word)
        return bool(self.integer(word)) if flag is None else flag

    def expand(self, name: str) -> str:
        """`h{i+1}` with its braces worked out. Outside `repeat`, other braces are just text."""
        return _BRACES.sub(self._expand_braces, name) if "{" in name else name

    def _expand_braces(self, match: re.Match[str]) -> str:
        if not self.variables:
            try:
                names = names_in(compile_expression(match[1].strip(), False))
            except InputError:
                return match[0]
            if not names or not all(map(self.is_known, names)):
                return match[0]
        return str(self.integer(match[1].strip()))

    def is_known(self, name: str) -> bool:
        return name in self.variables or name in self._written or name in self._overrides

    def _evaluate(self, words: str, units: bool, value_of: Callable[[str], int]) -> int:
        """Raises KeyError for a name that has no value."""
        if words in self.variables:
            return self.variables[words]
        if words in self._symbols:
            return self._symbols[words]
        return evaluate(compile_expression(words, units), value_of)

    def _unknown_in(self, items: Sequence[str], units: bool) -> list[str]:
        names = (name for words in items for name in names_in(compile_expression(words, units)))
        return [name for name in dict.fromkeys(names) if not self.is_known(name)]

    def _unset(self, names: list[str]) -> InputError:
        """The error for names that have no value. Each is reported only once."""
        fresh = [
            name
            for name in names
            if name not in self._failed
            and not (self.steps_lost if "." in name else self._symbols_lost)
        ]
        if not fresh:
            return AlreadyReportedError()
        if fresh[0].lower() in _NOT_NUMBERS:
            return InputError(f"{quoted(fresh[0])} is not a number", "Give a whole number.")
        if fresh[0] == "end":
            return InputError("'end' has no value here", "Use 'end' only where a step belongs.")
        match = closest(fresh[0], [*self._written, *self._overrides, *self.variables, *self.steps])
        hint = f"Did you mean {quoted(match)}? If not, add" if match else "Add"
        if "." in fresh[0]:
            self._failed.add(fresh[0])
            remedy = f"{hint} its layer to 'layers'; a layer's steps are .F, .G, .D and .A."
            return InputError(f"unknown step {quoted(fresh[0])}", remedy)
        fresh = [name for name in fresh if "." not in name and name != "end"][:MAX_RANK]
        self._failed.update(fresh)
        subject = "symbol {} is" if len(fresh) == 1 else "symbols {} are"
        return InputError(
            f"{subject.format(listed([*map(quoted, fresh)], MAX_RANK))} not set",
            f"{hint} {set_options(fresh)}, or give a value under 'symbols'.",
        )

    def _named_step(self, name: str) -> int | None:
        if name.lower() == "end":
            return _FAR
        return self.steps.get(name[:-1] + name[-1:].upper())

    def _step_value(self, name: str) -> int:
        step = None if self.is_known(name) else self._named_step(name)
        return self._value(name) if step is None else step

    def _value(self, name: str) -> int:
        if name in self.variables:
            return self.variables[name]
        if name not in self._symbols:
            if not self.is_known(name):
                raise KeyError(name)
            self._resolve(name)
            if name not in self._symbols:
                raise AlreadyReportedError
        return self._symbols[name]

    def _resolve(self, name: str) -> None:
        if name in self._overrides:
            self._symbols[name] = self._overrides[name]
        if name in self._symbols or name in self._failed:
            return
        if name in self._resolving:
            circle = " -> ".join([*self._resolving[self._resolving.index(name) :], name])
            raise InputError(f"symbols go in a circle: {circle}", "Give one of them a number.")
        if len(self._resolving) == MAX_NESTING:
            raise LimitError("symbols nest too deeply", "Declare each before those that use it.")
        self._resolving.append(name)
        value = self._reader.get(self._definitions, self._written[name], self._definition)
        self._resolving.pop()
        if value is None:
            self._failed.add(name)
        else:
            self._symbols[name] = value

    def _definition(self, node: Node) -> int:
        word = text(node)
        flag = None if self.is_known(word) else as_boolean(word)
        return self.integer(word, units=True) if flag is None else int(flag)

    def _context(self) -> str:
        values = ", ".join(f"{name} = {value}" for name, value in self.variables.items())
        return f" (with {values})" if values else ""
