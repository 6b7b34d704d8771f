"""Time `best` on buffers with gaps, and on networks whose outputs may trail their inputs.

python -m benchmarks.occupancy [--effort X] [--seeds N]
"""

import argparse
import time
from collections.abc import Callable
from random import Random
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

from memplan.planning.layout import Layout, run_planner
from memplan.planning.occupancy import pieces_around_gaps
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.planning.problem import NO_LIMIT, Distances, Problem

ALIGNMENT = 16
BLOCK = 124
"""A depthwise kernel with more channels than this needs a distance that is a multiple of them."""


class Tensor(NamedTuple):
    number: int
    height: int
    width: int
    channels: int

    @property
    def row(self) -> int:
        return self.width * self.channels


class Network:
    """An int8 network, with distances for kernels that keep a whole output pixel clear."""

    def __init__(self, seed: int) -> None:
        self.random, self.step = Random(seed), 0
        self.buffers: list[list[int]] = []
        self.distances: list[tuple[int, int, int, int, int]] = []
        side = self.random.choice([64, 96, 128, 160])
        self.input = self.tensor(side, side, 3)

    def tensor(self, height: int, width: int, channels: int) -> Tensor:
        size = height * width * channels
        self.buffers.append([self.step, self.step, size + -size % ALIGNMENT])
        return Tensor(len(self.buffers) - 1, height, width, channels)

    def operator(self, reads: list[Tensor], height: int, width: int, channels: int) -> Tensor:
        self.step += 1
        for tensor in reads:
            self.buffers[tensor.number][1] = self.step
        return self.tensor(height, width, channels)

    def allow(self, y: Tensor, x: Tensor, least: int, most: int = NO_LIMIT, unit: int = 1) -> None:
        self.distances.append((y.number, x.number, least, most, unit))

    def conv(
        self, x: Tensor, channels: int, kernel: int, stride: int = 1, pad: bool = True
    ) -> Tensor:
        """Depthwise if `channels` is 0. Without `pad`, the rows are padded already."""
        margin = kernel // 2
        height = (x.height - (1 if pad else kernel)) // stride + 1
        y = self.operator([x], height, (x.width - 1) // stride + 1, channels or x.channels)
        rows = np.maximum(np.arange(y.height) * stride - margin * pad, 0)
        columns = np.maximum(np.arange(y.width) * stride - margin, 0)
        lowest = (rows[:, None] * x.row + columns * x.channels).ravel()
        needed = np.minimum.accumulate(lowest[::-1])[::-1]
        least = int((np.arange(1, len(needed) + 1) * y.channels - needed).max())
        self.allow(y, x, least, unit=y.channels if not channels and y.channels > BLOCK else 1)
        self.tensor(kernel, kernel, x.channels * (4 if channels else 2))  # the kernel's scratch
        return y

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        y = self.operator([a, b], *a[1:])
        self.allow(y, a, 0)
        self.allow(y, b, 0)
        return y

    def slice(self, x: Tensor, start: int, stop: int) -> Tensor:
        y = self.operator([x], stop - start, x.width, x.channels)
        self.allow(y, x, -start * x.row)
        return y

    def pad(self, x: Tensor, top: int, bottom: int) -> Tensor:
        y = self.operator([x], top + x.height + bottom, x.width, x.channels)
        self.allow(y, x, top * x.row)
        return y

    def concatenate_rows(self, strips: list[Tensor]) -> Tensor:
        y, at = self.operator(strips, sum(each.height for each in strips), *strips[0][2:]), 0
        for strip in strips:
            self.allow(y, strip, at, at)
            at += strip.height * strip.row
        return y

    def problem(self) -> Problem:
        first, last, size = np.array(self.buffers).T
        distances = Distances(*np.array(self.distances).T)
        dying = distances.select(last[distances.input] == first[distances.output])
        return Problem(first, last, size, ALIGNMENT, distances=dying)


def separable(net: Network, x: Tensor, channels: int, stride: int) -> Tensor:
    return net.conv(net.conv(x, 0, 3, stride), channels, 1)


def inverted(net: Network, x: Tensor, channels: int, stride: int) -> Tensor:
    wide = net.conv(x, x.channels * net.random.choice([3, 4, 6]), 1)
    y = net.conv(net.conv(wide, 0, net.random.choice([3, 5, 7]), stride), channels, 1)
    return net.add(x, y) if x[1:] == y[1:] else y


def residual(net: Network, x: Tensor, channels: int, stride: int) -> Tensor:
    y = net.conv(net.conv(x, channels, 3, stride), channels, 3)
    return net.add(x if x[1:] == y[1:] else net.conv(x, channels, 1, stride), y)


def branching(net: Network, x: Tensor, channels: int, stride: int) -> Tensor:
    tips = [net.conv(net.conv(x, channels // 2, 1), channels // 4, k, stride) for k in (1, 3, 5, 3)]
    return net.operator(tips, tips[0].height, tips[0].width, channels)


def tiled_stem(net: Network) -> Tensor:
    """The first layers, run in strips of rows. The rest of the input is sliced off after each."""
    random, x = net.random, net.input
    layers = [(8, 3, 2)]
    for block in range(random.randint(1, 3)):
        layers += [(0, 3, 1 + block % 2), (16 << block, 1, 1)]
    heights = [x.height]
    for _, _, stride in layers:
        heights.append((heights[-1] - 1) // stride + 1)
    count, strips, dropped = random.randint(2, 4), [], 0
    for k in range(count):
        start, stop, margins = heights[-1] * k // count, heights[-1] * (k + 1) // count, []
        for (_, kernel, stride), height in zip(layers[::-1], heights[-2::-1], strict=True):
            start, stop = start * stride - kernel // 2, (stop - 1) * stride + kernel // 2 + 1
            margins.append((max(-start, 0), max(stop - height, 0)))
            start, stop = max(start, 0), min(stop, height)
        if k:
            x, dropped = net.slice(x, start - dropped, x.height), start
        y = x if k == count - 1 else net.slice(x, 0, stop - start)
        for (channels, kernel, stride), margin in zip(layers, margins[::-1], strict=True):
            y = net.conv(net.pad(y, *margin) if any(margin) else y, channels, kernel, stride, False)
        strips.append(y)
    return net.concatenate_rows(strips)


Block = Callable[[Network, Tensor, int, int], Tensor]


def network(block: Block, seed: int, operators: int = 100, tiled: bool = False) -> Problem:
    net = Network(seed)
    x = tiled_stem(net) if tiled else net.conv(net.input, net.random.choice([8, 16]), 3, 2)
    while net.step < operators:
        narrows = x.height > 4 and net.random.random() < 0.3
        channels = x.channels * net.random.choice([3, 4]) // 16 * 8 if narrows else x.channels
        x = block(net, x, channels, 1 + narrows)
    return net.problem()


def with_skips(problem: Problem, seed: int, count: int = 8) -> Problem:
    """The same with buffers that outlast many operators, as long skip connections do."""
    random = Random(seed)
    rows = np.column_stack(problem.columns[:3]).tolist()
    for _ in range(count):
        first = random.randrange(60)
        rows.append([first, first + random.randint(10, 60), ALIGNMENT * random.randint(1, 1000)])
    first, last, size = np.array(rows).T
    return Problem(first, last, size, ALIGNMENT, distances=problem.distances)


def with_gaps(count: int, seed: int, live: int, share: float = 0.3) -> Problem:
    """A trace with about `live` buffers at a time, a share of which are away for a while."""
    random = Random(seed)
    first = np.arange(count)
    last = first + [2 + int(live * -np.log(1 - random.random())) for _ in first]
    size = np.array([int(2 ** (6 + 10 * random.random())) for _ in first])
    gaps = []
    for i in range(count):
        if random.random() < share:
            start, stop = sorted(random.randint(first[i] + 1, last[i] - 1) for _ in range(2))
            gaps.append((i, start, stop, 0, random.choice([0, 0, size[i] // 2])))
    return Problem(first, last, size, ALIGNMENT, pieces=pieces_around_gaps(first, last, size, gaps))


def offloaded(layers: int, seed: int) -> Problem:
    """A training step: weights throughout, and activations, some away until the backward pass."""
    random, end = Random(seed), 2 * layers + 1
    rows, gaps = [], []
    for layer in range(layers):
        size = 1024 * random.randint(8, 256)
        if random.random() < 0.5 and layer < layers - 4:
            gaps.append((len(rows), layer + 3, end - layer - 3))
        rows += [(layer, end - layer, size), (end - layer - 1, end - layer, size)]
        rows += [(0, end, random.randint(1000, 50_000)), (layer, layer, size // 2)]
    first, last, size = np.array(rows).T
    return Problem(first, last, size, ALIGNMENT, pieces=pieces_around_gaps(first, last, size, gaps))


NETWORKS: dict[str, Callable[[int], Problem]] = {
    "separable": lambda seed: network(separable, seed),
    "inverted residual": lambda seed: network(inverted, seed),
    "residual": lambda seed: network(residual, seed),
    "four branches": lambda seed: network(branching, seed),
    "tiled separable": lambda seed: network(separable, seed, tiled=True),
    "tiled residual": lambda seed: network(residual, seed, tiled=True),
    "separable with long skips": lambda seed: with_skips(network(separable, seed), seed),
}
TRACES: dict[str, Callable[[int], Problem]] = {
    "100 with gaps, 20 live": lambda seed: with_gaps(100, seed, 20),
    "10,000 with gaps, 20 live": lambda seed: with_gaps(10_000, seed, 20),
    "10,000 with gaps, 300 live": lambda seed: with_gaps(10_000, seed, 300),
    "100 layers offloaded": lambda seed: offloaded(100, seed),
    "2,500 layers offloaded": lambda seed: offloaded(2500, seed),
}


def timed(problem: Problem, effort: float) -> tuple[Layout, float]:
    started = time.process_time()
    layout = run_planner(get_planner("best"), problem, SearchOptions(effort))
    if not layout.valid:
        raise AssertionError("the layout is unsafe")
    return layout, 1000 * (time.process_time() - started)


def report(name: str, problems: list[Problem], effort: float) -> None:
    layouts, times = zip(*(timed(problem, effort) for problem in problems), strict=True)
    wholes = [timed(problem.whole(), effort)[0] for problem in problems]
    ratios = [a.peak_bytes / b.peak_bytes for a, b in zip(layouts, wholes, strict=True)]
    if max(ratios) > 1:
        raise AssertionError("the layout is worse than one of whole buffers")
    proved = f"{sum(layout.optimal for layout in layouts)}/{len(layouts)}"
    gap = max(layout.peak_bytes / layout.lower_bound_bytes - 1 for layout in layouts)
    print(
        f"{name:28}{proved:>8}{gap:>11.2%}{geometric_mean(ratios):>10.3f}"
        f"{median(times):>11.0f}{max(times):>10.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--seeds", type=int, default=20, help="networks of each kind")
    parser.add_argument("--only", choices=["networks", "traces"])
    args = parser.parse_args()
    print(f"{'Input':28}  Proved  Worst gap  Of whole  Median ms   Most ms")
    for name, make in NETWORKS.items() if args.only != "traces" else ():
        report(name, [make(seed) for seed in range(args.seeds)], args.effort)
    for name, make in TRACES.items() if args.only != "networks" else ():
        report(name, [make(0)], args.effort)


if __name__ == "__main__":
    main()
