"""NNTrainer's three optimised planners. All take buffers by first step, then by last step."""

from collections import defaultdict
from heapq import heappop, heappush

import numpy as np

from memplan.core.units import align_up
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners.fitting import (
    OPEN_TIES,
    PINS_FIRST,
    ROUNDS_UP,
    first_fit,
    ordered,
)
from memplan.planning.problem import Problem
from memplan.planning.sections import Ints

_FRAMEWORK = "NNTrainer at commit 65dccdec8ce3"
_ONE_POOL = "Upstream plans weights in a pool of their own; here the spec's pools apply."


def _by_time(problem: Problem) -> Ints:
    return ordered(problem, problem.first, problem.last)


def _stacked(problem: Problem, order: Ints) -> Ints:
    """Pop expired slots off a stack; reuse the highest expired one of equal size, or push."""
    first, last, size, alignment = (
        column.tolist() for column in (problem.first, problem.last, problem.size, problem.alignment)
    )
    offsets = [0] * len(problem)
    stack: list[int] = []
    live: list[tuple[int, int, int]] = []
    expired: defaultdict[int, list[int]] = defaultdict(list)  # by size, heaps of -slot
    for i in order.tolist():
        while live and live[0][0] < first[i]:
            _, slot, owner = heappop(live)
            heappush(expired[size[owner]], -slot)
        while stack and last[stack[-1]] < first[i]:
            heappop(expired[size[stack.pop()]])
        spare = expired[size[i]]
        if spare and offsets[stack[-spare[0]]] % alignment[i] == 0:
            slot = -heappop(spare)
            offsets[i], stack[slot] = offsets[stack[slot]], i
        else:
            slot, top = len(stack), offsets[stack[-1]] + size[stack[-1]] if stack else 0
            offsets[i] = align_up(top, alignment[i])
            stack.append(i)
        heappush(live, (last[i], slot, i))
    return np.array(offsets, dtype=np.int64)


def _share_slots(problem: Problem, order: Ints, floor: int) -> Ints:
    """Offsets from `floor` up for `order`: each joins the first slot where it sees no clash.

    Upstream's test misses a member that starts later, or that shares just one end with the
    newcomer. That is kept, so live buffers can overlap.
    """
    first, last = problem.first[order], problem.last[order]
    slot_of, starts, count = np.zeros_like(order), np.zeros_like(order), 0
    for k, i in enumerate(order.tolist()):
        began, ends, alignment = first[:k], last[:k], int(problem.alignment[i])
        clash = np.where(
            ends == last[k], began == first[k], (began < first[k]) & (first[k] <= ends)
        )
        usable = np.append(starts[:count] % alignment == 0, True)
        usable[slot_of[:k][clash]] = False
        slot_of[k] = usable.argmax()
        if slot_of[k] == count:
            starts[count] = align_up(floor, alignment)
            floor, count = int(starts[count] + problem.size[i]), count + 1
    return starts[slot_of]


def place_v1(problem: Problem, options: SearchOptions) -> Placement:
    return Placement(_stacked(problem, _by_time(problem)))


def place_v2(problem: Problem, options: SearchOptions) -> Placement:
    others, gradients = _by_time(problem), ordered(problem, -problem.size)
    others = others[~problem.weight_gradient[others]]
    gradients = gradients[problem.weight_gradient[gradients]]
    offsets = _stacked(problem, others)
    floor = int((offsets + problem.size)[others].max(initial=0))
    offsets[gradients] = _share_slots(problem, gradients, floor)
    return Placement(offsets)


def place_v3(problem: Problem, options: SearchOptions) -> Placement:
    return first_fit(problem, _by_time(problem))


NNTRAINER_V1 = Planner(
    "nntrainer-v1",
    place_v1,
    "NNTrainer's default: a stack; reuses slots of equal size",
    honours_pins=False,
    framework=_FRAMEWORK,
    differences=(ROUNDS_UP, OPEN_TIES, _ONE_POOL),
)
NNTRAINER_V2 = Planner(
    "nntrainer-v2",
    place_v2,
    "NNTrainer: V1, with weight gradients on top; can be unsafe",
    honours_pins=False,
    framework=_FRAMEWORK,
    differences=(ROUNDS_UP, OPEN_TIES, _ONE_POOL),
)
NNTRAINER_V3 = Planner(
    "nntrainer-v3",
    place_v3,
    "NNTrainer: first fit in order of first use",
    framework=_FRAMEWORK,
    differences=(ROUNDS_UP, OPEN_TIES, PINS_FIRST, _ONE_POOL),
)
