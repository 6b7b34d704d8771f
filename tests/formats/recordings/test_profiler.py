"""The memory events of a profiler trace."""

import json
import random
from pathlib import Path

import pytest

from memplan.core.errors import Place
from memplan.formats.recordings.trace_events import trace_events
from tests.formats.recordings.build import MIB, memory, span, trace


def test_a_real_trace_gives_the_profilers_own_peak(report):
    found = report("analyze", Path(__file__).with_name("profiler.json.gz"))
    assert (found["name"], found["live_bytes"]) == ("profiler", 17_055_752)
    assert found["reserved_bytes"] is None


@pytest.mark.parametrize("seed", range(10))
def test_the_peak_is_the_allocators_though_events_are_missing(analyzed, report, seed):
    """The trace starts late, is out of order, and lacks the blocks of one thread."""
    rng, held, events = random.Random(seed), {}, []
    for time in range(150):
        address = rng.randrange(12) * MIB
        size = -held.pop(address) if address in held else rng.randrange(1, MIB)
        held |= {address: size} if size > 0 else {}
        if time >= 10 * seed and (address > 2 * MIB or seed % 2):
            events.append(memory(time, address, size, sum(held.values()), 20 * MIB))
    totals = [(e["args"]["Total Allocated"], e["args"]["Bytes"]) for e in events]
    rng.shuffle(events)
    [device] = analyzed(trace(*events), name="run.pt.trace.json")["recording"]
    assert device["live_bytes"] == max(max(total, total - size) for total, size in totals)
    assert device["before_bytes"] == totals[0][0] - totals[0][1]
    assert device["reserved_bytes"] == 20 * MIB
    assert report("verify", "run.pt.trace.json")["valid"]


def test_a_free_tells_of_an_earlier_block_where_there_are_no_totals(analyzed):
    found = analyzed(trace(memory(1, 0, 10, None), memory(2, 64, -30, None)))
    assert found["live_bytes"] == 40


def test_devices_are_pools_and_a_plain_budget_is_for_the_gpu(analyzed):
    on_cpu, on_gpu = memory(1, 0, 5 * MIB, 5 * MIB, device=(0, -1)), memory(2, 0, 10, 10, MIB)
    found = analyzed(trace(on_cpu, on_gpu), "--budget", "1MiB")
    assert [pool["name"] for pool in found["pools"]] == ["cuda:0", "cpu"]
    assert found["verdict"] == "fits"


def test_a_block_belongs_to_the_users_function_and_its_operator(analyzed):
    found = analyzed(
        trace(
            span("model.py(7): forward", 0, 10, "python_function"),
            span("transformers/llama.py(3): forward", 1, 10, "python_function"),
            span("torch/nn/modules/linear.py(130): forward", 2, 10, "python_function"),
            span("<built-in method of Tensor object at 0x7f41>", 3, 10, "python_function"),
            span("aten::linear", 4, 9, sequence=5),
            span("aten::empty", 5, 8),
            memory(6, 0, 8, 8),
            span("autograd::engine::evaluate_function: MmBackward0", 20, 30, thread=2, sequence=5),
            span("aten::mm", 21, 29, thread=2),
            memory(22, 8, 8, 16, thread=2),
            span("ProfilerStep#3", 40, 60, "user_annotation"),
            span("update", 41, 50, "user_annotation"),
            span("aten::add", 42, 44),
            memory(43, 16, 8, 24),
            memory(55, 24, 8, 32),
        )
    )
    assert [tensor["module"] for tensor in found["tensors"]] == [
        "model.py:7 in forward (aten::linear)",
        "model.py:7 in forward (MmBackward0)",
        "(update: aten::add)",
        "(no operator)",
    ]


def test_a_failed_request_is_read(analyzed):
    failure = memory(2, None, 4 * MIB, MIB, 8 * MIB, name="[OutOfMemory]")
    [device] = analyzed(trace(memory(1, 0, MIB, MIB, 8 * MIB), failure))["recording"]
    [found] = device["out_of_memory"]
    assert (found["requested_bytes"], found["cause"]) == (4 * MIB, "fragmentation")


def test_events_are_the_same_wherever_the_file_is_cut():
    events = [span("caf\u00e9 ], {", 1, 2), memory(1, 0, 8, 8)] * 3
    content = json.dumps({"traceEvents": events}, ensure_ascii=False, indent=1).encode()
    for size in 1, 7, 100:
        chunks = [content[:30], *(content[n : n + size] for n in range(30, len(content), size))]
        assert list(trace_events(chunks, Place("trace"))) == events


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (trace(span("aten::mm", 1, 2)), "profile_memory=True"),
        (json.dumps([span("aten::mm", 1, 2)]).encode(), "profile_memory=True"),
        (trace(memory(1, 0, 8, 8), memory(2, 0, -8, 0))[:-30], "truncated"),
        (trace(memory(1, 0, "8", 8)), "wrong one"),
        (trace(memory(1, 0, 8, 8) | {"args": {"Bytes": 4}}), "newer PyTorch"),
        (trace(memory(1, 0, 8, 8), memory(2, 0, 8, 8) | {"pid": 2}), "several processes"),
        (trace(memory(1, 0, 8, 8)).decode().encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_trace_that_cannot_be_read_gets_a_remedy(refusal, content, words):
    assert words in refusal(content, "trace.json")
