import numpy as np
import pytest

import memplan
from memplan import InputError, StateError, TensorPool, UnsafeLayoutError


def steps(tensor):
    return tensor.placement.first, tensor.placement.last


def test_requests_merge_and_the_pool_can_be_planned_again():
    pool = TensorPool()
    x = pool.request_tensor("x", dims=(32, 784), exec_order=[0, 3], lifespan="forward")
    again = pool.request_preallocated_tensor("x", (32, 784), exec_order=[5], lifespan="backward")
    row = pool.request_view("row", of="x", dims=(1, 784), start=(4, 0), exec_order=[3])
    pool.request_tensor("y", dims=(100,), exec_order=[6, 8])
    assert again is x
    assert pool.finalize("best", 0, 8).peak_bytes == 32 * 784 * 4
    assert (steps(x), x.placement.lifespan.label) == ((0, 5), "iteration")
    assert row.offset == x.offset + 4 * 784 * 4

    pool.expand_lifespan("x", exec_order=[6])
    pool.set_batch_size("x", 8)
    assert pool.finalize("best", 0, 8).peak_bytes == 8 * 784 * 4 + 400
    assert pool.finalize("best", 0, 5).peak_bytes == 8 * 784 * 4
    assert pool["y"].offset is None
    pool.expand_lifespan("y", lifespan="max")
    assert pool.finalize("basic", 0, 5).peak_bytes == 8 * 784 * 4 + 400


@pytest.mark.parametrize(
    ("orders", "lifespan", "expected"),
    [
        ([3, 9], "iteration", (3, 3)),
        ([0, 3, 9], "iteration", (2, 3)),
        ([0, 9], "iteration", (2, 5)),
        ([0, 1], "iteration", (None, None)),
        ([7, 9], "iteration", (None, None)),
        ([3, "end"], "iteration", (3, 5)),
        ([9], "max", (2, 5)),
        (None, "epoch", (2, 5)),
        ([3], ["forward_infer", "forward"], (2, 5)),
        ([], "max", (None, None)),
        ([3], "unmanaged", (None, None)),
    ],
)
def test_lifetimes_in_a_window(orders, lifespan, expected):
    pool = TensorPool()
    tensor = pool.request_tensor("t", (4,), orders, lifespan)
    pool.finalize("best", 2, 5)
    assert steps(tensor) == expected


def test_a_group_is_one_buffer_with_all_its_members_needs():
    pool = TensorPool()
    pool.request_tensor("odd", size=3, exec_order=[0, 9])
    a = pool.request_tensor("a", size=10, exec_order=[0, 1])
    pool.request_tensor("b", size=40, exec_order=[1, 2], in_place=a, alignment=32)
    pool.request_view("v", of="b", size=4, start=36, exec_order=[7])
    pool.finalize("basic")
    assert (a.offset, a.placement.extent, steps(a), pool["v"].offset) == (32, 40, (0, 7), 68)


def test_nested_views_add_up_and_are_bounded_by_the_root():
    pool = TensorPool()
    pool.request_tensor("root", (10,), [0])
    pool.request_view("head", "root", (3,), exec_order=[0])
    beyond = pool.request_view("next", "head", (3,), start=3, exec_order=[0])
    pool.request_view("last", "root", (1,), start=9, exec_order=[0])
    with pytest.raises(InputError, match="out of bounds"):
        pool.request_view("past", "last", (1,), start=1, exec_order=[0])
    pool.finalize()
    assert beyond.offset == 12


@pytest.mark.parametrize("seed", range(20))
def test_sub_tensors_lie_where_numpy_puts_them(seed):
    rng = np.random.default_rng(seed)
    pool, parent = TensorPool(), "root"
    root = array = np.zeros(rng.integers(2, 7, rng.integers(1, 5)), dtype=np.int16)
    pool.request_tensor(parent, root.shape, [0], dtype=np.int16)
    for name in ("outer", "inner"):
        origin = [rng.integers(0, n) for n in array.shape]
        array = array[
            tuple(
                slice(o, rng.integers(o, n) + 1) for o, n in zip(origin, array.shape, strict=True)
            )
        ]
        view, parent = pool.request_view(name, parent, array.shape, origin, [0]), name
        pool.finalize()
        assert view.offset == array.ctypes.data - root.ctypes.data
        assert (view.placement.strides is None) == array.flags.c_contiguous
        strides = view.placement.strides or array.strides
        assert np.array_equal(
            np.subtract(array.shape, 1) * strides, np.subtract(array.shape, 1) * array.strides
        )


@pytest.mark.parametrize(
    "misuse",
    [
        lambda pool: pool.request_tensor("x", (1,), [0]),
        lambda pool: pool.request_tensor("", (1,), [0]),
        lambda pool: pool.request_tensor("y", (-1,), [0]),
        lambda pool: pool.request_tensor("y", (1.5,), [0]),
        lambda pool: pool.request_tensor("y", (1,), [-1]),
        lambda pool: pool.request_tensor("y", exec_order=[0]),
        lambda pool: pool.request_tensor("y", (1,), [0], "forever"),
        lambda pool: pool.request_tensor("y", (1,), [0], dtype="float31"),
        lambda pool: pool.request_tensor("y", (1,), [0], alignment=0),
        lambda pool: pool.request_preallocated_tensor("x", (4, 2), [0]),
        lambda pool: pool.request_preallocated_tensor("y", (2, 4), [0]),
        lambda pool: pool.request_view("v", "y", (1,)),
        lambda pool: pool.request_view("v", "x", (1, 4), (2, 0)),
        lambda pool: pool.expand_lifespan("x", "unmanaged"),
        lambda pool: pool.set_batch_size("y", 1),
        lambda pool: pool.finalize("bestest"),
        lambda pool: pool.finalize("best", 3, 2),
        lambda pool: pool["x"].offset,
    ],
)
def test_misuse_raises_a_memplan_error(misuse):
    pool = TensorPool()
    pool.request_tensor("x", (2, 4), [0])
    with pytest.raises(memplan.MemplanError):
        misuse(pool)


def test_a_change_discards_the_plan_and_a_smaller_batch_is_checked_against_views():
    pool = TensorPool()
    x = pool.request_tensor("x", (8, 4), [0])
    pool.request_view("row", x, (1, 4), (5, 0), [0])
    pool.finalize()
    pool.set_batch_size(x, 4)
    with pytest.raises(StateError):
        _ = x.offset
    with pytest.raises(InputError, match="out of bounds"):
        pool.finalize()


def test_an_unsafe_layout_is_refused_unless_asked_for():
    pool = TensorPool()
    pool.request_tensor("a", size=8, exec_order=[0], offset=0)
    pool.request_tensor("b", size=8, exec_order=[0], offset=4)
    with pytest.raises(UnsafeLayoutError, match="'a' overlaps 'b'"):
        pool.finalize()
    assert not pool.finalize(allow_unsafe=True).valid


def test_a_views_pin_places_its_root_and_pins_must_agree(analyze):
    spec = """
        tensors:
          - {name: a, dims: [8], exec_order: [0]%s}
          - {name: v, dims: [2], exec_order: [0], view: {of: a, start: 4}, offset: 80}
    """
    assert analyze(spec % "").tensors[0].offset == 64
    with pytest.raises(InputError, match="shares a buffer"):
        analyze(spec % ", offset: 0")


def test_memory_pool_tokens_resolve_to_offsets():
    memory = memplan.MemoryPool()
    tokens = [memory.request_memory(*block) for block in [(1, 5, 9), (2, 1, 7), (3, 8, 11)]]
    with pytest.raises(StateError):
        memory.offset(tokens[0])
    assert memory.plan().peak_bytes == 4
    assert memory.plan("basic").peak_bytes == 6
    assert [memory.offset(token) for token in tokens] == [0, 1, 3]
