import random

import pytest

from memplan.core.folding import fold


def names_of(names, sizes=None, limit=2, **options):
    sizes = sizes or [1] * len(names)
    return [family.name for family in fold(names, sizes, limit, sizes, **options)]


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (["l0.k", "l1.k", "l10.k"], ["l{i}.k x3"]),
        (["fp16/l0", "fp16/l1", "fp16/l2"], ["fp16/l{i} x3"]),
        (["a0/b0/c7", "a1/b1/c8", "a2/b2/c9"], ["a{i}/b{i}/c{j} x3"]),
        (["net.py:12#0", "net.py:12#1", "net.py:12#2"], ["net.py:12#{i} x3"]),
        (["net.py:12", "net.py:13", "net.py:24"], ["net.py:12", "net.py:13"]),
        (["b0/conv1", "b0/conv2", "b1/conv1", "b1/conv2"], ["b0/conv1", "b0/conv2"]),
        (["1", "2", "3"], ["1", "2"]),
        (["l0", "l1"], ["l0", "l1"]),
    ],
)
def test_which_names_are_a_family(names, rows):
    assert names_of(names) == rows


def test_a_layer_that_is_unlike_the_others_keeps_its_row():
    assert names_of([f"l{i}" for i in range(5)], [1, 1, 9, 1, 1]) == ["l2", "l{i} x4"]


def test_layers_of_many_sizes_are_covered_by_their_names():
    names = [f"{kind}{i}" for kind in "ab" for i in range(10)]
    rows = names_of(names, [*range(100, 110), *range(10)], limit=4, cover_the_rest=True)
    assert rows == ["a{i} x8", "a9", "a8", "b{i} x10"]


@pytest.mark.parametrize("seed", range(30))
def test_rows_are_disjoint_and_the_heaviest_come_first(seed):
    chance = random.Random(seed)
    names = list(dict.fromkeys(f"{chance.choice('abc')}{chance.randrange(30)}" for _ in range(60)))
    sizes = [chance.randint(1, 5) for _ in names]
    limit = chance.randint(0, 20)
    families = fold(names, sizes, limit, sizes, cover_the_rest=seed % 2)
    members = [i for family in families for i in family.members]
    totals = [sum(sizes[i] for i in family.members) for family in families]
    assert len(families) <= limit
    assert len(members) == len(set(members))
    assert totals == sorted(totals, reverse=True)
