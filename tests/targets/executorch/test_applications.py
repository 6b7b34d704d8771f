"""A written program breaks no application that worked, judged by the bytes that each tensor has."""

import json
import random
from itertools import permutations

import pytest

from memplan.core.files import Source
from memplan.formats.pte.schema import Program

pytest.importorskip("flatbuffers", reason="needs the extra 'tflite' to build the programs")

from tests.formats.programs import Method, T, kernel, pte

SEEDS = 12


pytestmark = pytest.mark.usefixtures("without_executorch")


def random_method(chance, name, shared):
    """State, then inputs, then a result for each instruction, at random places that are safe."""
    states, inputs = len(shared) + chance.randrange(2), chance.randint(1, 3)
    count = states + inputs + chance.randint(1, 5)
    sizes = [t.size for t in shared] + [16 * chance.choice([1, 1, 2, 8]) for _ in range(count)]
    last, steps = list(range(count)), []
    for value in range(states + inputs, count):
        reads = sorted({chance.randrange(value), chance.randrange(states, value)})
        is_alike = all(sizes[read] == sizes[value] for read in reads)
        steps.append(kernel("aten::add.out" if is_alike else "aten::mm.out", *reads, out=value))
        for read in reads:
            last[read] = value
    outputs = sorted({count - 1, chance.randrange(states, count)})
    lives = [
        (
            v if v >= states + inputs else 0,
            count if v < states or v in outputs else max(last[v], states + inputs),
        )
        for v in range(count)
    ]
    values = list(shared)
    while (value := len(values)) < count:
        new = T(
            sizes[value],
            16 * chance.randrange(chance.choice([2, 12, 70])),
            chance.choice([1, 1, 1, 2]),
        )
        if not any(
            span(new) & span(old) and lives[v][1] >= lives[value][0] for v, old in enumerate(values)
        ):
            values.append(new)
    tops = [max((t.offset + t.size for t in values if t.memory == m), default=0) for m in (1, 2)]
    return Method(values, steps, list(range(states, states + inputs)), outputs, tops, name)


def span(t):
    return {(t.memory, byte) for byte in range(t.offset, t.offset + t.size, 16)}


def facts(data):
    """All that an application could count on, as a set."""
    methods = Program(Source("m.pte", data)).methods
    at = {
        m.name: {
            v: span(T(t.nbytes, t.location.offset, t.location.memory))
            for v, t in m.tensors.items()
            if t.location
        }
        for m in methods
    }
    found = set()
    for m in methods:
        own = at[m.name]
        assert all(byte < m.sizes[memory] for each in own.values() for memory, byte in each)
        for i in m.inputs:
            if not any(own[i] & own[v] for v in own if v != i):
                found.add(("io", "intact", m.name, i))
            found |= {("io", "apart", m.name, i, o) for o in m.outputs if not own[i] & own[o]}
    for m, other in permutations(methods, 2):
        own, others = at[m.name], at[other.name]
        states, key = [v for v in own if v < min(m.inputs)], (m.name, other.name)
        for v in (*states, *m.inputs, *m.outputs):
            if not any(own[v] & each for each in others.values()):
                found.add(("state" if v in states else "io", "clear", *key, v))
        for v in m.outputs:
            found |= {("io", "handed", *key, v, i) for i in other.inputs if not own[v] & others[i]}
        for v in states:
            twins = (w for w in others if w < min(other.inputs) and own[v] == others[w])
            found |= {("state", "shared", *key, v, w) for w in twins}
    return found


@pytest.mark.parametrize(
    "command",
    [
        ["shrink"],
        ["shrink", "--reuse-io"],
        ["export", "--alias", "--reorder"],
        ["export", "--planner", "basic"],
    ],
    ids=" ".join,
)
def test_what_lay_clear_still_does_and_what_was_shared_still_is(run, write, command):
    changed, kinds = 0, set()
    for seed in range(SEEDS):
        chance = random.Random(seed)
        shared = [T(64, 16 * chance.randrange(40))]
        names = "abc"[: chance.randint(1, 3)]
        data = pte(*(random_method(chance, n, shared[: chance.randrange(2)]) for n in names))
        path = write(data, "m.pte")
        result = run(command[0], path, "-o", "new.pte", "--effort", 0, *command[1:])
        assert result.exit_code == 0, (seed, result.output)
        new = path.with_name("new.pte").read_bytes()
        promised = {f for f in facts(data) if f[0] == "state" or "--reuse-io" not in command}
        assert promised - facts(new) == set(), seed
        checked = json.loads(run("verify", "new.pte", "--format", "json").stdout)
        assert checked["valid"], seed
        assert f"{checked['arena']['as_is']['needed_bytes']:,}" in result.output, seed
        changed += new != data
        kinds |= {fact[1] for fact in promised}
    assert changed > SEEDS / 2 and {"clear", "shared"} <= kinds
