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
        if slope + intercept < 0:
            number.formula = f"max({number.formula}, 0)"
        return number

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return self.formula


def other_batch(batch: int) -> int:
    """The batch of the second trace. It is odd, so a size that is rounded shows as not linear."""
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
        return "the step runs other operators"
    tensors = []
    for one, two in zip(spec.tensors, other.tensors, strict=True):
        if (tensor := joined(one, two)) is None:
            return f"the size of {one.name} is not a linear function of the batch"
        tensors.append(tensor)
    ops = []
    growth = {a.name: b.nbytes - a.nbytes for a, b in zip(spec.tensors, other.tensors, strict=True)}
    for op, twin in zip(spec.ops, other.ops, strict=True):
        cost = line(op.cost or 0, twin.cost or 0)  # one that is not linear stays as it was traced
        operands = sum(growth[name] for name in {*op.reads, *op.writes})
        scratch = _scratch(op.scratch, twin.scratch, operands, batch)
        ops.append(op._replace(cost=op.cost if cost is None else cost, scratch=scratch))
    return replace(spec, tensors=tensors, ops=ops, symbols={"batch": batch})


def _scratch(one: int, two: int, operands: int, batch: int) -> int:
    """A linear formula that gives `one` at `batch`, and at least `two` at the other batch.

    `operands` is how many bytes the operator's tensors grew by between the two batches.
    """
    more, rise = other_batch(batch) - batch, two - one
    if rise < 0 or (rise and batch == 1):  # another kernel took over, which may copy its operands
        rise = max(rise, min(operands, two * more // other_batch(batch)))
    slope = -(-rise // more)
    return _Linear.of(one, slope, one - slope * batch) if slope else one
