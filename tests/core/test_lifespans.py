from itertools import product

import pytest

from memplan.core.errors import InputError
from memplan.core.lifespans import Lifespan, parse_lifespan

MANAGED = [span for span in Lifespan.__members__.values() if span]


@pytest.mark.parametrize(
    ("bits", "spellings"),
    [
        (0, ["unmanaged", "VIRTUAL"]),
        (4, ["calc_gradient", " Calc Gradient", "calcGradient", "CALC_GRAD_LIFESPAN"]),
        (5, [["forward", "calc_gradient"], "forward + calc-gradient", "FORWARD_GRAD_LIFESPAN"]),
        (14, ["backward", "BACKWARD_FUNC_LIFESPAN", "CALC_GRAD_DERIV_AGRAD_LIFESPAN"]),
        (127, ["nntrainer::TensorLifespan::MAX_LIFESPAN", "Lifespan.MAX", Lifespan.MAX]),
    ],
)
def test_names_have_nntrainers_bits(bits, spellings):
    assert {parse_lifespan(spelling) for spelling in spellings} == {bits}


def test_only_three_last_the_whole_window():
    assert {span.label for span in MANAGED if span.is_long} == {"epoch", "forward_infer", "max"}


def test_combining_never_shortens_and_labels_read_back():
    for a, b in product(MANAGED, repeat=2):
        both = parse_lifespan([a, b])
        assert a in both and b in both and both.is_long == (a.is_long or b.is_long)
        assert parse_lifespan(both.label) == both


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("itreation", "Did you mean 'iteration'"),
        (["unmanaged", "max"], "cannot be combined"),
        ([], "empty"),
        ("", "unknown lifespan"),
        (3, "not a lifespan"),
    ],
)
def test_what_is_no_lifespan(value, words):
    with pytest.raises(InputError, match=words):
        parse_lifespan(value)
