import random

import pytest

from memplan import InputError
from memplan.planning.bottlenecks import is_best
from memplan.planning.graph import Buffer, Graph
from memplan.planning.ordering import best_order


def random_spec(rng, count):
    tensors = {name: {"size": rng.randint(1, 99)} for name in ("x", "z")}
    ops = []
    for k in range(count):
        reads = rng.sample(list(tensors), rng.choice([0, 1, 1, 1, 2, 2]))
        writes = [f"t{k}.{i}" for i in range(rng.choice([1, 1, 2]))]
        tensors |= {
            name: {"size": rng.choice([9, 99, 999]) + rng.randint(0, 60)} for name in writes
        }
        ops.append({"name": f"op{k}", "reads": reads, "writes": writes})
    outputs = sorted({ops[-1]["writes"][0], rng.choice(list(tensors))})
    return {"inputs": ["x", "z"], "outputs": outputs, "tensors": tensors, "ops": ops}


def least_live_bytes(spec):
    """Tries every order, remembering only the best way to finish from each set."""
    ops, size = spec["ops"], {name: fields["size"] for name, fields in spec["tensors"].items()}
    known = {}

    def finish(left, have):
        if left and left not in known:
            wanted = {name for k in left for name in ops[k]["reads"]} | set(spec["outputs"])
            known[left] = min(
                max(
                    sum(size[name] for name in (have & wanted) | set(ops[k]["writes"])),
                    finish(left - {k}, have | set(ops[k]["writes"])),
                )
                for k in left
                if have.issuperset(ops[k]["reads"])
            )
        return known.get(left, 0)

    inputs = set(spec["inputs"])
    return max(sum(size[name] for name in inputs), finish(frozenset(range(len(ops))), inputs))


def order_of(analysis):
    return [op.name for op in analysis.spec.ops]


@pytest.mark.parametrize("seed", range(120))
def test_small_graphs_equal_brute_force(seed, analyze):
    rng = random.Random(seed)
    spec = random_spec(rng, rng.randint(2, 9))
    analysis = analyze(spec, reorder=True)
    assert analysis.peak_bytes == least_live_bytes(spec)
    assert analysis.passes[0].method == "exact search"


def random_graph(rng):
    count = rng.randint(1, 7)
    before = [frozenset(o for o in range(op) if rng.random() < 0.3) for op in range(count)]
    buffers = [
        Buffer(
            rng.randint(1, 50),
            tuple(sorted(rng.sample(range(count), rng.randint(1, min(count, 3))))),
            rng.random() < 0.15,
            rng.random() < 0.15,
        )
        for _ in range(rng.randint(1, 9))
    ]
    return Graph(before, buffers, [0] * count)


@pytest.mark.parametrize("seed", range(200))
def test_the_search_equals_trying_every_order(seed):
    graph = random_graph(random.Random(seed))
    found = best_order(graph)
    assert found.exact
    assert found.order in graph.orders()
    least = min(max(graph.loads(order)) for order in graph.orders())
    assert found.live_bytes == max(graph.loads(found.order)) == least


def test_cuts_prove_only_the_best_orders_and_most_of_them():
    proofs = []
    for rng in map(random.Random, range(500)):
        graph = random_graph(rng)
        graph = graph._replace(scratch=[rng.choice([0, 0, -9, 9]) for _ in graph.before])
        by_peak = {max(graph.loads(order)): order for order in graph.orders()}
        best, *others = (by_peak[peak] for peak in sorted(by_peak))
        assert not any(is_best(graph, order, 10**6) for order in others)
        proofs.append(is_best(graph, best, 10**6))
    assert sum(proofs) > 400


def test_gated_layers_are_proved_without_trying_every_place_for_their_masks():
    """Each layer reads a copy of one mask, which can be made at any time before."""
    before, buffers, layers = [set()], [], 24
    for start in range(0, 5 * layers, 5):
        copy, attend, gate, up, down = range(start + 1, start + 6)
        before += {0}, {start, copy}, {attend}, {attend}, {gate, up}
        buffers += Buffer(1, (copy, attend)), Buffer(90, (start, attend))
        buffers += Buffer(90, (attend, gate, up)), Buffer(200, (gate,)), Buffer(200, (up,))
        buffers += Buffer(200, (gate, down)), Buffer(200, (up, down))
    buffers.append(Buffer(1, (0, *range(1, 5 * layers, 5))))
    graph = Graph(list(map(frozenset, before)), buffers, [0] * len(before))
    assert best_order(graph, work=20_000_000)[1:] == (90 + 3 * 200 + 1, True)


def test_a_beam_takes_over_when_work_runs_out():
    branches = 40  # each swells and shrinks; all are written first, and joined at the end
    before = [frozenset()] * branches + [frozenset({i}) for i in range(branches)]
    buffers = [Buffer(1000 + 7 * i, (i, branches + i)) for i in range(branches)]
    buffers += [Buffer(50 + i, (branches + i, 2 * branches)) for i in range(branches)]
    graph = Graph([*before, frozenset(range(branches, 2 * branches))], buffers, [0] * 81)
    found = best_order(graph, work=300_000)
    assert not found.exact
    assert found.live_bytes == max(graph.loads(found.order)) < 4100


BRANCHES = """
    inputs: [x]
    outputs: [y]
    tensors:
      x: {size: 100}
      a1: {size: 900}
      b1: {size: 700}
      a2: {size: 50}
      b2: {size: 60}
      y: {size: 110}
      state: {size: 4, lifespan: unmanaged}
    ops:
      - {name: grow_a, reads: [x], writes: [a1]}
      - {name: grow_b, reads: [x], %s}
      - {name: shrink_a, writes: [a2], %s}
      - {name: shrink_b, reads: [b1], writes: [b2]}
      - {name: join, reads: [a2, b2], writes: [y]}
"""


@pytest.mark.parametrize(
    ("grow_b", "shrink_a"),
    [
        ("writes: [b1]", "reads: [a1], after: [grow_b]"),
        ("writes: [b1], effects: true", "reads: [a1], effects: true"),
        ("writes: [b1, state]", "reads: [a1, state]"),
        ("writes: [b1], until: shrink_a", "reads: [a1]"),
    ],
)
def test_keys_and_state_restrain_the_order(grow_b, shrink_a, analyze):
    free = order_of(analyze(BRANCHES % ("writes: [b1]", "reads: [a1]"), reorder=True))
    assert free.index("shrink_a") < free.index("grow_b")
    order = order_of(analyze(BRANCHES % (grow_b, shrink_a), reorder=True))
    assert order.index("grow_b") < order.index("shrink_a")


def test_the_result_of_a_transfer_is_not_read_before_its_end(analyze):
    analysis = analyze(
        """
        inputs: [x]
        outputs: [y, z]
        tensors: {x: {size: 900}, tile: {size: 8}, y: {size: 1}, big: {size: 500}, z: {size: 1}}
        ops:
          - {name: start, reads: [x], writes: [tile], until: wait}
          - {name: grow, writes: [big]}
          - {name: wait}
          - {name: use, reads: [tile], writes: [y]}
          - {name: shrink, reads: [big], writes: [z]}
        """,
        reorder=True,
    )
    order = order_of(analysis)
    assert order.index("start") < order.index("wait") < order.index("use")
    assert analysis.peak_bytes < 1000


def test_an_in_place_write_waits_for_every_reader(analyze):
    analysis = analyze(
        """
        inputs: [x]
        outputs: [y, z]
        tensors:
          {x: {size: 99}, r: {size: 99, in_place: x}, y: {size: 1}, z: {size: 500}, w: {size: 800}}
        ops:
          - {name: reader, reads: [x], writes: [z]}
          - {name: relu, reads: [x], writes: [r]}
          - {name: heavy, reads: [r], writes: [w, y]}
        """,
        reorder=True,
    )
    assert analysis.valid
    assert order_of(analysis) == ["reader", "relu", "heavy"]


def test_disjoint_strided_views_are_written_in_any_order_and_bodies_move_whole(analyze):
    analysis = analyze(
        """
        outputs: [whole]
        tensors:
          whole: {dims: [4, 2]}
          left: {dims: [4, 1], view: {of: whole, start: [0, 0]}}
          right: {dims: [4, 1], view: {of: whole, start: [0, 1]}}
          a: {size: 400}
          b: {size: 400}
          inner: {size: 40}
        ops:
          - {name: make_b, writes: [b]}
          - {name: make_a, writes: [a], after: [make_b]}
          - {name: fill_left, reads: [a], writes: [left]}
          - name: loop
            body:
              - {name: first, reads: [b], writes: [inner]}
              - {name: second, reads: [inner], writes: [right]}
        """,
        reorder=True,
    )
    assert order_of(analysis) == ["make_b", "loop", "make_a", "fill_left"]
    assert analysis.peak_bytes == 400 + 40 + 32


@pytest.mark.parametrize("planner", ["best", "skyline", "basic"])
def test_the_peak_is_never_worse_and_unhelpful_moves_are_undone(planner, analyze):
    for seed in range(12):
        spec = random_spec(random.Random(seed), 16) | {"alignment": 64}
        given, moved = analyze(spec, planner), analyze(spec, planner, reorder=True)
        assert moved.passes[0].before_bytes == given.peak_bytes >= moved.peak_bytes
        assert (order_of(moved) == order_of(given)) == (moved.peak_bytes == given.peak_bytes)


def test_operators_stay_inside_the_window(analyze):
    analysis = analyze(BRANCHES % ("writes: [b1]", "reads: [a1]"), reorder=True, window=(2, 5))
    assert order_of(analysis) == ["grow_a", "shrink_a", "grow_b", "shrink_b", "join"]


def test_an_input_without_operators_is_refused(analyze):
    with pytest.raises(InputError, match="needs operators"):
        analyze("tensors: [{name: a, size: 1, exec_order: 0}]", reorder=True)


def tangled_spec(rng):
    """Views, in-place writes, state and bodies, all used lawfully in the order given."""
    tensors = {"x": {"size": 8}, "state": {"size": 8, "lifespan": "max"}}
    values, ops = ["x"], []
    for k in range(rng.randint(4, 14)):
        reads, name = rng.sample(values, min(len(values), rng.randint(1, 2))), f"t{k}"
        op = {"name": f"op{k}", "reads": reads + ["state"] * (rng.random() < 0.15)}
        kind, base = rng.random(), rng.choice(values)
        if kind < 0.2 and "view" not in tensors[base]:
            tensors[name] = {"size": tensors[base]["size"], "in_place": base}
            values = [v for v in values if base not in (v, tensors[v].get("view", {}).get("of"))]
        elif kind < 0.45 and "view" not in tensors[base]:
            start = rng.randrange(tensors[base]["size"])
            size = rng.randint(1, tensors[base]["size"] - start)
            tensors[name] = {"size": size, "view": {"of": base, "start": start}}
        else:
            tensors[name] = {"size": rng.choice([2, 8, 40, 90])}
        values.append(name)
        op["writes"] = [name] + ["state"] * (rng.random() < 0.1)
        if kind > 0.9:
            op = {"name": f"loop{k}", "body": [op]}
        ops.append(op)
    return {"inputs": ["x"], "outputs": values[-2:], "tensors": tensors, "ops": ops}


def execute(analysis):
    """What each operator reads when the plan is run on an arena of labels."""
    arena, seen = [None] * analysis.peak_bytes, {}
    where = {row.name: slice(row.offset, row.offset + row.size) for row in analysis.tensors}
    for name in ("x", "state"):
        arena[where[name]] = [name] * 8
    for op in (inner for outer in analysis.spec.ops for inner in outer.body or [outer]):
        seen[op.name] = [arena[where[name]] for name in op.reads]
        for name in op.writes:
            arena[where[name]] = [op.name] * len(arena[where[name]])
    return seen, [arena[where[name]] for name in (*analysis.spec.outputs, "state")]


def test_every_operator_reads_the_same_values_in_the_new_order(analyze):
    moved = 0
    for seed in range(120):
        spec = tangled_spec(random.Random(seed))
        given, best = analyze(spec), analyze(spec, reorder=True)
        assert given.valid and best.valid
        assert execute(best) == execute(given)
        moved += order_of(best) != order_of(given)
    assert moved > 20
