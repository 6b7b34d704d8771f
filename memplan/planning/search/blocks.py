"""Gluing buffers that fit each other exactly into *blocks*, to be planned as one buffer each.

    +-------+-------+          A *join* glues two of one size, of which one starts as the other
    |       |   b   |          ends, at one offset. A *stack* glues buffers of one lifetime on
    |   a   +-------+          top of each other. Here b and c are stacked, and then joined to a.
    |       |   c   |
    +-------+-------+

Neither wastes a byte, padding aside, and a crowded problem often shrinks to a fraction. But they
are guesses: a layout of the blocks is one of the buffers, while a bound for them proves nothing.
Equal lifetimes are weak evidence, so only *bold* gluing stacks without a join to show for it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memplan.planning.kernels.gluing import Gluing
from memplan.planning.problem import Problem
from memplan.planning.search.effort import Effort
from memplan.planning.sections import Ints

_SIZE_STEP = 4
"""Gluing works down from the largest size, dividing it by this each time. Two small buffers often
have the same size by chance, so they wait until the large ones have their partners."""


class Blocks(NamedTuple):
    """`problem` has a buffer for each block, sorted by first step."""

    problem: Problem
    net: Ints
    """Per block, its size without the padding inside."""
    block: Ints
    """Per buffer, the block that holds it."""
    within: Ints
    """Per buffer, its offset in that block."""

    def expand(self, offsets: Ints) -> Ints:
        """The layout of the buffers for this layout of the blocks."""
        return offsets[self.block] + self.within


def net_sizes(problem: Problem) -> Ints:
    """What must match for buffers to be joined: their sizes, in units of the common alignment."""
    net: Ints = problem.size + -problem.size % np.gcd.reduce(problem.alignment)
    return net


def glue(problem: Problem, effort: Effort, bold: bool, net: Ints | None = None) -> Blocks:
    """The blocks of a plain problem with no empty buffers. Pass `net` if they are blocks too."""
    count = len(problem)
    effort.spend(150_000 + 150 * count)
    if net is None:
        net = net_sizes(problem)
    table = np.zeros((6, 2 * count), dtype=np.longlong)
    given = problem.first, problem.last + 1, problem.size, problem.alignment, problem.pin, net
    table[:, :count] = given
    kernel = Gluing(count, *(row.data for row in table))
    counted = 0
    for _ in _rounds(kernel, net, int(np.ptp(table[:2, :count])) if bold else 0):
        effort.spend(kernel.work - counted)
        counted = kernel.work
    kernel.flatten()
    parent = np.asarray(kernel.parent)[: kernel.count]
    outermost = np.flatnonzero(parent == np.arange(kernel.count))
    outermost = outermost[np.argsort(table[0, outermost], kind="stable")]
    position = np.zeros(kernel.count, dtype=np.int64)
    position[outermost] = np.arange(len(outermost))
    start, stop, size, alignment, pin, sizes = table[:, outermost]
    within = np.array(kernel.within[:count], dtype=np.int64)
    blocks = Problem.unchecked(start, stop - 1, size, alignment, pin)
    return Blocks(blocks, sizes, position[parent[:count]], within)


def _rounds(kernel: Gluing, net: Ints, longest: int) -> Iterator[None]:
    """Glue on the best evidence first. Lifetimes up to `longest` are then stacked without any.

    It pauses after each round, so that the work can be counted.
    """
    unit, least, smallest = int(np.gcd.reduce(net)), int(net.max()), int(net.min())

    def stack_to_join() -> bool:
        return kernel.stack_to_join() or kernel.stack_some_to_join(unit)

    while least >= smallest:
        least //= _SIZE_STEP
        kernel.join_down_to(least)
        while stack_to_join():
            yield
        yield
    # Short lifetimes are stacked first, since the blocks that they make may join longer ones.
    length = 1
    while length < 2 * longest:
        if kernel.stack_within(min(length, longest)):
            length = 1
            while stack_to_join():
                yield
        else:
            length *= 2
        yield
