"""The verifier's sweep over time, with two Fenwick trees over address ranks."""


def count_overlaps(
    first: memoryview,
    last: memoryview,
    bottom: memoryview,
    top: memoryview,
    by_last: memoryview,
    bottoms: memoryview,
    tops: memoryview,
    hits: memoryview,
) -> None:
    """Set hits[i] to the number of earlier boxes that box i meets; `first` is ascending."""
    gone = 0
    for i in range(len(first)):
        while last[by_last[gone]] < first[i]:
            _add(bottoms, bottom[by_last[gone]], -1)
            _add(tops, top[by_last[gone]], -1)
            gone += 1
        hits[i] = _count_below(bottoms, top[i]) - _count_below(tops, bottom[i] + 1)
        _add(bottoms, bottom[i], 1)
        _add(tops, top[i], 1)


def _add(tree: memoryview, rank: int, amount: int) -> None:
    rank += 1
    while rank < len(tree):
        tree[rank] += amount
        rank += rank & -rank


def _count_below(tree: memoryview, rank: int) -> int:
    total = 0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total
