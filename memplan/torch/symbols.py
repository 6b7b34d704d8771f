"""Two traces of one step at different batch sizes, as one spec with a `batch` symbol."""

from dataclasses import replace
from typing import Self

from memplan.spec.model import Spec
from memplan.spec.tensors import TensorRequest


class _Linear(int):
    """A number that is written as the formula that gave it."""

    formula: str

    @classmethod
    def of(cls, value: int, slope: int, intercept: int) -> Self:
        number = cls(value)
        number.formula = "batch" if slope == 1 else f"{slope} * batch"
        if intercept:
            number.formula += f" {'+' if intercept > 0 else '-'} {abs(intercept)}"
        return number

    def __str__(self) -> str:
        return self.formula


def other_batch(batch: int) -> int:
    """No multiple of `batch`, so that halving or rounding it does not pass for a straight line."""
    return 2 * batch + 1


def with_batch_symbol(spec: Spec, other: Spec, batch: int) -> Spec | str:
    """`other` is the trace at `other_batch`. If no formula fits both, the reason."""

    def line(one: int, two: int) -> int | None:
        slope, rest = divmod(two - one, other_batch(batch) - batch)
        if rest or slope < 0 or one - slope * (batch - 1) < 0:
            return None
        return _Linear.of(one, slope, one - slope * batch) if slope else one

    def joined(one: TensorRequest, two: TensorRequest) -> TensorRequest | None:
        if one.dims is not None and two.dims is not None and len(one.dims) == len(two.dims):
            dims = [n for n in map(line, one.dims, two.dims) if n is not None]
            return one._replace(dims=tuple(dims)) if len(dims) == len(one.dims) else None
        size = line(one.nbytes, two.nbytes)
        return None if size is None else one._replace(dims=None, dtype=None, size=size)

    uses = [[(op.name, op.reads, op.writes, op.frees) for op in s.ops] for s in (spec, other)]
    if uses[0] != uses[1] or len(spec.tensors) != len(other.tensors):
        return "the step makes other calls"
    tensors = []
    for one, two in zip(spec.tensors, other.tensors, strict=True):
        if (tensor := joined(one, two)) is None:
            return f"the size of {one.name} does not follow the batch in a straight line"
        tensors.append(tensor)
    ops = []
    for op, twin in zip(spec.ops, other.ops, strict=True):
        cost = line(op.cost or 0, twin.cost or 0)  # one that is not linear stays as it was traced
        scratch = line(op.scratch, twin.scratch)
        if scratch is None or 0 in (op.scratch, twin.scratch):  # a line through 0 that covers both
            slope = max(-(-op.scratch // batch), -(-twin.scratch // other_batch(batch)))
            scratch = _Linear.of(slope * batch, slope, 0)
        ops.append(op._replace(cost=op.cost if cost is None else cost, scratch=scratch))
    return replace(spec, tensors=tensors, ops=ops, symbols={"batch": batch})
