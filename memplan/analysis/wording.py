"""Phrases that diagnostics and reports share, such as why a tensor is live."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.text import bytes_text, listed, quoted, step_range
from memplan.pool.layout import PlacedTensor, PoolLayout
from memplan.pool.lifetimes import uses, why_held
from memplan.spec.tensors import TensorRequest, Trail


def step_label(analysis: Analysis, step: int) -> str:
    """`step 3`, or `step 3 (conv2)` when the step has a name."""
    name = analysis.schedule.step_name(step)
    return f"step {step} ({name})" if name else f"step {step}"


def held_steps(row: PlacedTensor) -> str:
    """The steps at which a tensor holds bytes: `steps 1-5`, or with a gap, `steps 1-2 and 5`."""
    spells = row.spells()
    if len(spells) == 1:
        return step_range(spells[0][0], spells[0][1] - 1)
    spans = [str(first) if stop == first + 1 else f"{first}-{stop - 1}" for first, stop in spells]
    return f"steps {listed(spans)}" if spans else "no steps"


def why_live(analysis: Analysis, tensor: int) -> str:
    """What opens and what closes a tensor's lifetime, as a clause that follows "is"."""
    layout, row = analysis.layout, analysis.table[tensor]
    members, (start, end) = layout.schedule.members(tensor), layout.window
    if row.first is None or row.last is None:
        if not row.lifespan:
            return "unmanaged, so it takes no pool memory"
        used = any(member.orders for member in members)
        return "used only outside the window" if used else "never used"
    for member in members:
        if member.lifespan.is_long:
            reason = f"having lifespan {member.lifespan.label}{_through(member, members[0])}"
            if row.pieces is not None:
                return f"kept throughout, {reason}, but holds its bytes only at some steps"
            return f"live throughout, {reason}"
    events = [(step, i) for i, member in enumerate(members) for step in uses(member, layout.window)]
    opening, opener = min(events)
    closing, closer = max(event for event in events if event[0] <= end)
    first = _use(analysis, members[opener], opening) + _through(members[opener], members[0])
    if opening < start:
        first += ", before the window"
    for member in members if closing < row.last else ():
        if held := why_held(member, layout.policy):
            return f"{first}, and live to the end, being {held}{_through(member, members[0])}"
    if closing < row.last:
        return f"{first}, and needed again after it"
    if closing == opening:
        return f"{first} only"
    last = _use(analysis, members[closer], closing) + _through(members[closer], members[0])
    return f"{first} and last {last}"


def _use(analysis: Analysis, request: TensorRequest, step: int) -> str:
    if request.is_input and step == 0:
        return "an input, filled at step 0"
    if step in request.reads:
        verb = "read"
    elif step in request.writes:
        verb = "written"
    else:
        verb = "needed" if request.reads or request.writes or request.continuous else "used"
    return f"{verb} at {step_label(analysis, step)}"


def _through(member: TensorRequest, root: TensorRequest) -> str:
    return "" if member is root else f" as {quoted(member.name)}"


T = TypeVar("T")

LISTED = 100
"""Diagnostics of one code that are given one by one."""


def names(tensors: Sequence[str]) -> str:
    return listed([quoted(name) for name in tensors[:5]], total=len(tensors))


def distances_text(trails: Sequence[Trail]) -> str:
    return "; or ".join(trail.distances for trail in trails)


def trail_texts(analysis: Analysis, row: PlacedTensor) -> Iterator[tuple[str, str]]:
    """Each input that a tensor may trail, with words to follow its name: how far, and how near."""
    for name in dict.fromkeys(trail.input for trail in row.trails):
        needs = distances_text([trail for trail in row.trails if trail.input == name])
        input, now = analysis.table[analysis.schedule.index[name]], "but lies clear of it"
        if row.lies_over(input):
            now = f"by {bytes_text(row.distance_to(input))}"
        yield name, f"{now} (an overlap needs {needs})"


def in_pool(analysis: Analysis, pool: PoolLayout) -> str:
    return f" in pool {quoted(pool.name)}" if len(analysis.pools) > 1 else ""


def untried_steps(analysis: Analysis) -> str:
    """A clause on the steps that a proof about this input's offsets leaves open."""
    return f"that proof does not cover {listed(analysis.untried, len(analysis.untried))}"


def cut(
    cases: Sequence[T], describe: Callable[[T], Diagnostic], name_of: Callable[[T], str]
) -> Iterator[Diagnostic]:
    """A diagnostic for each of the first cases, and one that names the tensors of all the rest."""
    yield from map(describe, cases[:LISTED])
    if rest := tuple(map(name_of, cases[LISTED:])):
        code, severity = describe(cases[0])[:2]
        yield Diagnostic(code, severity, f"{len(rest):,} more like these: {names(rest)}.", rest)
