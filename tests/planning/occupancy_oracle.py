"""Small problems with pieces, distances and a base, judged byte by byte at every offset."""

from itertools import combinations, product
from random import Random

import numpy as np

from memplan.planning.problem import NO_LIMIT, Distances, Pieces, Problem

FEATURES = ("gaps", "windows", "trails", "in-place", "multiples", "alignment", "pins", "base")


def random_problem(seed, features, most=5):
    random = Random(f"{seed} {features}")
    count, steps = random.randint(2, most), random.randint(2, 5)
    first = [random.randrange(steps) for _ in range(count)]
    last = [step + random.randint(0, 3) for step in first]
    size = [random.randint(0, 7) for _ in range(count)]
    if random.random() < 0.3:
        first[0], last[0] = 0, steps + 3
        first[-1], last[-1] = random.choice([(first[-1], last[-1]), (0, steps + 3)])
    alignments = random.choice([[2], [4], [1, 4], [2, 3]]) if "alignment" in features else [1]
    alignment = [random.choice(alignments) for _ in range(count)]
    base = random.randint(1, 13) if "base" in features else 0
    pin = [
        random.randint(0, 4) * each + -base % each
        if "pins" in features and random.random() < 0.25
        else -1
        for each in alignment
    ]
    pieces, distances = [], []
    for i in range(count):
        if {"gaps", "windows"} & set(features) and random.random() < 0.6:
            for step in range(first[i], last[i] + 1):
                cuts = random.choice([[0, size[i]], [0, 0]])
                if "windows" in features and random.random() < 0.6:
                    cuts = sorted(random.randint(0, size[i]) for _ in range(random.choice([2, 4])))
                pieces += [(i, step, step, *cuts[k : k + 2]) for k in range(0, len(cuts), 2)]
    kinds = [kind for kind in ("trails", "in-place", "multiples") if kind in features]
    for _ in range(random.randint(1, count + 1) if kinds else 0):
        kind, least = random.choice(kinds), random.randint(-4, 5)
        most_lead = least if kind == "in-place" else random.choice([NO_LIMIT] * 3 + [least + 4])
        multiple = random.randint(2, 4) if kind == "multiples" else 1
        distances.append((*random.sample(range(count), 2), least, most_lead, multiple))
    return Problem(
        first,
        last,
        size,
        alignment,
        pin,
        pieces=Pieces(*np.array(pieces).T) if pieces else None,
        distances=Distances(*np.array(distances).T) if distances else None,
        base=base,
    )


class Judge:
    def __init__(self, problem):
        self.problem = problem
        listed = [] if problem.pieces is None else np.column_stack(problem.pieces).tolist()
        self.distances = (
            [] if problem.distances is None else np.column_stack(problem.distances).tolist()
        )
        self.held = []
        for i, size in enumerate(problem.size.tolist()):
            own = [row[1:] for row in listed if row[0] == i]
            self.held.append(
                {
                    cell
                    for first, last, start, stop in own
                    or [(problem.first[i], problem.last[i], 0, size)]
                    for cell in product(range(first, last + 1), range(start, stop))
                }
            )

    def clash(self, a, b, lead):
        """Is it unsafe for buffer b to lie `lead` bytes above buffer a?"""
        for output, source, least, most, multiple in self.distances:
            own = {(a, b): lead, (b, a): -lead}.get((output, source))
            if own is not None and least <= own <= most and own % multiple == 0:
                return False
        return any((step, byte + lead) in self.held[a] for step, byte in self.held[b])

    def overlaps(self, offsets):
        pairs = combinations(range(len(offsets)), 2)
        return {(a, b) for a, b in pairs if self.clash(a, b, offsets[b] - offsets[a])}

    def places(self, i, peak):
        problem = self.problem
        return [
            offset
            for offset in range(peak - problem.size[i] + 1)
            if (problem.base + offset) % problem.alignment[i] == 0
            and problem.pin[i] in (-1, offset)
        ]

    def fits(self, peak):
        count = len(self.problem)
        unsafe = {
            (a, b): {lead for lead in range(-8, 9) if self.clash(a, b, lead)}
            for a, b in combinations(range(count), 2)
        }

        def extend(a, places):
            return a == count or any(
                extend(a + 1, left)
                for offset in places[a]
                for left in [
                    {
                        b: [other for other in places[b] if other - offset not in unsafe[a, b]]
                        for b in range(a + 1, count)
                    }
                ]
                if all(left.values())
            )

        return extend(0, {i: self.places(i, peak) for i in range(count)})
