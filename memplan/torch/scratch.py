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


def measure_scratch(calls: Sequence[Call]) -> dict[int, int]:
    """By call, the most bytes that it holds besides its operands and results.

    It also sets each result's storage to its measured size: an LSTM's workspace was an estimate.
    """
    with ThreadPoolExecutor(1) as thread, torch.random.fork_rng(devices=[]):
        found, measured = {}, dict[str, tuple[int, list[int]]]()
        for number, call in enumerate(calls):
            if call.has_effects or not call.operands:
                continue
            if (key := call.signature) not in measured:
                measured[key] = thread.submit(_measure, call).result()
            peak, sizes = measured[key]
            for result, size in zip(call.results, sizes, strict=False):
                if result and size:
                    result.storage.nbytes = size
            found[number] = max(peak - sum(storage.nbytes for storage in call.made), 0)
    return found


def _measure(call: Call) -> tuple[int, list[int]]:
    """The most bytes that the call allocates at once, and the size of each of its results."""
    torch.get_num_threads()  # gives this thread the program's number, which scratch depends on
    tensors = call.zeros()
    results: list[Any] = []
    options = False, True, False, False, False  # of these, only memory is profiled
    torch._C._autograd._enable_profiler_legacy(
        ProfilerConfig(ProfilerState.CPU, *options, _ExperimentalConfig())
    )
    try:
        results = call.run(tensors.get)
    except RuntimeError:
        pass  # zeros are no lawful input for it; what it allocated until then still counts
    finally:
        threads = torch._C._autograd._disable_profiler_legacy()
    sizes = [r.untyped_storage().nbytes() if isinstance(r, torch.Tensor) else 0 for r in results]
    return max(accumulate(_changes(threads), initial=0)), sizes


def _changes(threads: Iterable[Iterable[Any]]) -> list[int]:
    events = [event for own in threads for event in own if event.kind() == "memory_alloc"]
    if events:
        events.sort(key=events[0].cpu_elapsed_us)
    return [event.cpu_memory_usage() for event in events]
