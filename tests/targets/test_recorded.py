"""A recording is judged by what its allocator took, and its failures are explained."""

import pytest

from tests.formats.recordings.build import MIB, alloc, block, event, free, oom, segment, snapshot

HELD = [segment(100 * MIB, block(0, 40 * MIB))]


@pytest.fixture
def recording(write):
    def save(*events, segments=HELD):
        return write(snapshot(segments, [alloc(0, 40 * MIB), *events]), "run.pickle")

    return save


@pytest.mark.parametrize(
    ("budget", "verdict"), [("100MiB", "fits"), ("99MiB", "not found"), ("39MiB", "cannot fit")]
)
def test_a_budget_is_held_to_what_was_reserved(recording, report, run, write, budget, verdict):
    path, status = recording(), int(verdict != "fits")
    found = report("analyze", path, "--budget", budget, status=status)
    assert (found["verdict"], found["advice"]) == (verdict, [])
    assert run("check", path, "--budget", budget).exit_code == status
    saved = write(run("analyze", path, "--format", "json").stdout, "saved.json")
    assert run("diff", path, saved, "--budget", budget).exit_code == status


def test_memory_that_was_given_back_still_counts(recording, report):
    path = recording(*(event(a, 1 << 40, 50 * MIB) for a in ("segment_alloc", "segment_free")))
    found = report("analyze", path, "--budget", "120MiB", status=1)
    assert found["reserved_bytes"] == 100 * MIB
    assert found["recording"][0]["needed_bytes"] == 150 * MIB


@pytest.mark.parametrize(
    ("size", "device_free", "cause", "remedy"),
    [
        (71, 10, "tensors", "smaller batch"),
        (70, 10, "fragmentation", "expandable_segments:True may recover up to 60 MiB"),
        (70, 75, "tensors", "smaller batch"),
        (70, 900, "limit", "set_per_process_memory_fraction"),
    ],
)
def test_a_failure_has_its_cause(recording, report, run, size, device_free, cause, remedy):
    path = recording(
        oom(size * MIB, device_free * MIB), *free(0, 40 * MIB), segments=[segment(100 * MIB)]
    )
    [failure] = report("analyze", path)["recording"][0]["out_of_memory"]
    assert (failure["cause"], failure["live_bytes"], failure["fatal"]) == (cause, 40 * MIB, True)
    top = " ".join(run("analyze", path).stdout.partition("Where the bytes")[0].split())
    assert all(words in top for words in ("OUT OF MEMORY", "train.py:9 in step", remedy))


def test_advice_follows_the_allocators_settings(recording, report):
    segments = [{**HELD[0], "is_expandable": True}, segment(MIB, segment_pool_id=(0, 1))]
    found = report("analyze", recording(oom(MIB), segments=segments))
    [message] = [d["message"] for d in found["diagnostics"] if d["code"] == "out-of-memory"]
    assert "on already" in message
    assert "2 streams or private pools" in message


def test_a_run_that_ended_out_of_memory_fits_no_budget(recording, report, run):
    path = recording(oom(MIB))
    assert report("analyze", path, "--budget", "1GiB", status=1)["verdict"] == "does not run"
    assert run("check", path, "--budget", "1GiB").exit_code == 1


def test_a_run_that_ended_out_of_memory_passes_no_baseline(recording, run):
    assert run("check", recording(), "--baseline", "base.json", "--update").exit_code == 0
    assert run("check", recording(oom(MIB)), "--baseline", "base.json").exit_code == 1


def test_a_run_that_went_on_is_judged_by_what_it_took(recording, report):
    path = recording(oom(900 * MIB), oom(800 * MIB), alloc(50 * MIB, 8))
    found = report("analyze", path, "--budget", "100MiB")
    assert [f["fatal"] for f in found["recording"][0]["out_of_memory"]] == [False, False]
    assert {d["code"] for d in found["diagnostics"]} == {"failed-request", "peak"}


@pytest.mark.parametrize(
    "command",
    ["verify", "compare", "simulate", "tradeoff", "export --to yaml", "export --to csv"],
)
def test_the_other_commands_take_a_recording(run, write, command):
    path = write(snapshot([segment(MIB)], [alloc(0, 64), *free(0, 64), alloc(512, 8)]), "r.pickle")
    assert run(*command.split(), path).exit_code == 0
