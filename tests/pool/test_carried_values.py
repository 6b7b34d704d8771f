import pytest

import memplan


@pytest.mark.parametrize("window", [(4, 4), (3, 4), (3, 6)])
@pytest.mark.parametrize("through_a_view", [False, True])
@pytest.mark.parametrize(("later_use", "safe"), [(9, False), (4, True)])
def test_a_value_carried_across_the_window_may_not_be_overwritten(
    window, through_a_view, later_use, safe
):
    pool = memplan.TensorPool()
    pool.request_tensor("a", size=8, exec_order=[0] if through_a_view else [0, later_use])
    if through_a_view:
        pool.request_view("part", "a", size=4, exec_order=[later_use])
    pool.request_tensor("b", size=8, exec_order=[4], in_place="a")
    assert pool.finalize("basic", *window, allow_unsafe=True).valid == safe
