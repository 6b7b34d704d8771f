import itertools
import random

import pytest

from memplan import PoolSpec, SearchOptions, TensorPool


def least_peak(tensors, pool):
    """First fit in some order reaches every optimum."""
    best = None
    for order in itertools.permutations(tensors):
        placed = []
        for size, first, last, _ in order:
            extent, offset = -(-size // pool.pad_to) * pool.pad_to, 0
            for low, high in sorted(p[:2] for p in placed if p[2] <= last and first <= p[3]):
                if offset + extent > low:
                    offset = max(offset, -(-high // pool.alignment) * pool.alignment)
            placed.append((offset, offset + extent, first, last))
        peak = max((p[1] for p in placed), default=0)
        best = peak if best is None else min(best, peak)
    return best


def planned(tensors, pools, planner="best"):
    pool = TensorPool(pools=pools)
    for i, (size, first, last, allowed) in enumerate(tensors):
        pool.request_tensor(f"t{i}", size=size, exec_order=[first, last], pool=allowed)
    return pool.finalize(planner)


@pytest.mark.parametrize("seed", range(150))
def test_the_choice_of_pools_equals_brute_force(seed):
    rng = random.Random(seed)
    names = ["a", "b", "c"][: rng.choice([2, 2, 3])]
    pools = [
        PoolSpec(n, rng.randint(6, 26), rng.choice([1, 4]), rng.choice([1, 1, 4])) for n in names
    ]
    tensors = []
    for _ in range(rng.randint(2, 5)):
        first = rng.randint(0, 3)
        allowed = sorted(rng.sample(names, rng.choice([1, 2, 2, len(names)])))
        tensors.append((rng.randint(1, 14), first, first + rng.randint(0, 3), allowed))
    costs = []
    for homes in itertools.product(*(tensor[3] for tensor in tensors)):
        pairs = list(zip(tensors, homes, strict=True))
        peaks = [least_peak([t for t, home in pairs if home == p.name], p) for p in pools]
        if all(peak <= pool.capacity for peak, pool in zip(peaks, pools, strict=True)):
            costs.append(peaks[:0:-1])
    layout = planned(tensors, pools)
    assert all(row.pool in t[3] for row, t in zip(layout.tensors, tensors, strict=True))
    assert (layout.excess_bytes == 0, layout.cannot_fit) == (bool(costs), not costs)
    if costs:
        assert [pool.peak_bytes for pool in layout.pools][:0:-1] == min(costs)
        assert layout.optimal


def test_the_least_touched_tensor_spills_and_the_bound_counts_only_tied_ones():
    pool = TensorPool(pools=[PoolSpec("sram", 250), PoolSpec("psram")])
    pool.request_tensor("tied", size=50, exec_order=[0, 3])
    for name, orders in (("hot", [0, 1, 2, 3]), ("cold", [0, 3]), ("warm", [0, 1, 3])):
        pool.request_tensor(name, size=100, exec_order=orders, pool=["sram", "psram"])
    layout = pool.finalize()
    assert [row.name for row in layout.tensors if row.pool == "psram"] == ["cold"]
    assert [plan.lower_bound_bytes for plan in layout.pools] == [50, 0]


def test_a_tensor_may_prefer_a_later_pool():
    layout = planned([(8, 0, 0, ["b", "a"]), (8, 0, 0, ["a", "b"])], [PoolSpec("a"), PoolSpec("b")])
    assert [row.pool for row in layout.tensors] == ["b", "a"]


@pytest.mark.parametrize("planner", ["best", "basic"])
def test_a_large_input_is_made_to_fit_and_claims_no_false_proof(planner):
    rng = random.Random(1)
    pool = TensorPool(pools=[PoolSpec("sram", 6000, 16), PoolSpec("psram")])
    for i in range(400):
        orders = [i // 2, i // 2 + rng.randint(0, 20)]
        pool.request_tensor(
            f"t{i}", size=rng.randint(1, 900), exec_order=orders, pool=["sram", "psram"]
        )
    layout = pool.finalize(planner, options=SearchOptions(effort=0.05))
    assert (4000 if planner == "best" else 0) < layout.pools[0].peak_bytes <= 6000
    assert not layout.optimal


def test_overflow_names_need_limit_and_excess_for_each_pool(analyze):
    analysis = analyze("""
        pools: [{name: sram, capacity: 100}, {name: psram, capacity: 150}]
        tensors:
          - {name: a, size: 120, exec_order: [0]}
          - {name: b, size: 200, exec_order: [0], pool: psram}
    """)
    over = [(d.pool, d.bytes) for d in analysis.diagnostics if d.code == "over-budget"]
    assert over == [("sram", (100, 120)), ("psram", (150, 200))]
    assert analysis.verdict == "cannot fit"
