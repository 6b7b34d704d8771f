"""The frameworks' rules as slow, literal walks that share no code with the planners.

A buffer is (first, last, size), with a size above 0. Each function returns the offsets.
"""


def conflict(a, b):
    return a[0] <= b[1] and b[0] <= a[1]


def rounded(value, alignment):
    return -(-value // alignment) * alignment


def by(buffers, key):
    return sorted(range(len(buffers)), key=lambda i: key(i, *buffers[i]))


def walk(buffers, order, smallest=False, alignment=1, keeps_slack=False, pins=()):
    offsets = dict(pins)
    for i in [i for i in order if i not in offsets]:
        cursor, chosen, shortest = 0, None, float("inf")
        for j in sorted((j for j in offsets if conflict(buffers[i], buffers[j])), key=offsets.get):
            start = rounded(cursor, alignment)
            if buffers[i][2] <= offsets[j] - start < shortest:
                chosen, shortest = start, offsets[j] - (cursor if keeps_slack else start)
                if not smallest:
                    break
            cursor = max(cursor, offsets[j] + buffers[j][2])
        offsets[i] = rounded(cursor, alignment) if chosen is None else chosen
    return [offsets[i] for i in range(len(buffers))]


def nntrainer_v1(buffers):
    offsets, stack = [0] * len(buffers), []
    for i in by(buffers, lambda i, first, last, size: (first, last)):
        first, _, size = buffers[i]
        while stack and buffers[stack[-1]][1] < first:
            stack.pop()
        free = [k for k, j in enumerate(stack) if buffers[j][1] < first and buffers[j][2] == size]
        if free:
            offsets[i], stack[free[-1]] = offsets[stack[free[-1]]], i
        else:
            offsets[i] = offsets[stack[-1]] + buffers[stack[-1]][2] if stack else 0
            stack.append(i)
    return offsets


def nntrainer_v2(buffers, gradient):
    plain = [i for i in range(len(buffers)) if not gradient[i]]
    offsets = dict(zip(plain, nntrainer_v1([buffers[i] for i in plain]), strict=True))
    top, slots = max((offsets[i] + buffers[i][2] for i in plain), default=0), {}
    for i in [i for i in by(buffers, lambda i, first, last, size: -size) if gradient[i]]:
        s, e = buffers[i][0], buffers[i][1] + 1
        for offset, members in slots.items():
            clashes = (
                (a < s and e < b) or (a < s < b and e > b) or (a, b) == (s, e) for a, b in members
            )
            if not any(clashes):
                offsets[i] = offset
                break
        else:
            offsets[i], top = top, top + buffers[i][2]
        slots.setdefault(offsets[i], []).append((s, e))
    return [offsets[i] for i in range(len(buffers))]


def nntrainer_v3(buffers):
    return walk(buffers, by(buffers, lambda i, first, last, size: (first, last)))


def onert_first_fit(buffers):
    return walk(buffers, by(buffers, lambda i, first, last, size: first))


def onert_wic(buffers):
    return walk(buffers, by(buffers, lambda i, first, last, size: (-size, first)))


def tflm(buffers, pins=()):
    return walk(buffers, by(buffers, lambda i, first, last, size: (-size, -i)), pins=pins)


def litert(buffers, alignment=1):
    always = min(b[0] for b in buffers), max(b[1] for b in buffers)
    order = by(buffers, lambda i, *b: (0, i) if b[:2] == always else (1, -b[2], b[0]))
    return walk(buffers, order, True, alignment, keeps_slack=True)


def executorch(buffers):
    offsets, buckets, top = [0] * len(buffers), [], 0
    for i in by(buffers, lambda i, first, last, size: (-size, -i)):
        size, fits = buffers[i][2], []
        for start, end, members in buckets:
            tops = [offsets[j] + buffers[j][2] for j in members if conflict(buffers[i], buffers[j])]
            if max(tops, default=start) + size <= end:
                fits.append((bool(tops), max(tops, default=start), members))
        if fits:
            _, offsets[i], members = min(fits)
            members.append(i)
        else:
            buckets.append((top, top + size, [i]))
            offsets[i], top = top, top + size
    return offsets


def xla(buffers, alignment=1):
    events = sorted((b[end], end, i) for i, b in enumerate(buffers) for end in (0, 1))
    ticks = {event[1:]: tick for tick, event in enumerate(events)}
    spatial = by(buffers, lambda i, first, last, size: (-size, ticks[0, i] - ticks[1, i]))
    temporal = by(buffers, lambda i, first, last, size: (ticks[0, i] - ticks[1, i], -size))
    plans = [walk(buffers, order, True, alignment) for order in (spatial, temporal)]
    return min(plans, key=lambda plan: max(o + b[2] for o, b in zip(plan, buffers, strict=True)))


def iree(buffers, alignment=1):
    return walk(buffers, range(len(buffers)), True, alignment, keeps_slack=True)


def greedy_by_size(buffers):
    return walk(buffers, by(buffers, lambda i, first, last, size: -size), True)


def greedy_by_breadth(buffers):
    largest_first = by(buffers, lambda i, first, last, size: -size)
    steps = [
        [i for i in largest_first if buffers[i][0] <= step <= buffers[i][1]]
        for step in range(max(b[1] for b in buffers) + 1)
    ]
    steps.sort(key=lambda live: -sum(buffers[i][2] for i in live))
    owner, sizes = {}, []
    for i in dict.fromkeys(i for live in steps for i in live):
        busy = {k for j, k in owner.items() if conflict(buffers[i], buffers[j])}
        idle = [k for k in range(len(sizes)) if k not in busy]
        if enough := [k for k in idle if sizes[k] >= buffers[i][2]]:
            owner[i] = min(enough, key=sizes.__getitem__)
        elif idle:
            owner[i] = max(idle, key=sizes.__getitem__)
        else:
            owner[i] = len(sizes)
            sizes.append(0)
        sizes[owner[i]] = max(sizes[owner[i]], buffers[i][2])
    return [sum(sizes[: owner[i]]) for i in range(len(buffers))]
