"""ggml's quantized types, whose rows are whole blocks."""

import random

import numpy as np
import pytest

import memplan
from memplan.core.dtypes import parse_dtype
from memplan.pool.overlap import share_bytes
from memplan.pool.schedule import lower
from tests.formats.reading import exported, faults_of, meaning, spec_of


@pytest.mark.parametrize(
    ("name", "bits_per_weight"),
    [("Q4_0", 4.5), ("q8_0", 8.5), ("GGML_TYPE_Q4_K", 4.5), ("q6_K", 6.5625), ("IQ2_XXS", 2.0625)],
)
def test_sizes_match_ggmls_published_bits_per_weight(name, bits_per_weight):
    assert parse_dtype(name).bytes_for([3, 512]) * 8 == 3 * 512 * bits_per_weight


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("dims: [32, 48], dtype: Q4_0", "rows of 48"),
        ("dims: [], dtype: Q4_0", "rows of 1"),
        ("dims: [256], dtype: Q4_K_M", "mixture"),
        ("dims: [8], view: w", "rows of 8"),
        ("dims: [32], view: {of: w, start: 16}", "split a block"),
        ("dims: [2, 32], view: {of: w, start: [0, 16]}", "split a block"),
        ("dims: [2, 32], view: {of: w, strides: [48, 1]}", "split a block"),
        ("dims: [2, 32], view: {of: w, strides: [32, 2]}", "last stride"),
        ("dims: [2, 64], view: {of: w, start: [0, 0]}, dtype: Q2_0", "has dtype Q2_0"),
    ],
)
def test_no_block_is_split(keys, says):
    base = "{name: w, dims: [4, 64], dtype: Q4_0, exec_order: 0}"
    (fault,) = faults_of(f"tensors: [{base}, {{name: a, exec_order: 0, {keys}}}]")
    assert says in fault


def test_views_cover_the_bytes_of_their_blocks():
    rng, addresses = random.Random(0), np.arange(4 * 4 * 34).reshape(4, 4, 34)
    for _ in range(60):
        text, covered = "tensors:\n- {name: w, dims: [4, 128], dtype: Q8_0, exec_order: 0}\n", []
        for name in "ab":
            (top, bottom), (left, right) = (sorted(rng.sample(range(5), 2)) for _ in "yx")
            place = rng.choice([[top, 32 * left], f"{128 * top + 32 * left}, strides: [128, 1]"])
            text += f"- {{name: {name}, dims: [{bottom - top}, {32 * (right - left)}], "
            text += f"exec_order: 0, view: {{of: w, start: {place}}}}}\n"
            covered.append(set(addresses[top:bottom, left:right].flat))
        groups = lower(spec_of(text)).groups
        for link, own in zip((groups.links[1], groups.links[2]), covered, strict=True):
            assert (link.delta, link.delta + link.span) == (min(own), max(own) + 1)
        assert share_bytes(groups, 1, 2) == bool(covered[0] & covered[1])


def test_a_quantized_cache_is_simulated_and_exported(run, write):
    text = """tensors:
      - {name: k, dims: [2, 8, 64], dtype: Q8_0, exec_order: [0, 2]}
      - {name: new, dims: [2, 1, 32], view: {of: k, start: [0, 7, 32]}, exec_order: [1, 2]}
    """
    write(text, "spec.yaml")
    assert run("simulate", "spec.yaml").exit_code == 0
    analysis = memplan.analyze(spec_of(text))
    assert analysis.peak_bytes == 2 * 8 * 2 * 34
    assert meaning(spec_of(exported(analysis, "yaml"))) == meaning(analysis.spec)


def test_real_memory_shows_each_row_as_its_bytes():
    pool = memplan.TensorPool()
    whole = pool.request_tensor("w", [4, 64], dtype="Q4_0", exec_order=[0])
    part = pool.request_view("p", "w", [2, 32], start=[1, 32], exec_order=[0])
    with pytest.raises(memplan.InputError, match="rows of 5"):
        pool.request_tensor("odd", [5], dtype="Q4_0", exec_order=[0])
    with pytest.raises(memplan.InputError, match="cannot be padded"):
        pool.request_tensor("padded", [32], dtype="Q4_0", padding=[(1, 1)])
    pool.finalize()
    pool.allocate()
    whole.access(lambda values: values.fill(0))
    part.access(lambda values: values.fill(1))
    expected = np.zeros((4, 36), np.uint8)
    expected[1:3, 18:] = 1
    assert np.array_equal(np.asarray(whole), expected)
    assert whole.calc_offset([2, 40]) == 2 * 36 + 18


def test_a_host_tensor_takes_quantized_bytes_only():
    assert memplan.HostTensor("Q6_K", [2, 256]).as_array().shape == (2, 210)
    with pytest.raises(memplan.InputError, match="does not quantize"):
        memplan.HostTensor.from_constant([0.0] * 32, "Q4_0")
