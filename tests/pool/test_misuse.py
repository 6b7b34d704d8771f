import numpy as np
import pytest

import memplan

MISUSES = {
    "dims in no order": lambda pool, path: pool.request_tensor("y", {3, 2}, 0),
    "dims as bytes": lambda pool, path: pool.request_tensor("y", b"ab", 0),
    "an array without dimensions": lambda pool, path: pool.request_tensor("y", [1], np.array(3)),
    "a pool by number": lambda pool, path: pool.request_tensor("y", [1], 0, pool=3),
    "pools by name": lambda pool, path: memplan.TensorPool(pools=["sram"]),
    "options": lambda pool, path: pool.finalize(options=3),
    "offsets as a list": lambda pool, path: pool.adopt([0]),
    "a negative pin": lambda pool, path: memplan.MemoryPool().request_memory(4, 0, 0, offset=-1),
    "no path": lambda pool, path: memplan.load(None),
    "one step as a window": lambda pool, path: memplan.load(path, window=3),
    "keep": lambda pool, path: memplan.load(path, keep=[3]),
    "symbols": lambda pool, path: memplan.load(path, symbols=[1]),
    "bounds": lambda pool, path: memplan.load(path, bounds=3),
    "budget": lambda pool, path: memplan.analyze(memplan.load(path), budget={1: 1}),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_an_argument_of_the_wrong_kind_is_an_input_error(misuse, examples):
    pool = memplan.TensorPool()
    pool.request_tensor("x", (4, 8), [0, 3])
    with pytest.raises(memplan.InputError):
        MISUSES[misuse](pool, examples / "first.yaml")


def test_a_capacity_may_have_a_unit():
    pool = memplan.TensorPool(pools=[memplan.PoolSpec("sram", "1 KiB")])
    pool.request_tensor("x", size=1030, exec_order=0)
    assert pool.finalize().excess_bytes == 6
