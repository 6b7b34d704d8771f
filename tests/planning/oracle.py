"""Small random problems, and their optimum by memplan and by brute force."""

from random import Random

from memplan.planning.layout import run_planner
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.planning.problem import Problem


def planned(problem, planner="best", **options):
    return run_planner(get_planner(planner), problem, SearchOptions(**options))


def small_problem(seed, most=7):
    """Mixed or single alignments, pins, twins, empty buffers and ones that are always live."""
    random = Random(seed)
    alignments = random.choice([[1], [4], [4], [3], [1, 4], [2, 8], [1, 2, 3], [4, 6], [1, 1, 8]])
    scale, steps = random.choice([1, 1, 1, 2, 12]), random.randint(2, 7)
    pin_share = random.choice([0, 0, 0.25])
    rows = []
    for _ in range(random.randint(1, most)):
        first = random.randrange(steps)
        span = random.choice([(first, first + random.randint(0, 2))] * 5 + [(0, steps + 2)])
        size, alignment = random.randint(0, 9) * scale, random.choice(alignments)
        if rows and random.random() < 0.3:
            *span, twin_size, alignment, _ = random.choice(rows)
            size = random.choice([size, twin_size])
        pin = random.randint(0, 12) * scale // alignment * alignment
        clear = all(_apart((*span, size), pin, row, row[4]) for row in rows if row[4] >= 0)
        rows.append((*span, size, alignment, pin if clear and random.random() < pin_share else -1))
    return Problem(*zip(*rows, strict=True))


def _apart(a, a_offset, b, b_offset):
    together = a[0] <= b[1] and b[0] <= a[1]
    return not together or max(a_offset, b_offset) >= min(a_offset + a[2], b_offset + b[2])


def optimum(problem):
    """Taken in the order of a best layout's offsets, first fit is best: so try every order."""
    columns = problem.first, problem.last, problem.size, problem.alignment, problem.pin
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    best = float("inf")

    def extend(placed, left, peak, last_offset):
        nonlocal best
        if not left:
            best = peak
        for row in set(left):
            tops = [0, *(offset + other[2] for other, offset in placed)]
            offset = next(
                offset
                for offset in sorted(top + -top % row[3] for top in tops)
                if all(_apart(row, offset, *other) for other in placed)
            )
            if offset >= last_offset and max(peak, offset + row[2]) < best:
                rest = list(left)
                rest.remove(row)
                extend([*placed, (row, offset)], rest, max(peak, offset + row[2]), offset)

    pinned = [(row, row[4]) for row in rows if row[4] >= 0]
    highest = max((offset + row[2] for row, offset in pinned), default=0)
    extend(pinned, [row for row in rows if row[4] < 0 and row[2]], highest, 0)
    return best
