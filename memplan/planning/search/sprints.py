"""Short searches for the goal itself, each on blocks that are glued in another way.

Blocks that can reach the goal mostly do so at once, and one wrong join can make a search endless.
So it pays to start afresh often: in another order, backwards in time, or with some buffers left
out of the joins.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from memplan.planning.problem import Problem
from memplan.planning.search.blocks import glue, net_sizes
from memplan.planning.search.exact import Answer, ExactSearch
from memplan.planning.search.part import Part

_LOOSE = 0, 0.2, 0.05
"""The share of the buffers that is left out of the joins, sprint by sprint."""
_MOST_BUFFERS = 2000
_LENGTH, _ALL = 4_000_000, 80_000_000
"""The work for one sprint, and for all of them."""


def sprint(part: Part) -> Iterator[None]:
    problem, effort, random = part.problem, part.effort, part.random
    if len(problem) > _MOST_BUFFERS:
        return
    net, spent = net_sizes(problem), 0
    for loose in cycle(_LOOSE):
        before, goal = effort.work, part.goal
        effort.spend(50_000 + 100 * len(problem))
        luck = np.array([random.random() for _ in range(len(problem))])
        order = np.argsort(luck, kind="stable")
        odd = np.where(luck < loose, 1 + np.arange(len(problem)), 0)
        first, last, *rest = (column[order] for column in problem.columns[:5])
        if random.random() < 0.5:
            first, last = last.max() - last, last.max() - first
        blocks = glue(Problem(first, last, *rest), effort, True, (net + odd)[order])
        search = ExactSearch(blocks.problem, effort, random, blocks=True)
        for answer in search.runs(goal, part.plain_bound):
            if answer.offsets is not None:
                part.learn(Answer(blocks.expand(answer.offsets)[np.argsort(order)]))
            if answer.bound or part.peak <= goal or effort.work > before + _LENGTH:
                break
        spent += effort.work - before
        yield
        if spent > _ALL:
            return
