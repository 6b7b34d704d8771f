"""What a walk found, as diagnostics."""

from collections.abc import Iterator

from memplan.analysis.diagnostics.wording import cut
from memplan.analysis.reasons import step_label
from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.simulation.walk import Corruption, Walk
from memplan.core.text import counted, quoted


def findings(analysis: Analysis, walk: Walk) -> Iterator[Diagnostic]:
    def unplaced(use: tuple[int, int]) -> Diagnostic:
        request, step = analysis.layout.requests[use[0]], use[1]
        message = (
            f"{quoted(request.name)} is needed at {step_label(analysis, step)}, but the plan gives "
            "it no memory, or too little. This is a fault in memplan: please report it."
        )
        names = (request.name,)
        return Diagnostic("unplaced", "error", message, names, (step, step), place=request.place)

    for corruption in walk.corruptions:
        yield _corruption(analysis, corruption)
    yield from cut(list(walk.unplaced.items()), unplaced, lambda use: analysis.tensors[use[0]].name)


def _corruption(analysis: Analysis, found: Corruption) -> Diagnostic:
    victim, needed = quoted(found.victim), step_label(analysis, found.step)
    if found.iteration > 1:
        needed += f" of iteration {found.iteration}"
    if found.writer is None:
        cause = f"{victim} changed, though no tensor was written there: suspect the memory itself"
    elif found.written_step is None:
        cause = f"{quoted(found.writer)} overwrote {victim} when it was filled, before any step"
    else:
        when = step_label(analysis, found.written_step)
        if found.iteration > 1:
            when += f" of iteration {found.written_iteration}"
        cause = f"{quoted(found.writer)} overwrote {victim} at {when}"
    pool = f"pool {quoted(found.pool)}" if len(analysis.pools) > 1 else "the arena"
    message = (
        f"{cause}. At {needed}, {victim} is needed and has "
        f"{counted(found.wrong_bytes, 'wrong byte')}, starting at byte {found.byte} of {pool}."
    )
    same_round = found.written_step is not None and found.written_iteration == found.iteration
    return Diagnostic(
        "corruption",
        "error",
        message,
        (found.victim,) if found.writer is None else (found.victim, found.writer),
        ((found.written_step or 0) if same_round else analysis.window[0], found.step),
        (found.byte, found.last_byte + 1),
        found.pool,
        place=analysis.layout.requests[analysis.layout.index[found.victim]].place,
    )
