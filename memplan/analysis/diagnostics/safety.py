"""Errors: the layout would corrupt a tensor."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.wording import cut, distances_text, in_pool, step_label, why_live
from memplan.core.text import bytes_text, quoted, step_range
from memplan.core.units import align_up
from memplan.pool.layout import PlacedTensor
from memplan.pool.lifetimes import Clobber
from memplan.pool.trails import Trailing


def overlaps(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool in analysis.pools:
        verdict, where = pool.verdict, in_pool(analysis, pool)
        trailings = {frozenset((t.output_root, t.input_root)): t for t in pool.trails}
        for a, b, steps, span in verdict.overlaps:
            pair = pool.roots.item(a), pool.roots.item(b)
            names = tuple(analysis.schedule.names[i] for i in pair)
            if (trailing := trailings.get(frozenset(pair))) and (
                words := _too_close(analysis, trailing)
            ):
                both = tuple(analysis.schedule.names[i] for i in (trailing.output, trailing.input))
                message = f"{words} They share bytes [{span[0]}, {span[1]}){where}."
                yield Diagnostic("overlap", "error", message, both, steps, span, pool.name)
                continue
            message = (
                f"{quoted(names[0])} and {quoted(names[1])} share bytes [{span[0]}, {span[1]})"
                f"{where} at {step_range(*steps)}."
            )
            for name, tensor in zip(names, pair, strict=True):
                message += f" {quoted(name)} is {why_live(analysis, tensor)}."
            yield Diagnostic("overlap", "error", message, names, steps, span, pool.name)
        if hidden := verdict.overlap_count - len(verdict.overlaps):
            message = (
                f"{hidden:,} more overlaps{where} are not listed; "
                f"there are {verdict.overlap_count:,} in all."
            )
            yield Diagnostic("overlap", "error", message, pool=pool.name)


def _too_close(analysis: Analysis, trailing: Trailing) -> str:
    """Empty if the distance is kept, and it is the rest of their buffers that clashes."""
    output, input = analysis.table[trailing.output], analysis.table[trailing.input]
    distance = output.distance_to(input)
    if any(trail.allows(distance) for trail in trailing.trails):
        return ""
    name = analysis.schedule.step_name(trailing.step) if analysis.spec.ops else ""
    who = f"operator {quoted(name)} at step {trailing.step}" if name else f"step {trailing.step}"
    return (
        f"{quoted(output.name)} trails {quoted(input.name)} by {bytes_text(distance)}, "
        f"but {who} needs {distances_text(trailing.trails)}."
    )


def clobbers(analysis: Analysis) -> Iterator[Diagnostic]:
    requests = analysis.schedule.requests

    def describe(clobber: Clobber) -> Diagnostic:
        writer, victim = analysis.table[clobber.writer], requests[clobber.victim]
        if victim.lifespan.is_long:
            need = f"has lifespan {victim.lifespan.label}"
        elif victim.held:
            need = f"is {victim.held}"
        elif clobber.until == clobber.step and victim.busy:
            need = "a transfer, a branch or a loop needs until that step ends"
        else:
            need = f"is needed until {step_label(analysis, clobber.until)}"
        message = (
            f"{quoted(writer.name)} is written in place at {step_label(analysis, clobber.step)}, "
            f"destroying {quoted(victim.name)}, which {need}. Remove 'in_place', or write it later."
        )
        span = None if writer.offset is None else (writer.offset, writer.offset + writer.size)
        steps = clobber.step, clobber.until
        return Diagnostic(
            "clobber", "error", message, (writer.name, victim.name), steps, span, writer.pool
        )

    return cut(analysis.layout.clobbers, describe, lambda clobber: requests[clobber.writer].name)


def misalignments(analysis: Analysis) -> Iterator[Diagnostic]:
    cases = [
        (analysis.table[pool.roots.item(i)], int(pool.problem.alignment[i]), pool.spec.base)
        for pool in analysis.pools
        for i in pool.verdict.misaligned
    ]

    def describe(case: tuple[PlacedTensor, int, int]) -> Diagnostic:
        row, alignment, base = case
        offset = row.offset or 0
        above = align_up(base + offset, alignment) - base
        address = f" (address {base + offset:#x})" if base else ""
        nearest = f"offset is {above}"
        if above >= alignment:
            nearest = f"offsets are {above - alignment} and {above}"
        message = (
            f"{quoted(row.name)} is at offset {offset}{address}, which breaks its alignment of "
            f"{alignment}. The nearest aligned {nearest}."
        )
        span = offset, offset + row.extent
        return Diagnostic("misaligned", "error", message, (row.name,), None, span, row.pool)

    return cut(cases, describe, lambda case: case[0].name)
