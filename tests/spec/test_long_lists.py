"""A long list is read by column. It must mean what its entries mean when read one by one."""

import random

import pytest

from memplan.core.errors import InputError
from memplan.formats.text import tree
from tests.spec.reading import meaning, spec_of

COUNT = 2 * tree.BATCH_ENTRIES + 7
SIZES = ["dims: [2, 3]", "dims: [batch, 4], dtype: int8", "size: 1 KiB", "dims: [010]", "size: 7"]
EXTRAS = ["", "", ", alignment: 16", ", lifespan: max", ", pad_to: 8", ", dtype: ~"]
SLIPS = [", alignment: 0", ", dims: [1], size: 1", ", pool: nowhere", ", colour: red", ", view: t0"]


def graph(chance, slip):
    extras = [chance.choice(EXTRAS) for _ in range(COUNT)]
    extras[chance.randrange(COUNT)] = slip
    sizes = [chance.choice(SIZES) for _ in range(COUNT)]
    tensors = [
        f"  - {{name: t{i}, {size}{'' if 'dtype' in size and 'dtype' in extra else extra}}}"
        for i, (size, extra) in enumerate(zip(sizes, extras, strict=True))
    ]
    ops = [
        f"  - {{reads: [t{chance.randrange(i)}], writes: [t{i}]{f', name: n{i}' * (i % 3 > 0)}}}"
        for i in range(1, COUNT)
    ]
    return "\n".join(["symbols: {batch: 2}", "inputs: [t0]", "tensors:", *tensors, "ops:", *ops])


def outcome(text):
    try:
        spec = spec_of(text.encode())
    except InputError as error:
        return error.faults
    return meaning(spec), [row.place for row in (*spec.tensors, *spec.ops)]


@pytest.mark.parametrize("slip", ["", *SLIPS])
def test_by_column_as_by_row(slip, monkeypatch):
    text = graph(random.Random(slip), slip)
    by_column = outcome(text)
    monkeypatch.setattr("memplan.formats.yaml.entries.Entries.columns", lambda *_: None)
    assert by_column == outcome(text)
    assert slip or len(by_column[1]) == 2 * COUNT - 1


@pytest.mark.parametrize("cell", ["7", "007", "0", "''", "'1,2'", "-1", "1e3", "9" * 18, "9" * 30])
@pytest.mark.parametrize("field", ["size: %s", "dims: [2, %s]", "size: 1, exec_order: [%s, 3]"])
def test_a_number_means_the_same_in_a_column(field, cell, monkeypatch):
    fields = [field % "5", "size: 3", "dims: []"] * (COUNT // 6 + 2)
    fields[9] = field % cell
    text = "tensors:\n" + "".join(
        f"- {{name: t{i}, {own}, lifespan: max}}\n" for i, own in enumerate(fields)
    )
    by_column = outcome(text)
    monkeypatch.setattr("memplan.formats.yaml.entries.Entries.columns", lambda *_: None)
    assert by_column == outcome(text)
