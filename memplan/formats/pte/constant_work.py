"""Results that a program computes from constants alone, at every call."""

from collections.abc import Iterator, Set

import numpy as np

from memplan.core.text import listed, quoted
from memplan.core.units import format_exact
from memplan.formats.pte import kernels
from memplan.formats.pte.dataflow import Dataflow, Storage
from memplan.pool.buffers import make_buffers
from memplan.pool.live import LiveBytes
from memplan.pool.schedule import lower
from memplan.spec.model import Note, Spec

_LEAST_SHARE = 0.05
"""Folding must take at least this much off a pool's peak to be worth a note."""


def constant_results(flow: Dataflow) -> set[Storage]:
    """Those that ExecuTorch's `constant_prop_pass` folds. It leaves branches and loops alone."""
    method = flow.method
    found: set[Storage] = set()
    varying = set(method.plain_inputs)
    for number, instruction in enumerate(method.instructions):
        access = flow.accesses[number]
        is_constant = (
            kernels.is_folded(instruction.name)
            and not flow.is_in_body(number)
            and found.issuperset(access.reads)
            and varying.isdisjoint(instruction.arguments)
            and not any(storage.tensor.is_dynamic for storage in access.writes)
        )
        if is_constant:
            found.update(storage for storage in access.writes if storage.first == number)
        else:
            found.difference_update(access.writes)
            varying.update(instruction.arguments[-1:])
    return found.difference(flow.outputs)


def constant_work(spec: Spec, constant: Set[str]) -> Iterator[Note]:
    """A note for each pool whose peak would fall without the tensors named `constant`."""
    if not constant:
        return
    schedule = lower(spec)
    buffers, roots = make_buffers(schedule), [schedule.index[name] for name in constant]
    for pool, own in zip(
        spec.pools, buffers.split(buffers.preferred, len(spec.pools)), strict=True
    ):
        problem = own.problem_in(pool)
        live, rest = LiveBytes(problem, own.root), problem.select(~np.isin(own.root, roots))
        if live.peak_step is None or rest.live_bytes > (1 - _LEAST_SHARE) * problem.live_bytes:
            continue
        at_peak = live.during(live.peak_step, live.peak_step)
        sizes = {schedule.names[i]: size for i, size in at_peak if schedule.names[i] in constant}
        message = (
            f"Results that depend only on constants take {format_exact(sum(sizes.values()))} of "
            f"the {format_exact(problem.live_bytes)} that is live at the program's peak: "
            f"{listed(list(map(quoted, sizes)))}. Without such results, at most "
            f"{format_exact(rest.live_bytes)} would be live. "
            "To compute them once, at export, before to_executorch() call "
            "executorch.exir.passes.constant_prop_pass.constant_prop_pass on the edge program's "
            "exported_program()."
        )
        yield Note("constant-work", "info", message, tuple(sizes))
