"""The answer: peak, bound and verdict, how the bytes split, and what would lower them."""

from collections.abc import Iterator, Sequence

from memplan.analysis.overlaps import safe_overlaps
from memplan.analysis.result import Advice, Analysis, LifespanShare, PassRecord, RoleShare
from memplan.core.text import counted, step_range
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.formats.plans import moves_text
from memplan.passes.base import PASSES
from memplan.pool.layout import PoolLayout
from memplan.reports.analysis import recording
from memplan.reports.analysis.arena import arena_facts, budget_rooms
from memplan.reports.analysis.device import device_blocks, device_headline
from memplan.reports.analysis.schedule import schedule_blocks, schedule_document
from memplan.reports.analysis.selection import cut_note
from memplan.reports.blocks import Bar, Block, Bullets, Cell, Column, Facts, Heading, Table, Toned
from memplan.targets.usage import UNMANAGED

_STOPS = {
    "effort": "stopped at its effort limit",
    "time-limit": "stopped at its time limit",
    "interrupted": "interrupted; this is the best plan so far",
}
_VERDICTS = {
    "fits": Toned("fits", "good"),
    "fits once exported": Toned("fits once exported", "warning"),
    "tensors fit": Toned("the tensors fit, but the whole arena may not", "warning"),
    "does not run": Toned("no budget helps, as the runtime cannot run this file", "bad"),
    "cannot fit": Toned("cannot fit (proved)", "bad"),
    "not found": Toned("not found (a plan that fits may exist)", "bad"),
}


def answer(analysis: Analysis) -> Iterator[Block]:
    if analysis.spec.recording:
        yield from recording.answer(analysis)
        return
    standing, tone = _standing(analysis)
    peak = f"peak {format_exact(analysis.peak_bytes)}"
    scope = " for tensors alone" if analysis.arena else ""
    facts = list(_facts(analysis))
    if firmware := analysis.target.firmware:
        tone = "good" if analysis.passed and analysis.runs_as_is else "bad"
        words, _, finding = (
            standing.rpartition(", ") if analysis.over_budget else (standing, "", "")
        )
        headline = [
            device_headline(analysis, firmware),
            "UNSAFE" if not analysis.valid else finding,
        ]
        shown = ", ".join(filter(None, headline)) if analysis.runs_as_is else headline[0]
        yield Heading(f"{analysis.name}: {shown}", tone, 1)
        at = [label for label, _ in facts].index("Lower bound")
        facts.insert(at, ("Plan", f"{peak} for tensors and scratch, {words or standing}"))
    else:
        yield Heading(f"{analysis.name}: {peak}{scope}, {standing}", tone, 1)
    yield Facts(facts)


def _standing(analysis: Analysis) -> Toned:
    gap = analysis.peak_bytes - analysis.lower_bound_bytes
    if not analysis.valid:
        return Toned("UNSAFE", "bad")
    if analysis.optimal and analysis.layout.has_choice and gap:
        words = "optimal in its use of the later pools"
    elif analysis.optimal:
        words = "optimal"
    elif gap and analysis.lower_bound_bytes and analysis.layout.optimal_assignment:
        words = f"{format_percent(gap, analysis.lower_bound_bytes)} above the bound"
    else:
        words = "not proved optimal"
    if analysis.stop == "interrupted":
        words += ", interrupted"
    if analysis.over_budget:
        return Toned(f"{words}, OVER BUDGET", "bad")
    return Toned(words, "good" if analysis.optimal else "strong")


def _facts(analysis: Analysis) -> Iterator[tuple[str, str | Toned]]:
    peak, bound, total = analysis.peak_bytes, analysis.lower_bound_bytes, analysis.total_bytes
    if not analysis.valid:
        yield "Unsafe", Toned(analysis.layout.hazards_text(), "bad")
    yield from budget_facts(analysis)
    yield from arena_facts(analysis)
    yield "Lower bound", format_exact(bound) + _beside_bound(analysis)
    if analysis.live_bytes != bound:
        yield "Live bytes", _live_words(analysis)
    saving = "this layout saves nothing"
    if peak < total:
        saving = f"reuse saves {format_bytes(total - peak)} ({format_percent(total - peak, total)})"
    yield "No reuse", format_bytes(total) + (f"; {saving}" if analysis.valid else "")
    yield from pass_facts(analysis)
    if analysis.unmanaged_bytes and not analysis.spec.residents:
        yield "Unmanaged", f"{format_bytes(analysis.unmanaged_bytes)} more, outside the peak"
    symbols = "".join(f", {name}={value}" for name, value in analysis.spec.symbols.items())
    tensors = counted(len(analysis.schedule.requests), "tensor")
    yield "Input", f"{tensors}, {step_range(*analysis.window)}{symbols}"
    yield "Planner", ", ".join(filter(None, [analysis.planner, _STOPS.get(analysis.stop)]))


def _live_words(analysis: Analysis) -> str:
    """Says why the live bytes can be more than the peak."""
    words = f"{format_exact(analysis.live_bytes)} at the tightest step"
    tightest = {(pool.name, pool.peak_step) for pool in analysis.pools}
    overlaps = safe_overlaps(analysis.layout)
    if twice := sum(o.shared_bytes for o in overlaps if (o.output.pool, o.step) in tightest):
        words += f"; this counts twice the {format_bytes(twice)} where an output lies safely "
        words += "over its input"
    return words


def _beside_bound(analysis: Analysis) -> str:
    if analysis.layout.has_choice:
        return ", counting only tensors that have no choice of pool"
    gap = analysis.peak_bytes - analysis.lower_bound_bytes
    has_gap = gap > 0 and analysis.valid and not analysis.optimal
    return f"; the gap is {format_bytes(gap)}" if has_gap else ""


def budget_facts(analysis: Analysis) -> Iterator[tuple[str, Toned]]:
    if not analysis.verdict or not analysis.judgement.rooms:
        return
    usage, (words, tone) = analysis.usage, _VERDICTS[analysis.verdict]
    if analysis.verdict == "cannot fit":
        words = _proof(analysis)
    elif tone != "bad" and not analysis.valid:
        words, tone = "the layout is within the limit, but unsafe", "bad"
    elif tone != "bad" and not analysis.passed and analysis.arena:
        words, tone = "within the limit, but the runtime cannot run this file", "bad"
    elif tone != "bad" and usage.is_partial and usage.is_arena_known:
        if_planned = " once exported" if analysis.target.export_command else " only with this plan"
        when = "" if analysis.fits_as_is else if_planned
        words = f"the planned buffers fit{when}, but the program needs more memory besides"
    if usage.breakdown and not analysis.target.firmware:
        words = f"on this host, {words}" if analysis.over_budget else f"{words} on this host"
    elif tone != "bad" and usage.rests_on_reserve:
        words += ", if the reserve is enough"
    if rooms := budget_rooms(analysis):
        words += f": {rooms}"
    yield "Budget", Toned(words, tone)


def _proof(analysis: Analysis) -> str:
    """A proof is for the order and the options given. Say so if another option makes it fit."""
    fitting = {advice.code for advice in analysis.advice if advice.fits}
    for name in filter(fitting.__contains__, PASSES):
        scope = "in this order" if name == "reorder" else "as it is"
        return f"cannot fit {scope} (proved); with --{name} it does"
    if any(advice.fits and advice.code == "shrink" for advice in analysis.advice):
        return "cannot fit as it is (proved); after 'memplan shrink' it does"
    if analysis.untried and UNMANAGED not in analysis.judgement.exceeded:
        if not set(analysis.untried) <= set(analysis.tried):
            return "cannot fit as it is (proved), but other options could change that"
        if fitting:
            return "cannot fit as it is (proved); with a change that is advised below it does"
        return "cannot fit as it is (proved), and no other option made it fit"
    if fitting:
        return "cannot fit (proved) without a change that is advised below"
    return _VERDICTS["cannot fit"].text


def _room(pool: PoolLayout) -> Toned:
    if pool.capacity_bytes is None:
        return Toned("", "plain")
    if pool.excess_bytes:
        return Toned(f"{format_bytes(pool.excess_bytes)} over", "bad")
    return Toned(f"{format_bytes(pool.capacity_bytes - pool.peak_bytes)} to spare", "good")


def splits(analysis: Analysis) -> Iterator[Block]:
    if analysis.spec.recording:
        return
    yield from device_blocks(analysis)
    yield from pool_tables(analysis)
    if roles := analysis.by_role:
        labelled = [(share.role.replace("_", " ") or "other", share) for share in roles]
        yield _share_table(analysis, "Role", labelled)
    elif lifespans := analysis.by_lifespan:
        yield _share_table(analysis, "Lifespan", [(s.lifespan.label, s) for s in lifespans])


def pool_tables(analysis: Analysis) -> Iterator[Block]:
    if len(analysis.pools) > 1 and not analysis.spec.recording:
        numbers = (Column(title, "number") for title in ("Peak", "Bound", "Capacity"))
        yield Table(
            [Column("Pool", "name"), *numbers, Column("Room"), Column("Use", "bar")],
            [_pool_row(pool) for pool in analysis.pools],
        )


def _share_table(
    analysis: Analysis, title: str, shares: Sequence[tuple[str, LifespanShare | RoleShare]]
) -> Table:
    numbers = (Column(each, "number") for each in ("Tensors", "Total", "At peak"))
    return Table(
        [Column(title, "name"), *numbers, Column("", "bar")],
        [
            [
                label,
                f"{share.tensors:,}",
                format_bytes(share.total_bytes),
                format_bytes(share.peak_bytes),
                Bar(0, share.peak_bytes, analysis.live_bytes),
            ]
            for label, share in shares
        ],
    )


def _pool_row(pool: PoolLayout) -> list[Cell]:
    capacity = pool.capacity_bytes
    return [
        pool.name,
        f"{pool.peak_bytes:,}",
        f"{pool.lower_bound_bytes:,}",
        "" if capacity is None else f"{capacity:,}",
        _room(pool),
        "" if capacity is None else Bar(0, pool.peak_bytes, capacity, _room(pool).tone),
    ]


_MOVED_ROWS = 40


def pass_facts(analysis: Analysis) -> Iterator[tuple[str, str]]:
    """Each saving is measured before the later passes, which may build on one that has none."""
    for number, record in enumerate(analysis.passes, 1):
        if (before := record.before_bytes) is None or record.objection:
            yield (
                record.flag,
                f"left out, as it {record.objection}" if record.objection else record.method,
            )
            continue
        if (saving := before - record.after_bytes) > 0:
            share = format_percent(saving, before)
            words = f"saves {format_bytes(saving)} ({share}) of {format_bytes(before)}"
        elif saving < 0:
            words = f"adds {format_bytes(-saving)} to {format_bytes(before)}"
        else:
            later = (r.flag for r in analysis.passes[number:] if r.after_bytes < before)
            flag = next(later, None) if record.is_applied else None
            words = f"saves nothing without {flag}" if flag else "saves nothing"
        yield record.flag, f"{words}; {record.method}"


def improvement_blocks(analysis: Analysis, show_all: bool) -> Iterator[Block]:
    yield from advice_blocks(analysis)
    yield from pass_blocks(analysis, show_all)


def pass_blocks(analysis: Analysis, show_all: bool) -> Iterator[Block]:
    for record in analysis.passes:
        yield from _new_order(record, show_all)
        yield from schedule_blocks(record, show_all)


def advice_blocks(analysis: Analysis) -> Iterator[Block]:
    if analysis.advice:
        yield Heading("What would help")
        fits = "tensors fit" if analysis.usage.is_partial else "fits"
        yield Bullets([(_outcome(advice, fits), advice.change) for advice in analysis.advice])


def _outcome(advice: Advice, fits: str) -> Toned:
    peak = format_exact(advice.peak_bytes)
    if advice.arena_bytes is not None:
        peak = f"an arena of {format_exact(advice.arena_bytes)}"
    if advice.fits:
        return Toned(f"{peak}, {fits}:", "good")
    return Toned(f"{peak}, still {format_bytes(advice.excess_bytes)} over:", "warning")


def _new_order(record: PassRecord, show_all: bool) -> Iterator[Block]:
    moved = [move for move in record.order if move.step != move.was]
    if not moved:
        return
    whole = show_all or len(record.order) <= _MOVED_ROWS
    shown = record.order if whole else moved[:_MOVED_ROWS]
    yield Heading("New order")
    yield Table(
        [Column("Step", "number"), Column("Operator", "name"), Column("Was", "number")],
        [[str(step), name, "" if step == was else str(was)] for name, step, was in shown],
        cut_note(len(shown), len(record.order), "operators, the first that moved"),
    )


def improvements_document(analysis: Analysis) -> dict[str, object]:
    document: dict[str, object] = {}
    for record in analysis.passes:
        before = record.before_bytes
        entry: dict[str, object] = {
            "before_bytes": before,
            "saving_bytes": None if before is None else before - record.after_bytes,
            "method": record.method,
        }
        if record.order:
            entry["order"] = [move.name for move in record.order]
            entry["moves"] = moves_text(analysis.moves)
        document[record.flag.lstrip("-")] = entry | schedule_document(record)
    entries = (advice._asdict().items() for advice in analysis.advice)
    return {**document, "advice": ({k: v for k, v in e if v is not None} for e in entries)}
