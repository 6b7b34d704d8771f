"""`--trim`: each byte of a group lives only from the first to the last use that covers it."""

from dataclasses import replace

from memplan.core.text import counted
from memplan.passes.base import Pass, Proposal
from memplan.pool.buffers import make_buffers
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec


def propose(schedule: Schedule) -> Proposal:
    if schedule.spec.trim:
        return Proposal(schedule.spec, "the input asks for it already")
    before, after = (
        found.pieces if (found := make_buffers(each).occupancy) else {}
        for each in (schedule, schedule.changed(trim=True))
    )
    trimmed = sum(pieces != before.get(root) for root, pieces in after.items())
    return Proposal(replace(schedule.spec, trim=True), f"{counted(trimmed, 'group')} trimmed")


def _has_groups(spec: Spec) -> bool:
    tensors = spec.tensor_columns
    return not spec.trim and bool(tensors.where("view_of") or tensors.where("in_place"))


PASS = Pass(
    "trim",
    "Let views and in-place results hold only the bytes that they need: --trim.",
    _has_groups,
    propose,
    lambda _: "Other tensors may use the parts of a tensor that are not needed at a step (--trim).",
)
