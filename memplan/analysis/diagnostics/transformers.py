"""Notes on two common causes of a transformer's peak: unfused attention, and the KV cache."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.wording import names
from memplan.core.text import counted, printable
from memplan.core.units import format_bytes, format_exact
from memplan.planning.problem import Problem
from memplan.pool.schedule import Schedule

_SOFTMAX = ("Softmax", "softmax", "_softmax", "_safe_softmax")
_PRODUCTS = ("MatMul", "FusedMatMul", "Einsum", "matmul", "bmm", "baddbmm", "einsum", "delegate")
_NEAR = 12
"""The most operators between a softmax and the product on either side: scales, masks and casts."""
_CACHE = re.compile(r"(?i)(?:^|[^a-z])(?:past|kv|cache)")
_FUSING = {
    "onnx": "Export with opset 23 or later, which has Attention as one operator.",
    "pt2": "Call scaled_dot_product_attention, and save the program before it is decomposed.",
    "pte": "Export with a fused kernel, such as ExecuTorch's custom SDPA for LLMs.",
}


def unfused_attention(analysis: Analysis) -> Iterator[Diagnostic]:
    remedy, schedule = _FUSING.get(analysis.spec.format), analysis.schedule
    if remedy is None or not set(_SOFTMAX).intersection(schedule.ops.column("kind")):
        return
    scores = _Scores(schedule).roots
    for pool in analysis.pools:
        if not (found := [(root, size) for root, size in pool.at_peak if root in scores]):
            continue
        others = pool.demand.select(~np.isin(pool.declared.root, list(scores))).live_bytes
        if others < pool.live_bytes:
            tensors = tuple(schedule.names[root] for root, _ in found)
            message = (
                f"Attention is not fused, and its scores take "
                f"{format_bytes(sum(size for _, size in found))} at the peak: {names(tensors)}. "
                f"Without any scores, {format_exact(others)} would be live at most. {remedy}"
            )
            yield Diagnostic("unfused-attention", "info", message, tensors, pool=pool.name)


class _Scores:
    """The tensors of one shape that lie around a softmax, between two matrix products."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, ops = schedule, list(schedule.ops)
        self._makers: defaultdict[int, list[int]] = defaultdict(list)
        self._users: defaultdict[int, list[int]] = defaultdict(list)
        self._reads = [[schedule.index[name] for name in op.reads] for op in ops]
        self._writes = [[schedule.index[name] for name in op.writes] for op in ops]
        self._kinds, value_of = [op.kind for op in ops], schedule.groups.value_of
        for number in range(len(ops)):
            for tensor in self._reads[number]:
                self._users[value_of(tensor)].append(number)
            for tensor in self._writes[number]:
                self._makers[value_of(tensor)].append(number)
        self.roots: set[int] = set()
        for number, kind in enumerate(self._kinds):
            if kind in _SOFTMAX and self._writes[number]:
                self._add(number)

    def _add(self, softmax: int) -> None:
        requests, groups = self._schedule.requests, self._schedule.groups
        shape = requests[self._writes[softmax][0]].shape
        found: set[int] = set()
        reached = set()
        frontier, seen = [softmax], {softmax}
        for _ in range(_NEAR):
            tensors = {
                groups.value_of(tensor)
                for number in frontier
                for tensor in (*self._reads[number], *self._writes[number])
                if np.prod(requests[tensor].shape) == np.prod(shape)
                and requests[tensor].shape[-2:] == shape[-2:]
            } - found
            found |= tensors
            near = {n for tensor in tensors for n in (*self._makers[tensor], *self._users[tensor])}
            near, seen = near - seen, seen | near
            reached |= {n > softmax for n in near if self._kinds[n] in _PRODUCTS}
            frontier = [n for n in near if self._kinds[n] not in _PRODUCTS]
        if len(shape) > 2 and len(reached) == 2:
            self.roots.update(map(groups.root_of, found))


def cache_inputs(analysis: Analysis) -> Iterator[Diagnostic]:
    """A plan frees an input after its last use, which a caller that keeps its cache cannot."""
    if analysis.spec.format not in ("onnx", "pt2"):
        return
    schedule, pool = analysis.schedule, analysis.pools[0]
    cached = [schedule.index[name] for name in analysis.spec.inputs if _CACHE.search(name)]
    demand, end = pool.demand, analysis.window[1]
    is_freed = np.isin(pool.declared.root, cached) & (demand.last < end) & (demand.size > 0)
    if not is_freed.any():
        return
    tensors = tuple(schedule.names[root] for root in pool.declared.root[is_freed].tolist())
    kept = Problem(demand.first, np.where(is_freed, end, demand.last), demand.size).live_bytes
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*tensors, strict=False))
    stem = "".join(letters[0] for letters in shared)
    patterns = [f"{stem}*"] if stem and tensors[1:] else tensors
    flags = " ".join(f"--keep {printable(shlex.quote(pattern))}" for pattern in patterns[:4])
    if len(patterns) > 4:
        flags += " and so on"
    outcome = "the live bytes at the peak stay the same"
    if kept > pool.live_bytes:
        outcome = f"{format_exact(kept)} is live at the peak, not {format_bytes(pool.live_bytes)}"
    message = (
        f"A cache is passed in as {counted(len(tensors), 'input')} of "
        f"{format_bytes(int(demand.size[is_freed].sum()))} in all, and the plan overwrites each "
        f"after its last use. If the caller keeps them, {outcome}: {flags} plans for that."
    )
    yield Diagnostic("kv-cache", "info", message, tensors)
