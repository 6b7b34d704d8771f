"""The gate in a git repository, run as real processes, the way a team would."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[3]
NET = """\
inputs: [x]
outputs: [y]
tensors:
  x: {size: 4 KiB}
  h: {size: 8 KiB}
  g: {size: 6 KiB}
  y: {size: 1 KiB}
ops:
  - {name: first, reads: [x], writes: [h]}
  - {name: second, reads: [h], writes: [g]}
  - {name: third, reads: [g], writes: [y]}
"""
SKIP_CONNECTION = NET.replace("reads: [g]", "reads: [g, x]")
CONFIG = 'baseline: memplan-baseline.json\ntargets: [{path: "models/*.yaml", budget: 32 KiB}]\n'
MOCK_GH = """\
#!/bin/sh
case "$*" in
  *--paginate*) if [ -f posted ]; then echo 12; fi ;;
  *PATCH*) echo "PATCH $5"; cp comment.md posted ;;
  *) echo "POST $3"; cp comment.md posted ;;
esac
"""

pytestmark = pytest.mark.skipif(
    os.name != "posix" or not shutil.which("git"), reason="needs git and a POSIX shell"
)


@pytest.fixture
def sh(tmp_path, write, run, monkeypatch):
    """A shell in a repository that has a model, a config and a committed baseline."""
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m memplan "$@"\n'
    write(script, "bin/memplan").chmod(0o755)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT")}
    environment |= {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": str(
            write("[user]\nname = Test\nemail = t@example.com\n", "gitconfig")
        ),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }

    def shell(command, status=0):
        options = {"cwd": tmp_path / "repo", "env": environment, "capture_output": True}
        result = subprocess.run(command, shell=True, text=True, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    write(NET, "repo/models/net.yaml")
    write(CONFIG, "repo/memplan.yaml")
    monkeypatch.chdir("repo")
    assert run("check", "--update").exit_code == 0
    shell("git init -qb main && git add . && git commit -qm start")
    return shell


def recipe(marker):
    guide = (ROOT / "docs/guide-ci.md").read_text()
    blocks = re.findall(r"^```yaml\n(.*?)^```", guide, re.M | re.S)
    return yaml.safe_load(next(block for block in blocks if marker in block))


def test_a_change_fails_until_the_baseline_is_updated(sh, write, run):
    write(SKIP_CONNECTION, "repo/models/net.yaml")
    assert (result := run("check")).exit_code == 1
    assert run(*re.search(r"memplan (check.*--update)", result.stdout)[1].split()).exit_code == 0
    assert re.findall(r"^\+ +(.*)", sh("git diff memplan-baseline.json"), re.M) == [
        '"live_bytes": 18432,',
        '"peak_bytes": 18432,',
        '"x": {"first": 0, "last": 3, "size": 4096},',
    ]
    assert run("check").exit_code == 0


@pytest.fixture
def pull_request(sh, write, run):
    """The folder `ci` has a shallow clone of a merged change that also updated the baseline."""
    sh("git checkout -qb skip")
    write(SKIP_CONNECTION, "repo/models/net.yaml")
    run("check", "--update")
    sh("git commit -qam skip && git checkout -qb merged main && git merge -q --no-ff -m merge skip")
    return lambda depth: sh(f'git clone -q --depth={depth} "file://$PWD" ../ci')


def test_the_github_recipe(pull_request, sh, write, tmp_path):
    checkout, branch, _, _, check, comment = recipe("runs-on")["jobs"]["memory"]["steps"]
    pull_request(checkout["with"]["fetch-depth"])
    write(MOCK_GH, "bin/gh").chmod(0o755)

    def step(step, status=0, accepted="false"):
        script = write(step["run"], "step.sh")
        given = f"ACCEPTED={accepted} GITHUB_REPOSITORY=o/r NUMBER=7"
        return sh(f"cd ../ci && {given} bash -e {shlex.quote(str(script))}", status)

    step(branch)
    assert "::error file=models/net.yaml,line=11," in step(check, 1)
    assert "| x | longer: steps 0-3, was 0-1 |" in (tmp_path / "summary.md").read_text()
    assert step(comment) == "POST repos/o/r/issues/7/comments\n"
    assert "+4 KiB" in step(check, accepted="true")
    assert step(comment) == "PATCH repos/o/r/issues/comments/12\n"
    assert (tmp_path / "ci/posted").read_text().startswith("<!-- memplan -->\n## Memory check pass")


def test_the_gitlab_recipe(pull_request, sh, tmp_path):
    job = recipe("artifacts")["memory"]
    pull_request(1)
    base = f"CI_MERGE_REQUEST_DIFF_BASE_SHA={sh('git rev-parse main').strip()}"
    sh(" && ".join(["cd ../ci", base, *job["script"][1:]]), 1)
    assert "<failure" in (tmp_path / "ci" / job["artifacts"]["reports"]["junit"]).read_text()
    assert all((tmp_path / "ci" / path).stat().st_size for path in job["artifacts"]["paths"])


def test_a_conflict_in_the_baseline_is_mended_by_writing_it_again(sh, write, run, refused):
    sh("git checkout -qb wider")
    write(NET.replace("8 KiB", "9 KiB"), "repo/models/net.yaml")
    run("check", "--update")
    sh("git commit -qam wider && git checkout -q main")
    write(SKIP_CONNECTION, "repo/models/net.yaml")
    run("check", "--update")
    sh("git commit -qam skip")
    sh("git merge wider", 1)
    assert "merge conflict" in refused("check")
    sh("rm memplan-baseline.json")
    assert "19 KiB" in run("check", "--update").stdout


def test_the_hook_stops_a_commit(sh, write):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (shown,) = recipe("repos:")["repos"][0]["hooks"]
    assert shown.items() - hook.items() == {("language", "system")}
    write(f"#!/bin/sh\n{hook['entry']}\n", "repo/.git/hooks/pre-commit").chmod(0o755)
    write(SKIP_CONNECTION, "repo/models/net.yaml")
    assert "FAILED" in sh("git commit -qam skip", 1)


@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_a_stopped_run_leaves_no_baseline_and_no_process(how, write, tmp_path):
    planner = """
        import os, pathlib, time
        def place(problem):
            pathlib.Path(f"{os.getpid()}.started").touch()
            time.sleep(60)
    """
    write(planner, "slow.py")
    files = [write(NET, name) for name in ("a.yaml", "b.yaml", "c.yaml")]
    flags = ["--planner", "slow.py:place", "--baseline", "base.json", "--update", "--jobs", "2"]
    process = subprocess.Popen(
        [sys.executable, "-m", "memplan", "check", *files, *flags],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(list(tmp_path.glob("*.started"))) < 2:
        assert process.poll() is None
        time.sleep(0.05)
    if how == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=30)[1]  # ends once no process holds the pipe
    assert not (tmp_path / "base.json").exists() and b"Traceback" not in errors
    assert process.returncode == (130 if how == "Ctrl-C" else -signal.SIGKILL)
