"""A recording runs nothing, and a small one cannot take much memory or time."""

import gzip
import os
import pickle
import random

import pytest

from tests.formats.recordings.build import MIB, alloc, block, event, frame, segment, snapshot

START = b"\x80\x04}\x8c\x08segments"
SOUND = snapshot([segment(MIB, block(0, 8))], [alloc(0, 8), alloc(512, 8)])


class Call:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("content", [Call(), {"segments": [], "device_traces": [], "x": Call()}])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pickle_that_names_a_function_runs_nothing(refusal, tmp_path, content, protocol, pack):
    assert "never loads" in refusal(pack(pickle.dumps(content, protocol)))
    assert not (tmp_path / "ran").exists()


def repeated_events():
    return snapshot([], *[[event("snapshot", 0, 0)] * 20_000] * 200)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (START + b"]r\xff\xff\xff\x7fs.", "damaged"),
        (START + b"]s)" + b"\x85" * 300_000 + b"Ns.", "other things"),
        (START + b"]s)" + b"2\x86" * 64 + b"Ns.", "other things"),
        (START + b"\x96" + (1 << 40).to_bytes(8, "little") + b"s.", "other things"),
        (START + b"X\xff\xff\xff\x7fs.", "truncated"),
        (START + b"](" + b"}" * 200_000 + b"es.", "far more lists"),
        (START + b"]" * 90_000 + b"a" * 89_999 + b"s.", "damaged"),
        (repeated_events(), "over and over"),
        (b'{"device_traces": [' + b"[" * 50_000, "damaged"),
        (gzip.compress(b'{"traceEvents": [{}' + b" " * 40 * MIB, 1), "unpacks to over"),
        (gzip.compress(SOUND)[:-20], "truncated"),
        (SOUND[:-40], "truncated"),
        (snapshot([], [alloc(0, -1)]), "wrong one"),
        (snapshot([], [alloc(0, 2**61), alloc(2**61, 2**61)]), "2^62"),
        (pickle.dumps({"total_size": 1}), "no memory snapshot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_sound_snapshot_is_refused(refusal, content, words):
    assert words in refusal(content)


def test_one_long_stack_is_read_once(analyzed):
    stack = [frame("??", 0)] * 50_000
    events = [{**alloc(512 * n, 8), "frames": stack} for n in range(1000)]
    assert analyzed(snapshot([], events))["live_bytes"] == 8000


def test_a_changed_byte_never_gives_a_traceback(run, write):
    rng = random.Random(0)
    for _ in range(60):
        content = bytearray(SOUND)
        content[rng.randrange(len(content))] = rng.choice(b"}](ehKN\x88\x94\0\1\5\xff")
        assert run("analyze", write(bytes(content), "run.pickle")).exit_code in (0, 2)
