"""Allocation problems for benchmarks and tests: generated ones, CSV traces, and their variants."""

from pathlib import Path
from random import Random

import numpy as np

from memplan.planning.problem import Problem

CAPACITY = 1 << 20
"""The optimum of every `tiling`."""


def tiling(count, seed, live=12, holes=0.0):
    """About `count` buffers, about `live` at a time, cut from a full arena of CAPACITY bytes.

    At each step a few adjacent buffers end and their bytes are cut anew. A share `holes` of the
    buffers is then dropped, though none of the middle step, which keeps the optimum known.
    """
    random, grain = Random(seed), 1024
    edges = [0, *sorted(random.sample(range(1, CAPACITY // grain), live - 1)), CAPACITY // grain]
    born, rows, step = [0] * live, [], 0
    while len(rows) + len(born) < count:
        ending = random.randint(1, min(3, len(born)))
        low = random.randint(0, len(born) - ending)
        high = low + ending
        rows += [(born[i], step, edges[i + 1] - edges[i]) for i in range(low, high)]
        room = range(edges[low] + 1, edges[high])
        cuts = random.randint(0, 1) + (len(born) < live)
        edges[low + 1 : high] = sorted(random.sample(room, min(cuts, len(room))))
        step += 1
        born[low:high] = [step] * (min(cuts, len(room)) + 1)
    rows += [(born[i], step, edges[i + 1] - edges[i]) for i in range(len(born))]
    kept = [row for row in rows if row[0] <= step // 2 <= row[1] or random.random() >= holes]
    first, last, size = np.array(kept).T
    return Problem(first, last, size * grain)


def cuts(count, seed, holes=0.0, aligned=False, pinned=0.0, grain=1):
    """A full arena over `count` / 2 steps, cut across and along into `count` rectangles.

    Returns the problem and the peak of the layout that it was cut from, which need not be the
    least. A share `holes` is dropped and a share `pinned` stays where it was. An `aligned` arena
    has 32 bytes per buffer, and each buffer an alignment of 1, 4, 16 or 64 that its place meets.
    Sizes are multiples of `grain`. With 1024, as in MiniMalloc's set, many are equal by chance.
    """
    random = Random(seed)
    boxes = [(0, count // 2, 0, 32 * count if aligned else CAPACITY // grain)]
    while len(boxes) < count:
        areas = [(end - start) * (top - bottom) for start, end, bottom, top in boxes]
        (chosen,) = random.choices(range(len(boxes)), areas)
        start, end, bottom, top = boxes[chosen]
        if random.random() < 0.5:
            if end - start > 1:
                cut = random.randrange(start + 1, end)
                boxes[chosen : chosen + 1] = (start, cut, bottom, top), (cut, end, bottom, top)
        elif top - bottom > 1:
            cut = random.randrange(bottom + 1, top)
            boxes[chosen : chosen + 1] = (start, end, bottom, cut), (start, end, cut, top)
    random.shuffle(boxes)
    rows = []
    for start, end, low, high in boxes:
        if random.random() >= holes:
            bottom, top = low * grain, high * grain
            fitting = [each for each in (1, 4, 16, 64) if aligned and bottom % each == 0]
            pin = bottom if random.random() < pinned else -1
            rows.append((start, end - 1, top - bottom, max(fitting, default=1), pin, top))
    *columns, tops = np.array(rows).T
    return Problem(*columns), int(tops.max())


def nested(count, seed, pinned):
    """Lifetimes that all hold the middle step, a share pinned where a random stack has them.

    Returns the problem and its optimum.
    """
    random, first = Random(seed), np.arange(count)
    size = np.array([16 * random.randint(1, 4096) for _ in first])
    order = np.array(random.sample(range(count), count))
    offsets = (np.cumsum(size[order]) - size[order])[np.argsort(order)]
    pin = [offset if random.random() < pinned else -1 for offset in offsets]
    return Problem(first, 2 * count - first, size, 16, pin), int(size.sum())


def network(blocks, seed, alignment=16, training=False):
    """Repeated residual blocks with weights, whose sizes are not multiples of the alignment."""
    random = Random(seed)
    shape = [
        (random.choice([1, 1, 1, 2, 3, 5]), random.randint(1_000, 90_000), random.random() < 0.4)
        for _ in range(random.randint(6, 12))
    ]
    stream, forward = random.randint(10_000, 50_000), blocks * len(shape)
    end = 2 * forward + 1 if training else forward + 5
    rows = []
    for start in range(0, forward, len(shape)):
        rows.append((start, start + len(shape), stream))
        for step, (length, size, weighted) in enumerate(shape, start):
            rows.append((step, end - step if training and weighted else step + length, size))
            if training:
                rows.append((end - step - 1, end - step, size))
            if weighted:
                rows.append((0, end, size // 7))
    return Problem(*np.array(rows).T, alignment)


def read_trace(path: Path):
    """A CSV file with the columns id, lower, upper and size; `upper` is excluded."""
    lower, upper, size = np.loadtxt(path, np.int64, delimiter=",", skiprows=1, usecols=(1, 2, 3)).T
    return Problem(lower, upper - 1, size)


def variant(problem, number):
    """The same problem: as given for 0, else with shuffled rows, and mirrored time if odd."""
    if number == 0:
        return problem
    p = problem.select(np.random.default_rng(number).permutation(len(problem)))
    end = p.last.max()
    steps = (end - p.last, end - p.first) if number % 2 else (p.first, p.last)
    return Problem(*steps, p.size, p.alignment, p.pin)
