"""What a check of one operator gives."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from memplan.targets.tflm.kernels.base import Call

MAY_HALT = "may-halt"
"""The code of a note that an assertion fails, unless the runtime is built with `NDEBUG`."""
READS_PAST_INPUT = "reads-past-input"
UNREAD_COLUMNS = "unread-columns"
RESULTS_DIFFER = "results-differ"
"""The code of a note that an operator runs, but may not give the reference kernel's results.

Whether it matters depends on the inputs, or on how the firmware calls the model.
"""
NEEDS_SDK = "needs-sdk"
"""The code of a note that some of the SDKs refuse or misread the model."""

DENSE_SCALES_REMEDY = (
    "Set converter._experimental_disable_per_channel_quantization_for_dense_layers = True"
)


class Fault(NamedTuple):
    code: str
    """That of its diagnostic."""
    cause: str
    """The rest of a sentence that begins with the operator."""
    remedy: str


Check = Callable[[Call], Iterator[Fault]]
