"""Planners that are programs: `cmd:PROGRAM ARGS`."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

import memplan
from memplan.planning.planners import processes

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the planners here are shell scripts")

SPEC = """
    alignment: 1
    tensors:
      a: {size: 8, exec_order: [0, 1]}
      b: {size: 8, exec_order: [1, 2]}
      c: {size: 8, exec_order: [2, 3]}
"""
GOOD = r"printf '0,0\n1,8\n2,0\n'"
STACK = """awk -F, 'BEGIN {top = 0} NR > 1 {print $1 "," top; top += $4}'"""
HOLDS_A_PIPE = "exec 3> alive; sleep 60 & "
"""The start of a script whose child keeps the named pipe open for as long as it lives."""


@pytest.fixture(autouse=True)
def spec(write, run):
    return write(SPEC)


@pytest.fixture
def alive():
    os.mkfifo("alive")
    pipe = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(pipe, True)
    yield pipe
    os.close(pipe)


def is_closed_soon(pipe):
    import select

    return bool(select.select([pipe], [], [], 20)[0]) and os.read(pipe, 1) == b""


def script(text):
    return f"cmd:sh -c {shlex.quote(text)}"


def result_of(text, **options):
    planner = script(text)
    [compared] = memplan.compare(memplan.load("spec.yaml"), ["best", planner], **options).inputs
    assert compared.result("best").usable
    return compared.result(planner)


def test_the_input_is_minimallocs_csv(write, tmp_path):
    assert result_of(f"cat > seen; {GOOD}").status == "optimal"
    assert (tmp_path / "seen").read_text() == "id,lower,upper,size\n0,0,2,8\n1,1,3,8\n2,2,4,8\n"
    write(SPEC.replace("alignment: 1", "alignment: 8"))
    result_of(f"cat /dev/stdin > seen; {GOOD}")
    assert (tmp_path / "seen").read_text().startswith("id,lower,upper,size,alignment\n0,0,2,8,8\n")


@pytest.mark.parametrize(
    "output",
    [
        r"id,offset\n0,0\n1,8\n2,0",
        r"2,0\r\n0,0\r\n\r\n1,8\r\n",
        r'\357\273\277"ID", "Offset"\n"0", 0\n"1", 8\n"2", 0\n',
        r"id,lower,upper,size,offset\n0,0,2,8,0\n1,1,3,8,8\n2,2,4,8,0\n",
        r"offset,id\n0,0\n8,1\n0,2\n",
        r"solving, please wait\n3\n0,0\n1,8\n# \377\n2,0\npeak,16\n",
    ],
)
def test_rows_may_have_a_header_other_columns_and_logs_around_them(output):
    assert result_of(f"printf '{output}'").layout.pools[0].offsets.tolist() == [0, 8, 0]


@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        ("true", "failed", "printed no id,offset rows"),
        ("echo usage: solver FILE", "failed", "its last line was 'usage: solver FILE'"),
        ("cat", "failed", "printed no id,offset rows"),
        ("echo 1,0", "failed", "no offset for id 0 and 1 more"),
        (f"{GOOD}; echo 1,16", "failed", "second offset for id 1 on line 4"),
        (f"{GOOD}; echo 3,16", "failed", "unknown id '3' on line 4"),
        ("echo 0,-8", "failed", "offset '-8' on line 1"),
        ("echo 0,8.5", "failed", "offset '8.5' on line 1"),
        (f"echo 0,{2**63}", "failed", "not a number of bytes"),
        (f"{GOOD}; echo no room >&2; exit 3", "failed", "status 3, after printing 'no room'"),
        (f"{GOOD}; kill -s TERM $$", "failed", "signal 15"),
        ("kill -s KILL 0", "failed", "signal 9"),
        ("yes 0,0", "failed", "printed more than 16.00 MiB"),
        (r"printf '0,0\n1,4\n2,16\n'", "unsafe", "'a' overlaps 'b' at step 1"),
    ],
)
def test_a_faulty_program_gets_a_row_that_says_why(text, status, reason):
    result = result_of(text)
    assert result.status == status
    assert reason in result.reason


def test_a_program_that_hangs_is_stopped_with_its_children(alive):
    result = result_of(f"{HOLDS_A_PIPE} {GOOD}; wait", time_limit=0.1)
    assert result.status == "failed"
    assert result.reason.endswith("was stopped after 1.1 s")
    assert is_closed_soon(alive)


def test_the_time_limit_holds_while_pools_are_being_chosen(write, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.1)
    write("""
        pools: [{name: sram, capacity: 8}, {name: psram}]
        tensors: {a: {size: 8, exec_order: 0, pool: [sram, psram]}}
    """)
    assert result_of("sleep 60", time_limit=0.1).reason.endswith("after 0.2 s")


def test_without_a_time_limit_a_planner_has_a_minute_or_more():
    seconds = [processes.allowed_seconds(memplan.SearchOptions(effort)) for effort in (0, 1, 5)]
    assert seconds == [60, 60, 300]


def test_children_that_are_left_behind_delay_nothing_and_are_ended(alive):
    assert result_of(f"{HOLDS_A_PIPE} {GOOD}").status == "optimal"
    assert is_closed_soon(alive)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_program_does_not_outlive_memplan(name, status, alive, tmp_path):
    planner = script(f"{HOLDS_A_PIPE} touch begun; wait")
    with subprocess.Popen(
        [sys.executable, "-m", "memplan", "analyze", "spec.yaml", "--planner", planner],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "begun").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(getattr(signal, name))
    assert process.returncode == status
    assert is_closed_soon(alive)


def test_a_long_log_is_cut_and_spoils_nothing(run):
    planner = script(f"yes thinking | head -c 3000000 >&2; {GOOD}")
    result = run("analyze", "spec.yaml", "--planner", planner, "--format=json")
    assert json.loads(result.stdout)["peak_bytes"] == 16
    assert result.stderr.startswith("thinking\n") and result.stderr.endswith("is not shown\n")
    assert len(result.stderr) < 1_200_000


def test_a_large_input_need_not_be_read():
    count = 20_000
    planner = f"""cmd:awk 'BEGIN {{for (i = 0; i < {count}; i++) print i ",0"}}'"""
    assert not memplan.plan(range(count), range(count), [4] * count, planner=planner).any()


def test_pins_are_refused_and_a_base_is_shifted_away(write):
    write("tensors: {a: {size: 4, exec_order: 0, offset: 16}}")
    refused = result_of("exit 1")
    assert (refused.status, "pins" in refused.reason) == ("refused", True)
    write("{pools: [{name: p, base: 4, alignment: 16}], tensors: {a: {size: 4, exec_order: 0}}}")
    assert result_of(STACK).layout.pools[0].offsets.tolist() == [12]


def test_a_program_can_be_named_in_a_config_and_recorded_in_a_baseline(write, run, report):
    write(f"#!/bin/sh\n{STACK}\n", "my tools/stack").chmod(0o755)
    planner = "cmd:'my tools/stack' $HOME"
    config = {"baseline": "b.json", "targets": [{"path": "spec.yaml", "planner": planner}]}
    write(json.dumps(config), "memplan.yaml")
    assert run("check", "--update").exit_code == 0
    [target] = report("check")["targets"]
    assert (target["planner"], target["baseline_bytes"]) == (planner, 24)


@pytest.mark.parametrize(
    ("planner", "message"),
    [
        ("cmd:", "names no program"),
        ("cmd:sh -c 'true", "no closing quotation"),
        ("cmd:no-such-solver", "there is no program 'no-such-solver'"),
        ("cmd:solver", "Write cmd:./solver"),
        ("cmd:./spec.yaml", "Make it executable"),
        ("cmd:./solver", "cannot be started"),
        ("cmd:cat | sort", "needs a shell"),
        ("cmd:sh out.txt", "would overwrite an input"),
    ],
)
def test_a_command_that_cannot_run_is_bad_usage(run, write, planner, message):
    write("no first line", "solver").chmod(0o755)
    write(GOOD, "out.txt")
    result = run("analyze", "spec.yaml", "--planner", planner, "-o", "out.txt")
    assert result.exit_code == 2
    assert message in result.stderr
