"""The simulator and the verifier share no lifetime code, so each is the other's oracle."""

import random
from dataclasses import replace
from itertools import product
from math import prod

import pytest

import memplan
from memplan.core.dtypes import DTYPES
from memplan.pool.placement import adopt_layout
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import Operator
from memplan.spec.tensors import END, Gap, PoolSpec, TensorRequest, Trail
from memplan.workflows.pipeline import analysis_of

Lifespan = memplan.Lifespan
STEPS = 8


def random_orders(chance):
    steps = sorted(chance.sample(range(STEPS), chance.randint(1, 3)))
    return (*steps, END) if chance.random() < 0.05 else tuple(steps)


def random_tensor(chance, name, earlier, grouped):
    dims = tuple(chance.randint(1, 4) for _ in range(chance.randint(1, 3)))
    dtype = DTYPES[chance.choice(["int8", "float16", "float32"])]
    tensor = TensorRequest(name, dims, dtype=dtype)
    base, kind = chance.choice(earlier or [None]), chance.random()
    if base and grouped and kind < 0.1 and not base.view_of:
        start = chance.randrange(prod(base.dims))
        dims = (chance.randint(1, prod(base.dims) - start),)
        return TensorRequest(name, dims, dtype=base.dtype, view_of=base.name, start=start)
    if base and grouped and kind < 0.35:
        origin = tuple(chance.randrange(n) for n in base.dims)
        dims = tuple(chance.randint(1, n - at) for n, at in zip(base.dims, origin, strict=True))
        return TensorRequest(name, dims, dtype=base.dtype, view_of=base.name, start=origin)
    if base and grouped and kind < 0.6 and not base.view_of:
        return tensor._replace(in_place=base.name)
    return tensor._replace(pools=(chance.choice("aab"),))


def random_spec(chance, grouped):
    tensors = []
    for i in range(chance.randint(2, 6)):
        tensors.append(random_tensor(chance, f"t{i}", tensors, grouped))
    for i, tensor in enumerate(tensors):
        if chance.random() < 0.12:
            tensors[i] = tensor._replace(lifespan=Lifespan.MAX)
    names = [tensor.name for tensor in tensors]
    fields = {"pools": [PoolSpec("a"), PoolSpec("b")], "keep": []}
    if chance.random() < 0.2:
        fields["keep"].append(chance.choice(names))
    if chance.random() < 0.4:
        fields["window"] = tuple(sorted(chance.choices(range(STEPS), k=2)))
    if chance.random() < 0.5:
        for i, tensor in enumerate(tensors):
            if not tensor.lifespan.is_long or chance.random() < 0.5:
                continuous = chance.random() < 0.1
                tensors[i] = tensor._replace(orders=random_orders(chance), continuous=continuous)
        return memplan.Spec("fuzz", tensors, **fields)
    ops, ready = [], names[:1]
    for i in range(STEPS - 1):
        writes = [names[i + 1] if i + 1 < len(names) else chance.choice(names)]
        reads = chance.choices(ready[-chance.randint(1, 3) :], k=chance.randint(0, 2))
        until = f"op{STEPS - 2}" if i < STEPS - 2 and chance.random() < 0.05 else None
        if i + 1 < len(names) or chance.random() < 0.3:
            ready += writes
        else:
            writes = []
        ops.append(Operator(f"op{i}", tuple(reads), tuple(writes), until))
    return memplan.Spec("fuzz", tensors, ops, names[:1], ready[-1:], **fields)


def with_sharing(spec, chance):
    """The spec with a loop, trails, trim, padding, and whatever gaps of a few are lawful."""

    def trails(names):
        return tuple(Trail(name, chance.randint(-4, 8)) for name in names)

    ops = [op._replace(trail=trails(op.reads) if op.writes else ()) for op in spec.ops]
    if ops and chance.random() < 0.3:
        at = chance.randrange(len(ops) - 2)
        ops[at : at + 2] = [Operator("loop", body=tuple(ops[at : at + 2]))]
    tensors = [
        tensor._replace(
            trail=() if ops else trails(other.name for other in spec.tensors[:i]),
            pad_to=chance.choice([1, 1, 1, 8]),
        )
        for i, tensor in enumerate(spec.tensors)
    ]
    spec = replace(spec, tensors=tensors, ops=ops, trim=chance.random() < 0.6)
    for i in chance.choices(range(len(tensors)), k=8):
        first, held = chance.randrange(STEPS), chance.choice([0, 0, tensors[i].nbytes // 2])
        gaps = (*spec.tensors[i].gaps, Gap(first, first + chance.randrange(3), 0, held))
        wider = replace(spec, tensors=spec.tensor_columns.with_values("gaps", {i: gaps}))
        spec = spec if Schedule(wider).faults else wider
    return spec


def scattered(spec, chance):
    """An analysis of random offsets."""
    offsets = {t.name: 4 * chance.randrange(16) for t in spec.tensors if t.parent is None}
    return analysis_of(adopt_layout(lower(spec), offsets, {}))


@pytest.mark.parametrize("seed", range(2))
def test_what_the_verifier_accepts_runs_clean(seed):
    chance, safe, caught = random.Random(seed), 0, 0
    for _ in range(250):
        spec = random_spec(chance, grouped=True)
        for analysis in memplan.analyze(spec, effort=0), scattered(spec, chance):
            simulation = memplan.simulate(analysis)
            assert simulation.clean or not analysis.valid, (spec.tensors, spec.ops, spec.window)
            assert all(found.writer for found in simulation.corruptions)
            safe += analysis.valid
            caught += not simulation.clean
    assert safe > 100
    assert caught > 100


@pytest.mark.parametrize("seed", range(2))
def test_gaps_trim_and_trails_that_the_verifier_accepts_run_clean(seed):
    chance, overlapped, restored = random.Random(seed), 0, 0
    for _ in range(120):
        spec = with_sharing(random_spec(chance, grouped=chance.random() < 0.7), chance)
        for analysis in memplan.analyze(spec, effort=0), scattered(spec, chance):
            if analysis.valid:
                simulation = memplan.simulate(analysis)
                assert simulation.clean, (list(spec.tensors), list(spec.ops), spec.window)
                overlapped += simulation.overlapped_writes
                restored += simulation.bytes_restored > 0
    assert overlapped > 2 and restored > 20


@pytest.mark.parametrize("seed", range(2))
def test_every_overlap_of_plain_tensors_is_caught_and_blamed_on_the_pair(seed):
    chance, unsafe = random.Random(seed), 0
    for _ in range(250):
        analysis = scattered(random_spec(chance, grouped=False), chance)
        simulation = memplan.simulate(analysis)
        assert simulation.clean == analysis.valid
        overlaps = {frozenset(d.tensors): d for d in analysis.diagnostics if d.code == "overlap"}
        for found in simulation.corruptions:
            overlap = overlaps[frozenset((found.victim, found.writer))]
            assert overlap.bytes[0] <= found.byte < overlap.bytes[1]
            assert overlap.pool == found.pool
        unsafe += not analysis.valid
    assert unsafe > 50


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 4)])
def test_a_strided_view_harms_exactly_its_own_bytes(shape):
    """Against the addresses listed one by one."""
    chance = random.Random(0)
    for _ in range(5):
        origin = [chance.randrange(n) for n in shape]
        dims = [chance.randint(1, n - at) for n, at in zip(shape, origin, strict=True)]
        boxes = [range(at, at + n) for at, n in zip(origin, dims, strict=True)]
        inside = [all(map(range.__contains__, boxes, at)) for at in product(*map(range, shape))]
        for byte, first in product(range(2 * len(inside)), ("view", "probe")):
            pool = memplan.TensorPool()
            pool.request_tensor("base", shape, [], dtype="int16")
            pool.request_view("view", "base", dims, origin, [0, 2] if first == "view" else [1])
            pool.request_tensor("probe", size=1, exec_order=[1] if first == "view" else [0, 2])
            layout = pool.adopt({"base": 0, "probe": byte}, allow_unsafe=True)
            found = memplan.simulate(analysis_of(layout)).corruptions
            assert [(c.victim, c.byte) for c in found] == [(first, byte)] * inside[byte // 2]
