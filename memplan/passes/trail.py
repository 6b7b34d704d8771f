"""`--trail`: a model's outputs may overlap the inputs that they replace, where kernels allow."""

from dataclasses import replace

from memplan.core.text import counted
from memplan.passes.base import Pass, Proposal
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec


def propose(schedule: Schedule) -> Proposal:
    spec = schedule.spec
    if not (rules := spec.kernel_trails):
        return Proposal(spec, "no overlaps besides those that the input declares")
    trails = {schedule.index[name]: own for name, own in rules.by_output.items()}
    return Proposal(
        replace(
            spec,
            tensors=spec.tensor_columns.with_values("trail", trails),
            made_for=rules.kernels,
        ),
        f"{counted(len(trails), 'output')} may overlap an input",
    )


def _condition(spec: Spec) -> str:
    if spec.made_for is None:
        return "An output that trails its input must be written in order."
    return f"Outputs overlap inputs in a way that is safe only {spec.made_for.scope}."


PASS = Pass(
    "trail",
    "Lay outputs over the inputs that they replace: --trail.",
    lambda spec: spec.kernel_trails is not None,
    propose,
    _condition,
    cost="ties the file to these kernels",
)
