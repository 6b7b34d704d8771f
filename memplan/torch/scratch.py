"""The working memory of CPU kernels, which only running them can tell.

Each distinct call is run once on zeros, and the allocator's events are read. That happens in a
thread of its own, where the program's profilers and dispatch modes do not reach.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from memplan.torch.tape import Call

_SCALAR_BYTES = 64
"""Up to this many bytes are not scratch, but scalar arguments that were wrapped as tensors."""


class ScratchMeter:
    def __init__(self) -> None:
        self._measured: dict[str, tuple[int, list[int]] | None] = {}

    def measure(self, calls: Sequence[Call]) -> dict[int, int]:
        """For each call that can be measured, the most that it holds besides operands and results.

        It also enlarges results to their true size: a mean loss keeps the storage of its terms.
        """
        found = {}
        with ThreadPoolExecutor(1) as thread, torch.random.fork_rng(devices=[]):
            for number, call in enumerate(calls):
                if call.has_effects or not call.may_run_on_zeros or not call.operands:
                    continue
                if (key := call.signature) not in self._measured:
                    self._measured[key] = thread.submit(_measure, call).result()
                if outcome := self._measured[key]:
                    found[number] = _scratch(call, *outcome)
        return found


def _scratch(call: Call, peak: int, sizes: Sequence[int]) -> int:
    for result, size in zip(call.results, sizes, strict=False):
        if result:
            result.storage.nbytes = max(result.storage.nbytes, size)
    scratch = peak - sum(storage.nbytes for storage in call.made)
    return scratch if scratch > _SCALAR_BYTES else 0


def _measure(call: Call) -> tuple[int, list[int]] | None:
    """The most bytes that the call allocates at once, and the size of each of its results."""
    torch.get_num_threads()  # gives this thread the program's number, which scratch depends on
    tensors = call.zeros()
    options = False, True, False, False, False  # of these, only memory is profiled
    torch._C._autograd._enable_profiler_legacy(
        ProfilerConfig(ProfilerState.CPU, *options, _ExperimentalConfig())
    )
    try:
        results = call.run(tensors.get)
    except (RuntimeError, IndexError):
        return None  # this kernel does not accept zeros
    finally:
        threads = torch._C._autograd._disable_profiler_legacy()
    sizes = [r.untyped_storage().nbytes() if isinstance(r, torch.Tensor) else 0 for r in results]
    return max(accumulate(_changes(threads), initial=0)), sizes


def _changes(threads: Iterable[Iterable[Any]]) -> list[int]:
    events = [event for own in threads for event in own if event.kind() == "memory_alloc"]
    if events:
        events.sort(key=events[0].cpu_elapsed_us)
    return [event.cpu_memory_usage() for event in events]
