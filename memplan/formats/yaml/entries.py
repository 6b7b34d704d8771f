"""Lists whose entries may be repeated (`repeat`) or dropped (`when`)."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.core.columns import Ints, Mask
from memplan.core.errors import InputError
from memplan.core.limits import MAX_NODES, MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.base import too_many_tensors
from memplan.formats.text.document import Key, scalar_weight
from memplan.formats.text.fields import FieldReader, Parsers, text
from memplan.formats.text.tree import Batch, Fields, Items, Node, Verbatim, children, too_many_nodes
from memplan.formats.yaml.expressions import NAME
from memplan.formats.yaml.scope import Scope
from memplan.formats.yaml.values import Values, unbracketed

Entry = tuple[Items | Fields, Key, Node]
"""An entry's container, its index or name there, and the entry."""

Taker = Callable[[Batch], bool]
"""Offered each batch of entries; says whether it has dealt with them all at once."""

REPEAT_KEYS = frozenset({"repeat", "as", "items", "when"})
_FAILURES_PER_LOOP = 500
_TURNS_AT_ONCE = 1 << 18


class _Loop(NamedTuple):
    turns: int
    variable: str
    items: Items | Fields


class _Turns(NamedTuple):
    """Turns of the loops around an entry. They are counted together, as arrays."""

    variables: dict[str, NDArray[np.object_]]
    times: NDArray[np.float64]
    """How many turns each stands for: those of a loop whose variable steers nothing are alike."""

    def select(self, which: Ints | Mask) -> "_Turns":
        return _Turns({name: own[which] for name, own in self.variables.items()}, self.times[which])


class _Survey(NamedTuple):
    """What a container holds, at any depth."""

    weight: int
    steering: frozenset[str]
    """The names that decide how many entries it has."""
    overrides: frozenset[str]
    """The symbols given by `--set` that it mentions."""


class Entries:
    def __init__(self, reader: FieldReader, scope: Scope, values: Values) -> None:
        self._reader, self._scope, self._values = reader, scope, values
        self.losses = 0
        """Rises whenever a fault keeps entries from being read at all."""
        self._nodes = reader.document.nodes
        self._surveys: dict[int, _Survey] = {}
        self._spellings: dict[str, list[str]] = {"repeat": [], "when": [], "extend": []}
        for key in reader.document.keys:
            if (plain := key.strip().lower()) in self._spellings:
                self._spellings[plain].append(key)

    def check_size(self, node: Node, are_tensors: bool = False) -> None:
        """Refuse a top-level list that expands past a limit, without building its entries."""
        if isinstance(node, str):
            return
        most = MAX_TENSORS if are_tensors else MAX_NODES
        once = _Turns({}, np.ones(1))
        if (self._spellings["repeat"] or len(node) > most) and self._count(node, once, most) > most:
            raise too_many_tensors(self._reader.document.place(node))

    def of(self, node: Node, take: Taker | None = None) -> Iterator[Entry]:
        """The entries of a list or mapping. While one is in hand, its variables are in scope."""
        if isinstance(node, str):
            self.losses += 1
            raise InputError("this is not a list", "Write one entry per line, each after '- '.")
        return (
            self._expand(node, take)
            if self._spellings["repeat"] or self._spellings["when"]
            else _each(node, take)
        )

    def mappings(
        self, node: Node, keys: Set[str], example: str, take: Taker | None = None
    ) -> Iterator[tuple[Fields, bool]]:
        """Each entry as `mapping` gives it, and whether its keys were all sound.

        A top-level list is emptied on the way, since a large one takes much memory.
        """
        is_spent = self._reader.document.is_read_once(node)
        for container, key, entry in self.of(node, take):
            failures = self._reader.failures
            if (fields := self.mapping((container, key, entry), keys, example)) is not None:
                yield fields, self._reader.failures == failures
            if is_spent and container is node:
                container[key] = ""  # type: ignore[index]

    def mapping(self, found: Entry, keys: Set[str], example: str) -> Fields | None:
        """An entry's fields. Where the entries are a mapping's, its key becomes its `name`."""
        container, key, entry = found
        if not isinstance(entry, Fields):
            self.losses += 1
            self._reader.fault(container, key, "this entry is not a mapping", f"Write {example}.")
            return None
        fields = self._reader.known(entry, keys)
        if not isinstance(key, str) or "extend" in fields:
            return fields
        named = Fields({"name": key, **fields})
        named.at = fields.at
        if not isinstance(name := named["name"], str) or name.strip() != key.strip():
            cause = f"{quoted(key)} has another 'name' among its keys"
            self._reader.fault(fields, "name", cause, "Remove 'name'.")
        return named

    def columns(self, batch: Batch, parsers: Parsers) -> dict[str, list[Any]] | None:
        """By key, each entry's parsed value, or None where it lacks the key.

        None if anything is out of the ordinary: the entries are then read one by one, which says
        what is wrong, and where.
        """
        if not batch.keys <= parsers.keys() or (batch.names and "name" in batch.keys):
            return None
        columns = batch.columns() | ({"name": batch.names} if batch.names else {})
        try:
            with self._scope.trying():
                return {key: self._parsed(cells, parsers[key]) for key, cells in columns.items()}
        except InputError:
            return None

    def _parsed(self, cells: Sequence[Any], parse: Callable[[Node], Any]) -> list[Any]:
        given = [cell for cell in cells if cell is not None]
        if (plain := self._values.plain_column(given, parse, parse == self.names)) is not None:
            if len(plain) == len(cells):
                return plain
            values = iter(plain)
            return [None if cell is None else next(values) for cell in cells]
        distinct = dict.fromkeys(cells)
        for cell in distinct:
            if cell is not None:
                distinct[cell] = parse(Items(cell) if type(cell) is tuple else cell)
        return list(map(distinct.get, cells))

    def names(self, node: Node) -> tuple[str, ...]:
        """A list of names, which may use `repeat`; or names in one text, between commas."""
        name = self._values.name
        if isinstance(node, Verbatim):
            return (name(node),)
        if isinstance(node, str):
            return tuple(map(name, unbracketed(text(node)).split(",")))
        if isinstance(node, Fields):
            raise InputError("this is not a list of names", "Write [a, b].")
        if Fields not in map(type, node):
            return tuple(map(name, node))
        return tuple([name(entry) for _, _, entry in self.of(node)])

    def _expand(self, node: Items | Fields, take: Taker | None = None) -> Iterator[Entry]:
        for container, key, entry in _each(node, take):
            if not isinstance(entry, Fields):
                yield container, key, entry
            elif not self._is_wanted(entry):
                self._scope.mention(self._survey(entry).overrides)
            elif self._key(entry, "repeat") is None:
                yield container, key, entry
            elif loop := self._loop(entry):
                self._scope.mention(self._survey(loop.items).overrides if not loop.turns else ())
                for _ in self._turns(loop.variable, loop.turns):
                    yield from self._expand(loop.items)

    def _count(self, node: Items | Fields, turns: _Turns, most: int) -> float:
        """How many entries `node` expands to over these turns, or some number above `most`.

        The nodes that the expansion makes count towards their limit.
        """
        total, special = 0.0, {key for keys in self._spellings.values() for key in keys}

        def take(batch: Batch) -> bool:
            nonlocal total
            is_plain = special.isdisjoint(batch.keys)
            total += is_plain * len(batch.positions)
            return is_plain

        times = float(turns.times.sum())
        for _, _, entry in _each(node, take):
            if total > most:
                break
            if not isinstance(entry, Fields):
                total += times
                continue
            own = turns
            if key := self._key(entry, "when"):
                own = turns.select(self._in_turns(entry, key, self._scope.condition, turns) != 0)
            if len(own.times) and (key := self._key(entry, "repeat")):
                total += self._count_loop(entry, key, own, most)
            elif len(own.times):
                if not self._key(entry, "extend"):
                    total += times if own is turns else float(own.times.sum())
                for value in entry.values():  # a body or a list of names may repeat too
                    if not isinstance(value, str) and Fields in map(type, children(value)):
                        self._count(value, own, MAX_NODES)
        return total

    def _count_loop(self, entry: Fields, key: str, outer: _Turns, most: int) -> float:
        with self._scope.at_turn({name: own[0] for name, own in outer.variables.items()}):
            if not (loop := self._loop(entry)) or not loop.items:
                return 0
        counts = np.maximum(self._in_turns(entry, key, self._values.count, outer), 0)
        outer, counts, survey = (
            outer.select(counts > 0),
            counts[counts > 0],
            self._survey(loop.items),
        )
        self._nodes += int((outer.times * (counts - 1)).sum() * survey.weight)
        if self._nodes > MAX_NODES:
            raise too_many_nodes(self._reader.document.place(entry))
        if not len(counts):
            return 0
        if loop.variable not in survey.steering:
            variables = {**outer.variables, loop.variable: np.zeros(len(counts), dtype=object)}
            return self._count(loop.items, _Turns(variables, outer.times * counts), most)
        ends, total, done, failures = np.cumsum(counts), 0.0, 0, self._reader.failures
        while done < ends[-1] and total <= most and self._reader.failures == failures:
            numbers = np.arange(done, done := min(done + min(done + 64, _TURNS_AT_ONCE), ends[-1]))
            owners = np.searchsorted(ends, numbers, side="right")
            inner = outer.select(owners)
            inner.variables[loop.variable] = (numbers - (ends - counts)[owners]).astype(object)
            total += self._count(loop.items, inner, most)
        return total

    def _in_turns(
        self, entry: Fields, key: str, parse: Callable[[Node], int], turns: _Turns
    ) -> Ints:
        """The value of a `when` or a `repeat` in each turn; 0, and a fault, where it has none."""
        node, found = entry[key], np.zeros(len(turns.times), dtype=np.int64)
        varies = isinstance(node, str) and not turns.variables.keys().isdisjoint(NAME.findall(node))
        if (
            varies
            and (values := self._scope.integers_in_turns(text(node), turns.variables)) is not None
        ):
            return values
        failures = self._reader.failures
        for turn in range(len(found) if varies else 1):
            with self._scope.at_turn({name: own[turn] for name, own in turns.variables.items()}):
                found[turn if varies else slice(None)] = self._reader.get(entry, key, parse) or 0
            if self._reader.failures - failures > _FAILURES_PER_LOOP:
                break
        return found

    def _turns(self, variable: str, count: int) -> Iterator[None]:
        """Set the variable for each turn. A loop that keeps failing is abandoned."""
        outer, failures = self._scope.variables, self._reader.failures
        with self._scope.at_turn(outer):
            for turn in range(count):
                if self._reader.failures - failures > _FAILURES_PER_LOOP:
                    self.losses += 1
                    return
                self._scope.variables = {**outer, variable: turn}
                yield

    def _loop(self, entry: Fields) -> _Loop | None:
        fields = self._reader.known(entry, REPEAT_KEYS)
        turns = self._reader.get(fields, "repeat", self._values.count)
        variable = self._reader.get(fields, "as", _variable) if "as" in fields else "i"
        items = fields.get("items", "")
        if isinstance(items, str):
            remedy = "List what to repeat under 'items'."
            self._reader.fault(fields, "repeat", "'repeat' has no list of 'items'", remedy)
        elif turns is not None and variable is not None:
            return _Loop(turns if items else 0, variable, items)
        self.losses += 1
        return None

    def _is_wanted(self, entry: Fields) -> bool:
        if (key := self._key(entry, "when")) is None:
            return True
        wanted = self._reader.get(entry, key, self._scope.condition)
        self.losses += wanted is None
        return bool(wanted)

    def _key(self, entry: Fields, wanted: str) -> str | None:
        """How `entry` spells the key `wanted`, if it has it."""
        for key in self._spellings[wanted]:
            if key in entry:
                return key
        return None

    def _survey(self, node: Items | Fields) -> _Survey:
        if node.at not in self._surveys:
            weight, steering, overrides = 1, set[str](), set[str]()
            for _, key, value in _each(node):
                if isinstance(key, str):
                    weight += scalar_weight(key)
                    overrides |= self._scope.overrides_in(key)
                if isinstance(value, str):
                    weight += scalar_weight(value)
                    overrides |= self._scope.overrides_in(value)
                    if key in self._spellings["repeat"] or key in self._spellings["when"]:
                        steering.update(NAME.findall(value))
                else:
                    inner = self._survey(value)
                    weight += inner.weight
                    steering |= inner.steering
                    overrides |= inner.overrides
            self._surveys[node.at] = _Survey(weight, frozenset(steering), frozenset(overrides))
        return self._surveys[node.at]


def _each(node: Items | Fields, take: Taker | None = None) -> Iterator[Entry]:
    """The entries as they are written, less those of the batches that `take` takes."""
    pairs: Iterable[tuple[Key, Any]] = node.items() if isinstance(node, Fields) else enumerate(node)
    batch, unpacked = None, iter(list[Fields]())
    for key, entry in pairs:
        if type(entry) is Batch:
            if entry is not batch:
                batch, unpacked = entry, iter(() if take and take(entry) else entry.entries())
            if (entry := next(unpacked, None)) is None:
                continue
        yield node, key, entry


def _variable(node: Node) -> str:
    if (name := text(node)).isidentifier() and name != "end":
        return name
    raise InputError(f"{quoted(name)} cannot name a variable", "Use a name such as i.")
