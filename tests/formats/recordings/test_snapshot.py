"""Lifetimes, reserved memory and names from a snapshot of the caching allocator."""

import gzip
import json
import pickle
import random

import pytest

from tests.formats.recordings.build import (
    MIB,
    SITE,
    alloc,
    at,
    block,
    event,
    frame,
    free,
    native,
    segment,
    snapshot,
)

EVENTS = [alloc(4096, 8192, 10), alloc(12288, 2048, 11), *free(4096, 8192), alloc(4096, 1000, 21)]
SEGMENTS = [segment(2 * MIB, block(0, 4096), block(4096, 1000), block(12288, 2048))]


def lives(found):
    return {t["name"]: (t["size"], t["first"], t["last"]) for t in found["tensors"]}


def messages(found):
    return " ".join(diagnostic["message"] for diagnostic in found["diagnostics"])


AS_JSON = json.dumps({"segments": SEGMENTS, "device_traces": [EVENTS]}, indent=1).encode()


@pytest.mark.parametrize(
    "content",
    [
        *(snapshot(SEGMENTS, EVENTS, protocol=protocol) for protocol in (2, 4, 5)),
        gzip.compress(snapshot(SEGMENTS, EVENTS)),
        AS_JSON,
        b"\xef\xbb\xbf" + AS_JSON,
    ],
    ids=["2", "4", "5", "gzip", "json", "bom"],
)
def test_an_earlier_block_lives_throughout_and_an_address_is_used_twice(analyzed, content):
    found = analyzed(content)
    assert (found["live_bytes"], found["reserved_bytes"]) == (14336, 2 * MIB)
    assert lives(found) == {
        "(before the recording) #1": (4096, 0, 3),
        "train.py:10 in step #1": (8192, 1, 2),
        "train.py:11 in step #1": (2048, 2, 3),
        "train.py:21 in step #1": (1000, 3, 3),
    }


def simulated(rng):
    """The events of an allocator with delayed frees, its final state, and its state after each."""
    events, states, held, pending, segments = [], [(0, 0)], {}, set(), set()

    def record(action, address, size):
        events.append(event(action, address, size, at(rng.randrange(5))))
        states.append((sum(held.values()), MIB * len(segments)))

    for _ in range(120):
        address = rng.randrange(12) * MIB
        if address in pending:
            pending.remove(address)
            record("free_completed", address, held.pop(address))
        elif address in held:
            pending.add(address)
            record("free_requested", address, held[address])
        elif address not in segments:
            segments.add(address)
            record(rng.choice(["segment_alloc", "segment_map"]), address, MIB)
        elif rng.random() < 0.3:
            segments.remove(address)
            record(rng.choice(["segment_free", "segment_unmap"]), address, MIB)
        else:
            held[address] = rng.randrange(1, MIB)
            record("alloc", address, held[address])
    state = dict.fromkeys(pending, rng.choice(["active_pending_free", "active_awaiting_free"]))
    blocks = {a: [block(a, size, state.get(a, "active_allocated"))] for a, size in held.items()}
    return events, [segment(MIB, *blocks.get(a, ()), address=a) for a in segments], states


@pytest.mark.parametrize("seed", range(12))
def test_the_figures_are_the_allocators_wherever_the_ring_starts(analyzed, report, seed):
    events, segments, states = simulated(random.Random(seed))
    start = 9 * seed
    [device] = analyzed(snapshot(segments, events[start:]))["recording"]
    live, reserved = zip(*states[start:], strict=True)
    assert (device["before_bytes"], device["live_bytes"]) == (live[0], max(live))
    assert device["most_reserved_bytes"] == max(reserved)
    assert device["reserved_bytes"] == reserved[-1]
    assert report("verify", "run.pickle")["valid"]


def test_skipped_completions_end_a_block_at_its_request(analyzed):
    events = [alloc(0, 100), event("free_requested", 0, 100), alloc(512, 70), alloc(0, 20)]
    found = analyzed(snapshot([segment(MIB, block(0, 20), block(512, 70))], events))
    assert found["live_bytes"] == 100
    assert "missing" not in messages(found)


@pytest.mark.parametrize("events", [[alloc(0, 8), alloc(0, 8)], free(0, 8) * 2])
def test_other_missing_events_are_told(analyzed, events):
    assert "skip_actions" in messages(analyzed(snapshot([], events)))


def test_an_unknown_kind_of_event_is_told(analyzed):
    assert "'borrow'" in messages(analyzed(snapshot([], [alloc(0, 8), event("borrow", 8, 8)])))


def test_a_bare_list_of_old_segments_shows_one_moment(analyzed):
    history = [{"addr": 0, "real_size": 300, "frames": at(7)}]
    blocks = [
        {"size": 512, "state": s, "history": history} for s in ("active_allocated", "inactive")
    ]
    found = analyzed(pickle.dumps([segment(MIB, *blocks)]))
    assert lives(found) == {"train.py:7 in step #1": (300, 0, 0)}
    assert "no history" in messages(found)


@pytest.mark.parametrize("segments", [[], [segment(MIB, block(0, MIB, "inactive"))]])
def test_a_snapshot_with_nothing_live_says_how_to_record(run, write, segments):
    result = run("analyze", write(snapshot(segments, []), "run.pickle"))
    assert result.exit_code == 0
    assert "_record_memory_history" in result.stdout


def test_each_device_is_a_pool(analyzed):
    segments = [segment(MIB, block(0, 10)), segment(2 * MIB, block(0, 30), device=2)]
    found = analyzed(snapshot(segments, [alloc(0, 10)], [], [alloc(0, 30)]))
    assert [(d["pool"], d["live_bytes"]) for d in found["recording"]] == [
        ("cuda:0", 10),
        ("cuda:2", 30),
    ]
    assert found["reserved_bytes"] == 3 * MIB


def modules_of(analyzed, *stacks):
    events = [event("alloc", 512 * n, 8, stack) for n, stack in enumerate(stacks)]
    return [tensor["module"] for tensor in analyzed(snapshot([], events))["tensors"]]


def test_a_block_belongs_to_the_innermost_line_of_the_users(analyzed):
    not_the_users = [
        native("c10::cuda::CUDACachingAllocator::malloc()"),
        frame("/usr/local/src/conda/python-3.10.14/Objects/call.c", 305),
        frame(f"{SITE}/transformers/modeling_llama.py"),
        frame(r"D:\app\.venv\Lib\site-packages\torch\_tensor.py"),
        frame("/home/me/pytorch/torch/nn/functional.py"),
        frame("/tmp/torchinductor_me/qo/cqobccgv.py"),
        frame("/usr/lib/python3.12/contextlib.py"),
        frame("<frozen runpy>"),
    ]
    assert modules_of(
        analyzed,
        [*not_the_users, frame("/home/me/torch/net.py", 5), frame("/home/me/main.py")],
        not_the_users,
        [frame("/a/encoder/model.py", 2)],
        [frame("/a/decoder/model.py", 2)],
        [frame("/tmp/ipykernel_114/3105.py", 4)],
        [],
    ) == [
        "net.py:5 in f",
        "modeling_llama.py:1 in f",
        "encoder/model.py:2 in f",
        "decoder/model.py:2 in f",
        "cell-3105:4 in f",
        "(no Python stack)",
    ]


def test_the_backward_pass_belongs_to_the_line_that_began_it(analyzed):
    engine = [
        native("torch::autograd::generated::MulBackward0::apply(std::vector<at::Tensor>&&)"),
        native("torch::autograd::Engine::evaluate_function()"),
    ]
    seed = [frame(f"{SITE}/torch/autograd/__init__.py", 1, "_make_grads"), at(50)[-1]]
    hook = [frame("/home/me/hooks.py", 3, "clip")]
    backward = "train.py:50 in step (backward pass)"
    assert modules_of(analyzed, engine, seed, engine, hook, [], at(51), engine) == [
        "(backward pass)",
        "train.py:50 in step",
        backward,
        "hooks.py:3 in clip",
        backward,
        "train.py:51 in step",
        "(backward pass)",
    ]


def test_a_diff_names_only_the_line_that_grew(write, report):
    def recording(base, size, extra):
        earlier = [block(base + 512 * n, 100 + n) for n in range(3)]
        events = [*extra, alloc(base + 4096, 64, 10), alloc(base + 8192, size, 11)]
        return snapshot([segment(MIB, *(earlier if base else earlier[::-1]))], events)

    old = write(recording(0, 100, []), "old.pickle")
    new = write(recording(1 << 40, 900, [alloc(7, 1, 2), *free(7, 1)]), "new.pickle")
    changes = report("diff", old, new)["changes"]
    effects = {c["name"]: c["effect_bytes"] for c in changes if c["effect_bytes"]}
    assert effects == {"train.py:11 in step #1": 800}


@pytest.mark.parametrize("format", ["text", "markdown", "html", "svg", "json", "csv"])
def test_paths_stay_text(run, write, format):
    stack = [frame("/a/<img src=x>\x1b[31m\udc80.py", 1, "</script>[x](y)\n")]
    failure = {"action": "oom", "size": 8, "frames": stack}
    path = write(snapshot([], [event("alloc", 0, 8, stack), failure]), "run.pickle")
    result = run("analyze", path, "--format", format)
    assert result.exit_code == 0
    assert "\x1b" not in result.stdout
    if format in ("markdown", "html", "svg"):
        assert "<img" not in result.stdout.replace("\\<", "")


def test_growth_of_the_allocator_s_memory_fails_the_gate(run, write):
    def check(reserved, *flags):
        recorded = snapshot([segment(reserved * MIB, block(0, 2 * MIB))], [alloc(0, 2 * MIB)])
        file = write(recorded, "a.pickle")
        return run("check", file, "--baseline", file.with_name("base.json"), *flags).exit_code

    check(20, "--update")
    assert [check(reserved) for reserved in (10, 20, 40)] == [0, 0, 1]


def test_the_table_of_check_shows_the_figure_that_the_budget_is_held_against(run, write):
    file = write(snapshot([segment(20 * MIB, block(0, 2 * MIB))], [alloc(0, 2 * MIB)]), "a.pickle")
    table = " ".join(run("check", file, "--budget", "5MiB").stdout.split())
    assert "Peak Allocator Budget Headroom" in table
    assert "2 MiB 20 MiB 5 MiB -15 MiB" in table
