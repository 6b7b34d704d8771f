"""A `Step`: one way to need less memory, which the chooser may keep or drop.

Every pass is a step. A runtime adds steps of its own, which rewrite a model's graph.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from memplan.core.errors import InputError
from memplan.passes.base import Pass
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec


class Estimate(NamedTuple):
    """A model file, planned briefly with the passes that are taken so far."""

    arena_bytes: int
    layout: TensorLayout
    instructions: int
    """For one inference, to be compared with `Situation.most_instructions`."""


Estimator = Callable[[bytes], Estimate]
"""It is slow, so a rewrite gives it only the few files that it expects most of."""


class Situation(NamedTuple):
    """Where the search stands when a step is tried."""

    spec: Spec
    """The input as the earlier rewrites left it."""
    passes: frozenset[str]
    allowed: Collection[str]
    """The names of all the steps that the search may take."""
    estimate: Estimator
    most_instructions: int | None = None
    """The most that one inference of a rewritten model may take."""
    effort: float = 1.0
    """The share of its usual work that a search may do."""


class Candidate(NamedTuple):
    """A change to plan. It computes the same outputs as the input."""

    passes: frozenset[str] = frozenset()
    """The passes to add."""
    model: bytes | None = None
    """A rewritten model file, to take the place of the input."""
    cost: str | None = None
    """A few words for the report on what is paid for the change."""


class Step(NamedTuple):
    name: str
    option: str
    """What a user types to get this step."""
    applies: Callable[[Spec], bool]
    """Whether it has anything to work on."""
    propose: Callable[[Situation], Candidate | None]
    needs_budget: bool = False
    """Whether it works toward a budget, at a price, and stops when that is met."""
    flag: str = ""
    """If `shrink` takes it only on request, the option that asks for it."""


PLAN = Step("plan", "--planner best", lambda spec: True, lambda situation: Candidate())
"""The first step changes only the offsets."""


def step_for_pass(each: Pass) -> Step:
    def applies(spec: Spec) -> bool:
        try:
            each.require(spec)
        except InputError:
            return False
        return each.applies(spec)

    candidate = Candidate(frozenset([each.name]), cost=each.cost or None)
    return Step(
        each.name, f"--{each.name}", applies, lambda situation: candidate, each.needs_budget
    )
