"""What TFLite Micro refuses in a model, or silently misreads, on every build."""

from collections import defaultdict
from collections.abc import Iterator

from memplan.core.text import quoted
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tensors import unique_names
from memplan.spec.model import UNSUPPORTED, Note
from memplan.targets.tflm.support.refusals import Refusal, refusals


def support_notes(model: Model) -> Iterator[Note]:
    """One note for each reason, however many tensors or operators it holds for."""
    by_reason: defaultdict[tuple[str, str], list[Refusal]] = defaultdict(list)
    for refusal in refusals(model):
        by_reason[refusal.why, refusal.remedy].append(refusal)
    every_name = unique_names(model.tensors)
    for (why, remedy), alike in by_reason.items():
        names = tuple(every_name[r.tensor] for r in alike if r.tensor is not None)
        subject = f"The tensor {quoted(names[0])}" if names else f"The operator {alike[0].operator}"
        others = f" The same holds for {len(alike) - 1:,} more." if len(alike) > 1 else ""
        yield Note(UNSUPPORTED, "warning", f"{subject} {why}.{others} {remedy}".rstrip(), names)
