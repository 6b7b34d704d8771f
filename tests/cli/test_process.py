"""The command as a real process: pipes, full disks, signals and terminals."""

import os
import random
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import memplan
from memplan.cli.main import cli
from memplan.core.outputs import atomic_write
from memplan.planning.kernels import uncompiled

MEMPLAN = [sys.executable, "-m", "memplan"]
COMMANDS = cli.list_commands(None)

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and terminals")


def call(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    environment = os.environ | (env or {})
    return subprocess.run([*MEMPLAN, *map(str, arguments)], env=environment, check=False, **options)


def complaints(result):
    return [line for line in result.stderr.decode().splitlines() if "C compiler" not in line]


@pytest.fixture
def hard_trace(write):
    """Mixed alignments put the bound out of reach, and a proof of that too."""
    rng = random.Random(0)
    rows = [(rng.randrange(300), rng.randint(1, 60), rng.randint(1, 9999)) for _ in range(900)]
    lines = (
        f"{i},{first},{first + steps},{size},{rng.choice([64, 96, 250])}\n"
        for i, (first, steps, size) in enumerate(rows)
    )
    return write("id,lower,upper,size,alignment\n" + "".join(lines), "trace.csv")


def test_version():
    assert call("--version").stdout.decode().strip() == f"memplan {memplan.__version__}"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_and_fits_80_columns(command, run):
    text = run(command, "--help").stdout
    assert f"  memplan {command}" in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("words", "offered"),
    [("ana", "analyze"), ("analyze --bud", "--budget"), ("analyze --planner sky", "skyline")],
)
def test_shell_completion(words, offered):
    request = {"COMP_WORDS": f"memplan {words}", "COMP_CWORD": str(len(words.split()))}
    result = call(env={"_MEMPLAN_COMPLETE": "bash_complete", **request})
    assert f"plain,{offered}" in result.stdout.decode().split()


def test_analyze_loads_no_extra_and_no_other_command(examples):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from memplan.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "analyze", examples / "first.yaml", "-o", os.devnull]
    loaded = subprocess.check_output(command, text=True).split()
    assert "memplan.cli.commands.analyze" in loaded
    heavy = {"onnx", "flatbuffers", "pyopencl", "ml_dtypes", "memplan.cli.commands.check"}
    assert not heavy.intersection(loaded)


@posix
def test_a_closed_pipe_is_quiet_and_keeps_the_verdict(hard_trace):
    reader, writer = os.pipe()
    os.close(reader)
    for budget, code in (("1GiB", 0), ("1", 1)):
        flags = ["--overlaps", "--effort", 0, "--budget", budget]
        result = call("analyze", hard_trace, *flags, stdout=writer)
        assert (result.returncode, complaints(result)) == (code, [])
    os.close(writer)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_message(examples):
    with Path("/dev/full").open("w") as full:
        results = [
            call("analyze", examples / "first.yaml", stdout=full),
            call("analyze", examples / "first.yaml", "-o", "/dev/full"),
        ]
    for result in results:
        assert (result.returncode, len(complaints(result))) == (2, 2)
        assert b"no space left" in result.stderr.lower()


def test_an_unwritable_path_is_refused(run, examples):
    result = run("analyze", examples / "first.yaml", "-o", "missing/out.txt")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "missing/out.txt: error: cannot write" in result.stderr


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(write, tmp_path):
    path = write("old", "out.txt")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out.txt", "old")]


def test_a_terminal_that_lacks_the_names_characters_gets_escapes(write):
    path = write("tensors: [{name: \u5c64, size: 8, exec_order: 0}]")
    result = call("analyze", path, env={"PYTHONIOENCODING": "latin-1"})
    assert result.returncode == 0
    assert b"\\u5c64" in result.stdout
    piped = call("analyze", path, "--format", "csv", env={"PYTHONIOENCODING": "latin-1"})
    assert "\n\u5c64,".encode() in piped.stdout


@posix
@pytest.mark.skipif(bool(uncompiled()), reason="too slow without the compiled kernels")
def test_a_long_search_shows_progress_and_ctrl_c_prints_the_best_plan(hard_trace):
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [*MEMPLAN, "analyze", hard_trace, "--time-limit", "600"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            shown = b""
            while b"gap" not in shown:
                assert select.select([screen], [], [], 60)[0], shown
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            report = process.communicate(timeout=60)[0].decode()
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert process.returncode == 0
    assert "interrupted" in report.splitlines()[0]
    assert "Offsets" in report


@posix
@pytest.mark.parametrize(("closed", "code"), [(">&-", 0), ("2>&-", 0), ("<&-", 2)])
def test_a_closed_standard_stream_is_no_traceback(closed, code, examples):
    file = "-" if closed == "<&-" else examples / "first.yaml"
    command = ["sh", "-c", f'"$@" {closed}', "sh", *MEMPLAN, "analyze", file]
    result = subprocess.run(command, capture_output=True, check=False)
    assert (result.returncode, b"Traceback" in result.stderr) == (code, False)
    assert (b"optimal" in result.stdout) == (closed == "2>&-")


def test_a_name_is_never_a_command_to_a_github_runner(run, write):
    write("tensors: [{name: '::error::x ##[group]', size: 8, exec_order: 0}]")
    lines = run("analyze", "spec.yaml").stdout.splitlines()
    assert any("error::x" in line for line in lines)
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in lines)
