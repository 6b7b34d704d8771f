"""`recompute`: a loss and its backward pass as a callable that stays within a budget.

Every call runs the user's function and PyTorch's own backward pass. A rehearsal on fake tensors
gives a plan, and an execution follows that plan underneath the function. The plan decides only
which tensors are held and which are made again, so no result depends on it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as every_module
from torch.utils._pytree import tree_map_only

from memplan.core.errors import InputError
from memplan.core.units import format_bytes, format_percent, parse_bytes
from memplan.torch.devices import require_cpu
from memplan.torch.disguise import is_tracing
from memplan.torch.execution import Execution, OffPlanError
from memplan.torch.plan import Plan, plan_within
from memplan.torch.rehearsal import loss_in, rehearse

_ARGUMENT_DEPTH = 6


def recompute(
    loss_of: Callable[..., Any], /, *args: Any, budget: int | str, **kwargs: Any
) -> "RecomputedStep":
    """A callable that runs `loss_of` and the backward pass of its loss, and returns its result.

    It runs some operators twice, so that what it allocates, gradients included, fits `budget`.
    The other arguments are an example of those that it will get.
    """
    if not callable(loss_of):
        cause = f"the first argument must be a function, and its type is {type(loss_of).__name__}"
        raise InputError(cause, "Call recompute(function, *inputs, budget=...).")
    return RecomputedStep(loss_of, parse_bytes(budget), args, kwargs)


class _Case(NamedTuple):
    """A plan, and the circumstances that it was made for."""

    plan: Plan
    arguments: list[object]
    modules: list[torch.nn.Module]
    settings: list[object]
    accumulated: list[torch.Tensor]
    """The parameters that had a gradient already, so that the plan has no room for a new one."""

    def applies(self, arguments: list[object]) -> bool:
        return (
            arguments == self.arguments
            and _settings(self.modules) == self.settings
            and all(parameter.grad is not None for parameter in self.accumulated)
        )


class RecomputedStep:
    """Call it in place of `loss_of(...).backward()`. It plans again for each new case."""

    peak_bytes: int
    """The most that the latest call is predicted to allocate, with gradients and kernel scratch."""
    cost: int
    """The FLOPs of the step without recomputing."""
    extra_cost: int
    """The FLOPs of the operators that run again."""

    def __init__(
        self,
        loss_of: Callable[..., Any],
        budget: int,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._loss_of, self._budget = loss_of, budget
        self._cases: dict[int, _Case] = {}
        self._choose(args, kwargs)

    def __repr__(self) -> str:
        more = format_percent(self.extra_cost, self.cost or 1)
        return f"<RecomputedStep: peak {format_bytes(self.peak_bytes)}, {more} more work>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        plan = self._choose(args, kwargs)
        execution = Execution(plan, self._budget)
        try:
            with execution.recording():
                result = self._loss_of(*args, **kwargs)
            execution.backward(loss_in(result))
        except OffPlanError:
            del self._cases[id(plan)]
            raise
        finally:
            execution.close()
        return tree_map_only(torch.Tensor, torch.Tensor.detach, result)

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        if is_tracing():
            raise InputError("a recomputed step cannot be traced", "Trace its loss function.")
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            raise InputError(
                "the step is called inside saved_tensors_hooks, which recompute would override",
                "Enter that context inside the loss function, or leave it out.",
            )
        arguments = list(_described((args, dict(sorted(kwargs.items()))), _ARGUMENT_DEPTH))
        case = next((each for each in self._cases.values() if each.applies(arguments)), None)
        if case is None:
            rehearsal = rehearse(self._loss_of, args, kwargs)
            modules = rehearsal.modules
            plan = plan_within(rehearsal, self._budget)
            case = _Case(plan, arguments, modules, _settings(modules), rehearsal.accumulated)
            self._cases[id(plan)] = case
        plan = case.plan
        self.peak_bytes, self.cost, self.extra_cost = plan.peak_bytes, plan.cost, plan.extra_cost
        return plan


def _described(value: object, depth: int) -> Iterator[object]:
    """The properties of an argument that usually decide which operators run, and their sizes."""
    if isinstance(value, torch.Tensor):
        require_cpu(value.device)
        strides = value.stride() if value.layout == torch.strided else None
        yield value.dtype, value.shape, strides, value.requires_grad
        if strides and not (value.is_floating_point() or value.is_complex()):
            # Attention takes another path if its mask hides nothing.
            yield value.numel() and int(value.min()) == int(value.max()) == 1
    elif value is None or isinstance(value, bool):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield id(value)
    elif depth:
        if isinstance(value, Mapping):
            value = list(value.values())
        elif not isinstance(value, list | tuple):
            value = list(getattr(value, "__dict__", {}).values())
        for part in value:
            yield from _described(part, depth - 1)


def _settings(modules: list[torch.nn.Module]) -> list[object]:
    """The settings of PyTorch and of these modules that decide which operators run."""
    found: list[object] = [
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.get_num_threads(),
        len(every_module._global_forward_hooks) + len(every_module._global_forward_pre_hooks),
    ]
    for module in modules:
        hooks = len(module._forward_hooks), len(module._forward_pre_hooks)
        parameters = module._parameters.values()
        found += module.training, hooks, [id(part) for part in module._modules.values()]
        found += ((p.dtype, p.shape, p.requires_grad) for p in parameters if p is not None)
    return found
