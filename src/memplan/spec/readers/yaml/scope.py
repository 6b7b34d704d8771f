"""The names that an expression may use: symbols, `repeat` variables and layers' steps."""

import re
from collections.abc import Mapping

from memplan.core.errors import InputError, LimitError, closest
from memplan.core.limits import INT_LIMIT, MAX_NESTING
from memplan.core.text import listed, quoted
from memplan.core.units import within_limit
from memplan.pool.request import END
from memplan.spec.document import Fields, Node
from memplan.spec.fields import AlreadyReportedError, FieldReader, as_boolean, text
from memplan.spec.readers.yaml.expressions import NAME, compile_expression, evaluate, names_in

_BRACES = re.compile(r"\{([^{}]*)\}")


class Scope:
    def __init__(self, reader: FieldReader, overrides: Mapping[str, int]) -> None:
        self._reader, self._overrides = reader, overrides
        self.symbols: dict[str, int] = {}
        """The symbols that the file declares or uses, with their values."""
        self.variables: dict[str, int] = {}
        self.steps: dict[str, int] = {}
        self._written: dict[str, str] = {}
        self._definitions = Fields()
        self._resolving: list[str] = []
        self._failed: set[str] = set()
        reader.context = self._context

    def declare(self, node: Node) -> None:
        """Read `symbols`. One may use another in any order; one without a value needs `--set`."""
        if not isinstance(node, Fields):
            raise InputError("this is not a mapping", "Write, for example, {batch: 32, seq: 64}.")
        self._definitions = node
        for written, value in node.items():
            name = written.strip()
            if not name.isidentifier() or name == "end" or name in self._written:
                remedy = "Use letters, digits and '_', once each; 'end' is the window's last step."
                self._reader.fault(node, written, f"{quoted(name)} cannot name a symbol", remedy)
            elif value not in ("", "null", "~") or name in self._overrides:
                self._written[name] = written
        for name in self._written:
            self._resolve(name)

    def mention(self, words: str) -> None:
        """Count the symbols in text that `when` dropped as used, so `--set` may name them."""
        for name in self._overrides.keys() & NAME.findall(words):
            self.symbols[name] = self._overrides[name]

    def integer(self, words: str, units: bool = False) -> int:
        """The value of a number or an expression; it may be negative."""
        return within_limit(self._evaluate(words, units, in_steps=False), words)

    def step(self, words: str) -> int:
        """Like `integer`, where `end` and the steps of layers have values too."""
        if words in self.steps:  # a layer's name may hold any character
            return self.steps[words]
        value = self._evaluate(words, False, in_steps=True)
        if value > END:
            raise InputError(f"{quoted(words)} lies past the window", "Use 'end' or 'end - N'.")
        return value if END - value < INT_LIMIT else within_limit(value, words)

    def condition(self, node: Node) -> bool:
        word = text(node)
        flag = None if self._is_known(word) else as_boolean(word)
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
            if not names or not all(map(self._is_known, names)):
                return match[0]
        return str(self.integer(match[1].strip()))

    def _is_known(self, name: str) -> bool:
        return name in self.variables or name in self._written or name in self._overrides

    def _evaluate(self, words: str, units: bool, in_steps: bool) -> int:
        if words in self.variables:
            return self.variables[words]
        program = compile_expression(words, units)
        try:
            return evaluate(program, self._step_value if in_steps else self._value)
        except KeyError:
            unknown = [
                name
                for name in dict.fromkeys(names_in(program))
                if not self._is_known(name) and not (in_steps and self._is_step(name))
            ]
            raise self.unset(unknown) from None

    def unset(self, names: list[str]) -> InputError:
        """The error for symbols that have no value. Each is reported only once."""
        fresh = [name for name in names if name not in self._failed]
        self._failed.update(fresh)
        if not fresh:
            return AlreadyReportedError()
        known = [*self._written, *self._overrides, *self.variables, *self.steps]
        match = closest(fresh[0], known)
        hint = f"Did you mean {quoted(match)}? If not, add" if match else "Add"
        if "." in fresh[0]:
            remedy = f"{hint} its layer to 'layers'; a layer's steps are .F, .G, .D and .A."
            return InputError(f"unknown step {quoted(fresh[0])}", remedy)
        if fresh == ["end"]:
            return InputError(
                "'end' has no value here", "Use it only in 'exec_order' and 'phases'."
            )
        flags = " ".join(f"--set {name}=N" for name in fresh)
        subject = "symbol {} is" if len(fresh) == 1 else "symbols {} are"
        return InputError(
            f"{subject.format(listed([*map(quoted, fresh)], 32))} not set",
            f"{hint} {flags}, or give a value under 'symbols'.",
        )

    def unknown_in(self, words: list[str]) -> list[str]:
        """The names without a value in these expressions."""
        names = (name for word in words for name in names_in(compile_expression(word, False)))
        return [name for name in dict.fromkeys(names) if not self._is_known(name)]

    def _is_step(self, name: str) -> bool:
        return name in self.steps or name.lower() == "end"

    def _step_value(self, name: str) -> int:
        if self._is_step(name) and not self._is_known(name):
            return self.steps.get(name, END)
        return self._value(name)

    def _value(self, name: str) -> int:
        if name in self.variables:
            return self.variables[name]
        if name not in self.symbols:
            if not self._is_known(name):
                raise KeyError(name)
            self._resolve(name)
            if name not in self.symbols:
                raise AlreadyReportedError
        return self.symbols[name]

    def _resolve(self, name: str) -> None:
        if name in self._overrides:
            self.symbols[name] = self._overrides[name]
        if name in self.symbols or name in self._failed:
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
            self.symbols[name] = value

    def _definition(self, node: Node) -> int:
        word = text(node)
        flag = None if self._is_known(word) else as_boolean(word)
        return self.integer(word, units=True) if flag is None else int(flag)

    def _context(self) -> str:
        values = ", ".join(f"{name} = {value}" for name, value in self.variables.items())
        return f" (with {values})" if values else ""
