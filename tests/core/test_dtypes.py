import numpy as np
import pytest

from memplan.core.dtypes import DTYPES, parse_dtype
from memplan.core.errors import InputError


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in DTYPES if hasattr(np, name)),
        *("half", "single", "double", "byte", "ubyte", "short", "ushort", "intc", "uintc"),
        *("longlong", "ulonglong", "csingle", "cdouble", "bool_"),
    ],
)
def test_numpys_names_have_numpys_sizes(name):
    dtype = np.dtype(name)
    assert parse_dtype(name) == parse_dtype(dtype) == parse_dtype(dtype.type)
    assert parse_dtype(name).bytes_for((3, 5)) == np.empty((3, 5), dtype).nbytes


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("float16", ["FP16", "f16", " Float 16 ", "torch.float16", "jax.numpy.float16"]),
        ("int8", ["i8", "QINT8", "int8_t"]),
        ("bfloat16", ["bf16"]),
        ("float8_e4m3fn", ["FLOAT8E4M3FN", "f8E4M3FN", "fp8"]),
    ],
)
def test_short_forms(name, spellings):
    assert {parse_dtype(spelling).name for spelling in spellings} == {name}


def test_narrow_elements_are_packed_and_rounded_up():
    assert [DTYPES["int4"].bytes_for(dims) for dims in ((), (2,), (3, 3), (0, 9))] == [1, 1, 5, 0]
    assert DTYPES["int4"].alignment == 1


@pytest.mark.parametrize("name", ["float", "int", "long", "f8", float])
def test_a_name_whose_width_depends_on_the_framework_is_refused(name):
    with pytest.raises(InputError, match="ambiguous"):
        parse_dtype(name)


def test_a_slip_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'float32'"):
        parse_dtype("flaot32")
