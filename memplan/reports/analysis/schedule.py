"""What `--recompute` and `--offload` changed, and how near the least that is."""

from collections.abc import Iterator

from memplan.analysis.result import PassRecord
from memplan.core.folding import fold
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.passes.base import Offloaded, Recomputed
from memplan.reports.analysis.selection import cut_note, folded_note
from memplan.reports.blocks import Block, Column, Facts, Heading, Table

_ROWS = 12


def schedule_blocks(record: PassRecord, show_all: bool) -> Iterator[Block]:
    if record.recomputed and record.recomputed.reruns:
        yield from _reruns(record.recomputed, show_all)
    if record.offloaded and record.offloaded.transfers:
        yield from _transfers(record.offloaded, show_all)


def _reruns(recomputed: Recomputed, show_all: bool) -> Iterator[Block]:
    reruns, extra, total = recomputed.reruns, recomputed.extra_cost, recomputed.total_cost
    shown = reruns if show_all else sorted(reruns, key=lambda rerun: -rerun.cost)[:_ROWS]
    facts = [("Extra cost", f"{extra:,}, on top of {total:,} ({format_percent(extra, total)})")]
    if (least := recomputed.least_cost) is not None and (least or not extra):
        bound = f"no schedule that fits costs less than {least:,} ({format_percent(least, total)})"
        facts.append(("Bound", "no schedule that fits costs less" if least >= extra else bound))
    yield Heading("Operators that run again")
    yield Facts(facts)
    yield Table(
        [Column("Step", "number"), Column("Operator", "name"), Column("Cost", "number")],
        [[str(r.step), r.operator, f"{r.cost:,}"] for r in sorted(shown, key=lambda r: r.step)],
        cut_note(len(shown), len(reruns), "reruns, the costliest"),
    )


def _transfers(offloaded: Offloaded, show_all: bool) -> Iterator[Block]:
    transfers, moved = offloaded.transfers, offloaded.moved_bytes
    sizes, limit = [each.size for each in transfers], None if show_all else _ROWS
    families = fold([each.tensor for each in transfers], sizes, limit, sizes)
    shown = [transfers[members[0]]._replace(tensor=name) for name, members in families]
    facts = [("Moved", f"{format_exact(moved)} out, and the same back")]
    if least := offloaded.least_bytes:
        bound = f"no choice that fits moves less than {format_bytes(least)}"
        facts.append(("Bound", "no choice that fits moves less" if least >= moved else bound))
    if any(each.next_use <= each.last_use for each in transfers):
        facts.append(("Steps", "a step marked + belongs to the next iteration"))
    if any(members[1:] for _, members in families):
        facts.append(("Folded", "a row for several tensors gives the size and steps of the first"))
    yield Heading("Transfers")
    yield Facts(facts)
    titles = "Size", "Last use", "Out after", "In at", "Next use"
    yield Table(
        [Column("Tensor", "tensor"), *(Column(title, "number") for title in titles)],
        [
            [
                name,
                format_bytes(size),
                str(last_use),
                _step(out, out < last_use),
                _step(back, back <= last_use),
                _step(next_use, next_use <= last_use),
            ]
            for name, size, last_use, out, back, next_use in sorted(shown, key=lambda t: t.out)
        ],
        folded_note(families, len(transfers), "transfers, the largest"),
    )


def _step(step: int, is_of_next_iteration: bool) -> str:
    return f"{step}+" if is_of_next_iteration else str(step)


def schedule_document(record: PassRecord) -> dict[str, object]:
    if recomputed := record.recomputed:
        return {
            "operators": [rerun.operator for rerun in recomputed.reruns],
            "steps": [rerun.step for rerun in recomputed.reruns],
            "extra_cost": recomputed.extra_cost,
            "total_cost": recomputed.total_cost,
            "lower_bound_cost": recomputed.least_cost,
            "optimal": recomputed.extra_cost == recomputed.least_cost,
        }
    if offloaded := record.offloaded:
        return {
            "transfers": [
                {
                    "tensor": each.tensor,
                    "out": each.out,
                    "in": each.back,
                    "bytes": each.size,
                    "last_use": each.last_use,
                    "next_use": each.next_use,
                }
                for each in offloaded.transfers
            ],
            "moved_bytes": offloaded.moved_bytes,
            "lower_bound_bytes": offloaded.least_bytes,
            "optimal": offloaded.moved_bytes == offloaded.least_bytes,
        }
    return {}
