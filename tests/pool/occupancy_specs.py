"""Small random specs with gaps, trim and trails, and their rules worked out byte by byte.

Nothing here calls the product. A spec is the plain data of its YAML.
"""

from itertools import combinations, pairwise, permutations, product
from random import Random

FEATURES = ("gaps", "trim", "trail", "scratch", "alignment", "pins", "pools", "window", "base")


def random_spec(seed, features):
    chance = Random(f"{seed} {features}")
    tensors, ops, unread = {"t0": {"size": chance.randint(1, 5)}}, [], {"t0"}
    for i in range(1, chance.randint(3, 5)):
        reads = sorted({chance.choice(sorted(tensors)) for _ in range(chance.randint(1, 2))})
        reads = [name for name in reads if name[0] == "t"] or ["t0"]
        tensor = tensors[f"t{i}"] = {"size": chance.randint(1, 5)}
        if "trim" in features and chance.random() < 0.6:
            base = tensors.setdefault(name := f"g{chance.randrange(2)}", {"size": 6})
            start = chance.randint(0, base["size"] - tensor["size"])
            tensor["view"] = {"of": name, "start": start}
        ops.append({"name": f"op{i}", "reads": reads, "writes": [f"t{i}"]})
        unread = unread - set(reads) | {f"t{i}"}
        if "trail" in features:
            ops[-1]["trail"] = {name: random_leads(chance) for name in reads}
        if "scratch" in features and chance.random() < 0.3:
            ops[-1]["scratch"] = chance.randint(1, 3)
    spec = {"tensors": tensors, "ops": ops, "inputs": ["t0"], "outputs": [max(unread)]}
    spec["trim"] = "trim" in features and chance.random() < 0.8
    spec["pools"] = [{"name": "a"}]
    if "base" in features:
        spec["pools"][0] |= {"base": chance.randint(1, 7), "alignment": 2}
    if "pools" in features:
        spec["pools"][0]["capacity"] = chance.randint(3, 9)
        spec["pools"].append({"name": "b"})
    if "window" in features:
        spec["window"] = sorted(chance.choices(range(len(ops) + 1), k=2))
    for name, tensor in tensors.items():
        steps = Rules(spec).uses[name]
        idle = [(a + 1, b - 1) for a, b in pairwise(steps) if b - a > 1]
        if "view" in tensor or name[0] == "g":
            continue
        if "gaps" in features and idle:
            holds = sorted(chance.choices(range(tensor["size"] + 1), k=2))
            gap = list(chance.choice(idle))
            tensor["gaps"] = [{"steps": gap, "holds": holds} if chance.random() < 0.4 else gap]
        if "alignment" in features:
            tensor["alignment"] = chance.choice([1, 2, 4])
        if "pins" in features and chance.random() < 0.2:
            tensor["offset"] = 4 * chance.randint(0, 2) - spec["pools"][0].get("base", 0) % -4
        if "pools" in features:
            tensor["pool"] = chance.choice([["a"], ["b"], ["a", "b"], ["a", "b"]])
    return spec


def random_leads(chance):
    least = chance.randint(-2, 3)
    exact, spaced = {"least": least, "most": least}, {"least": least, "multiple": 2}
    return chance.choice([least, least, least, exact, spaced, [exact, {"least": least + 2}]])


def allows(leads, lead):
    each = leads if isinstance(leads, list) else [leads]
    return any(
        one["least"] <= lead <= one.get("most", lead) and lead % one.get("multiple", 1) == 0
        for one in ({"least": one} if isinstance(one, int) else one for one in each)
    )


class Rules:
    """`cells[root]` holds the (step, byte) of a buffer. Groups are one base with its views."""

    def __init__(self, spec):
        self.spec, self.tensors = spec, dict(spec["tensors"])
        self.start, self.end = spec.get("window", (0, len(spec["ops"])))
        self.uses = {name: [0] * (name in spec["inputs"]) for name in self.tensors}
        for step, op in enumerate(spec["ops"], 1):
            for name in op["reads"] + op["writes"]:
                self.uses[name].append(step)
            if "scratch" in op:
                self.tensors[f"{op['name']}/scratch"] = {"size": op["scratch"]}
                self.uses[f"{op['name']}/scratch"] = [step]
        roots = [name for name in self.tensors if self.root(name) == name]
        self.cells = {root: self._cells(root) for root in roots if self.life(self.group(root))}

    def root(self, name):
        return self.tensors[name].get("view", {"of": name})["of"]

    def group(self, root):
        return [name for name in self.tensors if self.root(name) == root]

    def bytes(self, name):
        start = self.tensors[name].get("view", {"start": 0})["start"]
        return range(start, start + self.tensors[name]["size"])

    def life(self, names):
        steps = [step for name in names for step in self.uses[name]]
        outputs = [name for name in names if name in self.spec["outputs"]]
        steps += [self.end for name in outputs if self.uses[name][0] <= self.end]
        inside = [step for step in steps if self.start <= step <= self.end]
        if steps and min(steps) < self.start <= max(steps):
            return range(self.start, max(inside, default=self.end) + 1)
        return range(min(inside), max(inside) + 1) if inside else range(0)

    def _cells(self, root):
        group, cells = self.group(root), set()
        for byte in self.bytes(root):
            covering = [name for name in group if byte in self.bytes(name) or not self.spec["trim"]]
            cells |= {(step, byte) for step in self.life(covering) if step in self.life(group)}
        for gap in self.tensors[root].get("gaps", ()):
            steps, holds = (gap["steps"], gap["holds"]) if isinstance(gap, dict) else (gap, (0, 0))
            away = set(range(steps[0], steps[1] + 1)) - {self.end * (root in self.spec["outputs"])}
            cells -= set(product(away, set(self.bytes(root)) - set(range(*holds))))
        return cells

    def shared(self, out_root, in_root, lead):
        """The cells of `out_root` that the other, `lead` bytes above it, may share."""
        for step, op in enumerate(self.spec["ops"], 1):
            (output,) = op["writes"]
            for name, leads in op.get("trail", {}).items():
                operands = [self.root(each) for each in (*op["reads"], output)]
                if (self.root(output), self.root(name)) != (out_root, in_root):
                    continue
                if operands.count(in_root) > 1 or operands.count(out_root) > 1:
                    continue
                group = self.group(in_root)
                if set(group) & set(self.spec["outputs"]) and any(
                    self.life([each]) for each in set(group) & set(self.spec["outputs"])
                ):
                    continue
                if any(
                    max(self.life([each]), default=-1) > step - (each != name) for each in group
                ):
                    continue
                own = set(self.bytes(output))
                older = [n for n in self.group(out_root) if min(self.uses[n], default=step) < step]
                if self.life(group)[-1] != step or any(own & set(self.bytes(n)) for n in older):
                    continue
                if allows(leads, lead + self.bytes(name)[0] - self.bytes(output)[0]):
                    return set(product([step], own if older else self.bytes(out_root)))
        return set()

    def clash(self, a, b, lead):
        """Is it unsafe for buffer b to lie `lead` bytes above buffer a?"""
        met = self.cells[a] & {(step, byte + lead) for step, byte in self.cells[b]}
        met -= self.shared(a, b, lead)
        return bool(met - {(step, byte + lead) for step, byte in self.shared(b, a, -lead)})

    def places(self, root, pool, peak):
        tensor = self.tensors[root]
        alignment = tensor.get("alignment", pool.get("alignment", 1))
        if len(self.group(root)) > 1:
            alignment = pool.get("alignment", 1)
        return [
            offset
            for offset in range(peak - tensor["size"] + 1)
            if (pool.get("base", 0) + offset) % alignment == 0
            and tensor.get("offset", offset) == offset
        ]

    def is_safe(self, homes, offsets):
        pools = {pool["name"]: pool for pool in self.spec["pools"]}
        return all(
            offsets[r] in self.places(r, pools[homes[r]], 99) for r in self.cells
        ) and not any(
            homes[a] == homes[b] and self.clash(a, b, offsets[b] - offsets[a])
            for a, b in combinations(self.cells, 2)
        )

    def least_peak(self, roots, pool):
        """None if the pins leave no safe layout."""
        unsafe = {
            (a, b): {lead for lead in range(-7, 8) if self.clash(a, b, lead)}
            for a, b in combinations(roots, 2)
        }

        def extend(places):
            if not places:
                return True
            (a, own), *rest = places
            return any(
                all(left for _, left in after) and extend(after)
                for at in own
                for after in [
                    [(b, [o for o in each if o - at not in unsafe[a, b]]) for b, each in rest]
                ]
            )

        pinned = [root for root in roots if "offset" in self.tensors[root]]
        if not extend([(root, self.places(root, pool, 99)) for root in pinned]):
            return None
        return next(p for p in range(99) if extend([(r, self.places(r, pool, p)) for r in roots]))

    def best(self):
        """The least peak of the last pool, with every other within its capacity; or None."""
        found, (*others, last) = [], self.spec["pools"]
        for homes in product(*(self.tensors[root].get("pool", ["a"]) for root in self.cells)):
            peaks = [
                self.least_peak(
                    [r for r, h in zip(self.cells, homes, strict=True) if h == p["name"]], p
                )
                for p in (*others, last)
            ]
            if None not in peaks and all(peaks[i] <= p["capacity"] for i, p in enumerate(others)):
                found.append(peaks[-1])
        return min(found, default=None)


def reordered(spec):
    """The spec in every lawful order. Each gap fills the time between the same two uses."""
    rules, ops = Rules(spec), spec["ops"]

    def conflict(a, b):
        return any(
            rules.root(x) == rules.root(y) and set(rules.bytes(x)) & set(rules.bytes(y))
            for one, other in ((a, b), (b, a))
            for x in one["writes"]
            for y in other["reads"] + other["writes"]
        )

    for order in permutations(range(len(ops))):
        moved = {0: 0, **{was + 1: now for now, was in enumerate(order, 1)}}
        if any(i > j and conflict(ops[i], ops[j]) for i, j in combinations(order, 2)):
            continue
        tensors = {name: dict(tensor) for name, tensor in spec["tensors"].items()}
        for name, tensor in tensors.items():
            for gap in tensor.pop("gaps", ()):
                first, last = gap["steps"] if isinstance(gap, dict) else gap
                left = max(moved[step] for step in rules.uses[name] if step < first)
                back = min(moved[step] for step in rules.uses[name] if step > last)
                holds = gap["holds"] if isinstance(gap, dict) else [0, 0]
                tensor["gaps"] = [{"steps": [left + 1, back - 1], "holds": holds}]
                if back < left:
                    tensors = None
        if tensors:
            yield {**spec, "tensors": tensors, "ops": [ops[i] for i in order]}
