"""`check --against REF`, in real repositories."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.formats.tflite import models

pytestmark = pytest.mark.skipif(
    os.name != "posix" or not shutil.which("git"), reason="needs git and a POSIX shell"
)

AGAINST = "check", "--against", "main"


def net(size):
    """Long enough that git takes an edited and moved copy for a rename."""
    return "# A network.\n" * 20 + f"tensors:\n  - {{name: a, size: {size}, exec_order: 0}}\n"


@pytest.fixture
def sh(run, write, tmp_path, monkeypatch):
    """Runs a shell command in the current folder, which starts as an empty repository."""
    for key in [key for key in os.environ if key.startswith("GIT")]:
        monkeypatch.delenv(key)
    settings = """
        [user]
        name = Test
        email = t@example.com
        [init]
        defaultBranch = main
        [protocol "file"]
        allow = always
        [uploadpack]
        allowFilter = true
    """
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write(settings, "gitconfig")))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def shell(command):
        done = subprocess.run(command, shell=True, text=True, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    shell("git init -q repo")
    monkeypatch.chdir("repo")
    return shell


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        content = net(content) if isinstance(content, int) else content
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def commit(sh):
    def commit_files(files):
        save(files)
        sh("git add -A && git commit -qm change")

    return commit_files


def figures(report):
    return {t["name"]: (t["baseline_bytes"], t["peak_bytes"]) for t in report["targets"]}


def codes(report):
    return [d["code"] for target in report["targets"] for d in target["diagnostics"]]


def everything():
    files = (path for path in Path().rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_growth_fails_whatever_the_baseline_says_and_nothing_changes(commit, sh, run, data):
    save({"a.yaml": 8, "memplan.yaml": "{baseline: base.json, targets: [a.yaml]}"})
    run("check", "--update")
    commit({})
    sh("git checkout -q --detach")
    save({"a.yaml": 72})
    run("check", "--update")
    before = everything()
    assert figures(data(*AGAINST, status=1)) == {"a.yaml": (8, 72)}
    assert codes(data(*AGAINST, "--tolerance", 64)) == ["growth"]
    assert "--update" not in run(*AGAINST).stdout
    assert everything() == before


def test_new_gone_and_renamed_targets_of_a_config_in_a_subfolder(commit, sh, data, monkeypatch):
    config = "targets: ['../m/**/*.yaml', '../old/*.yaml']"
    commit({"ci/memplan.yaml": config, "m/x/a.yaml": 8, "m/b.yaml": 16, "m/.hidden.yaml": 1})
    commit({"old/c.yaml": "tensors: [{name: c, size: 1, exec_order: 0}]"})
    sh("git mv m/x/a.yaml m/moved.yaml && rm -r old")
    save({"m/moved.yaml": 9, "m/new.yaml": 99})
    report = data(*AGAINST, "--config", "ci/memplan.yaml", status=1)
    expected = {"m/b.yaml": (16, 16), "m/moved.yaml": (8, 9), "m/new.yaml": (None, 99)}
    assert figures(report) == expected
    assert (report["new"], report["gone"]) == (["m/new.yaml"], ["old/c.yaml"])
    assert data(*AGAINST, "--config", "ci/memplan.yaml", "m/b.yaml")["gone"] == []
    monkeypatch.chdir("..")
    assert data(*AGAINST, "repo/ci/memplan.yaml", "--tolerance", 1)["gone"] == ["repo/old/c.yaml"]


def test_a_pattern_on_the_command_line_lists_what_is_gone(commit, sh, data, refused):
    commit({"a.yaml": 8, "b.yaml": 8})
    sh("rm b.yaml")
    assert data(*AGAINST, "*.yaml")["gone"] == data(*AGAINST, "b.yaml")["gone"] == ["b.yaml"]
    assert "no such file" in refused(*AGAINST, "typo.yaml")
    assert "matches no file" in refused(*AGAINST, "*.onnx")


def test_a_named_target_is_compared_with_the_file_that_it_had(commit, data):
    commit({"v1.yaml": 8, "memplan.yaml": "targets: [{name: kws, path: v1.yaml}]"})
    save({"v2.yaml": 10, "memplan.yaml": "targets: [{name: kws, path: v2.yaml}]"})
    assert figures(data(*AGAINST, status=1)) == {"kws": (8, 10)}


def test_a_new_target_is_set_beside_the_gone_one_that_it_may_replace(commit, sh, run, data):
    commit({"kws_v1.yaml": 8, "wake_v1.yaml": 99, "same.yaml": 1})
    sh("rm kws_v1.yaml wake_v1.yaml")
    save({"kws_v2.yaml": 72, "wake_v2.yaml": 98})
    report = data(*AGAINST, "*.yaml")
    ((warning,), (), ()) = (target["diagnostics"] for target in report["targets"])
    assert (warning["code"], warning["severity"]) == ("not-compared", "warning")
    assert "'kws_v1.yaml'" in warning["message"] and "+64 B" in warning["message"]
    assert "2 targets could not be compared" in run(*AGAINST, "*.yaml").stdout
    data(*AGAINST, "*.yaml", "--strict", status=1)
    assert codes(data(*AGAINST, "*.yaml", "--tolerance", 64)) == []


def test_growth_that_passes_by_a_raised_tolerance_has_a_warning(commit, data):
    commit({"a.yaml": 8, "memplan.yaml": "targets: [a.yaml]"})
    save({"memplan.yaml": "targets: [{path: a.yaml, tolerance: 64}]"})
    assert codes(data(*AGAINST, "--strict")) == []
    save({"a.yaml": 72})
    assert codes(data(*AGAINST)) == ["other-settings", "growth"]
    data(*AGAINST, "--strict", status=1)
    assert codes(data(*AGAINST, "--tolerance", 64)) == ["growth"]


@pytest.mark.parametrize("option", ["--recompute", "--offload"])
def test_growth_that_reruns_or_transfers_absorb_has_a_warning(option, commit, run, data):
    spec = """
        tensors: [{name: a, size: %d}, {name: b, size: 256}, {name: c, size: 64}]
        outputs: [c]
        ops:
          - {name: make, writes: [a]}
          - {name: wide, writes: [b]}
          - {name: narrow, reads: [b]}
          - {name: use, reads: [a], writes: [c]}
    """
    gate = "a.yaml", option, "--budget", 256
    commit({"a.yaml": spec % 64})
    run("check", *gate, "--baseline", "base.json", "--update")
    save({"a.yaml": spec % 128})
    for command in AGAINST, ("check", "--baseline", "base.json"):
        report = data(*command, *gate)
        assert (figures(report), codes(report)) == ({"a.yaml": (256, 256)}, ["absorbed-growth"])
        assert "from 320 B to 384 B" in report["targets"][0]["diagnostics"][0]["message"]
    accepted = run("check", *gate, "--baseline", "base.json", "--update").stdout
    assert "the growth of 1 target is accepted" in accepted


def test_a_remedy_for_several_targets_ends_with_its_command(commit, run, refused):
    commit({"a.yaml": 8, "memplan.yaml": "{baseline: base.json, targets: ['?.yaml']}"})
    run("check", "--update")
    save({"b.yaml": 8, "c.yaml": 8})
    message = refused("check").strip()
    assert "'c.yaml'" in message and message.endswith("memplan check --update")


def test_both_sides_are_planned_with_todays_settings(commit, data):
    config = "targets: [{path: a.yaml, symbols: {%s}, keep: %s}]"
    commit({"a.yaml": net("n * old"), "memplan.yaml": config % ("n: 1, old: 2", "a")})
    now = net("n * new").replace("name: a", "name: b")
    save({"a.yaml": now, "memplan.yaml": config % ("n: 10, new: 2", "b")})
    report = data(*AGAINST)
    assert (figures(report), codes(report)) == ({"a.yaml": (20, 20)}, ["other-settings"])
    (warning,) = report["targets"][0]["diagnostics"]
    assert warning["severity"] == "warning" and warning["message"].endswith("is now 20 B: +18 B.")


@pytest.mark.parametrize("planner", ["cmd:touch ran", "plugin.py:place"])
def test_no_code_of_the_other_revision_runs(planner, commit, sh, data):
    commit(
        {
            "a.yaml": 8,
            "memplan.yaml": f"targets: [{{path: a.yaml, planner: '{planner}'}}]",
            "plugin.py": "open('ran', 'w')",
            ".gitattributes": "*.yaml filter=mark diff=mark",
        }
    )
    save({"b.yaml": 1, "a.yaml": 9, "memplan.yaml": "targets: [a.yaml, b.yaml]"})
    for key in "filter.mark.smudge", "filter.mark.clean", "diff.mark.textconv", "core.fsmonitor":
        sh(f"git config {key} 'touch ran; cat'")
    assert figures(data(*AGAINST, status=1))["a.yaml"] == (8, 9)
    assert not Path("ran").exists()


def test_links_lead_where_they_did_then(commit, sh, data):
    save({"v1/a.yaml": 8, "v2/a.yaml": 12, "../one.yaml": 1, "../two.yaml": 2})
    sh("ln -s v1 current && ln -s ../one.yaml outer.yaml && ln -s loop.yaml loop.yaml")
    commit({})
    sh("ln -sfn v2 current && ln -sf ../two.yaml outer.yaml")
    report = data(*AGAINST, "current/*.yaml", "outer.yaml", status=1)
    assert figures(report) == {"current/a.yaml": (8, 12), "outer.yaml": (1, 2)}


def test_a_submodule_is_read_at_the_commit_that_it_had(commit, sh, data, refused):
    save({"../zoo/a.yaml": 8})
    sh("cd ../zoo && git init -q && git add . && git commit -qm one")
    sh("git submodule -q add ../zoo zoo")
    commit({})
    save({"zoo/a.yaml": 9})
    sh("git -C zoo commit -qam two")
    assert figures(data(*AGAINST, "**/*.yaml", status=1)) == {"zoo/a.yaml": (8, 9)}
    sh("git submodule -q deinit -f zoo")
    assert "git submodule update --init zoo" in refused(*AGAINST, "zoo/a.yaml")


def test_a_linked_worktree_in_a_hook(commit, sh, data, monkeypatch):
    commit({"m/a.yaml": 8})
    sh("git worktree add -q ../other")
    monkeypatch.chdir("../other/m")
    monkeypatch.setenv("GIT_DIR", sh("git rev-parse --git-dir"))
    save({"a.yaml": 9})
    assert figures(data(*AGAINST, "a.yaml", status=1)) == {"a.yaml": (8, 9)}


@pytest.mark.parametrize("file", ["build/a.yaml", "../a.yaml"])
def test_a_file_that_git_does_not_keep_is_never_taken_for_new(file, commit, run, data, refused):
    commit({".gitignore": "build", file: 8})
    assert "cannot be compared with main" in refused(*AGAINST, file)
    assert codes(data(*AGAINST, file, "--budget", 8)) == ["not-compared"]
    gate = file, "--baseline", "base.json"
    run("check", *gate, "--update")
    commit({})
    save({file: 9})
    run("check", *gate, "--update")
    assert figures(data(*AGAINST, *gate, status=1)) == {file: (8, 9)}


def test_a_file_in_git_lfs(commit, sh, data, refused):
    content = net(8).encode()
    digest = hashlib.sha256(content).hexdigest()
    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
    )
    commit({"a.yaml": pointer})
    assert "git lfs pull" in refused(*AGAINST, "a.yaml")
    save({"a.yaml": content})
    assert figures(data(*AGAINST, "a.yaml")) == {"a.yaml": (8, 8)}
    save({"a.yaml": 9})
    assert f"git lfs fetch origin {sh('git rev-parse main')}" in refused(*AGAINST, "a.yaml")
    save({f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": content})
    assert figures(data(*AGAINST, "a.yaml", status=1)) == {"a.yaml": (8, 9)}


@pytest.mark.parametrize("ref", ["origin/main", "HEAD~"])
def test_a_shallow_clone_is_told_what_to_fetch(ref, commit, sh, data, refused, monkeypatch):
    commit({"a.yaml": 8})
    sh("git checkout -qb wider")
    commit({"a.yaml": 9})
    sh('git clone -q --depth=1 --filter=blob:none "file://$PWD" ../ci')
    monkeypatch.chdir("../ci")
    gate = "check", "a.yaml", "--against", ref
    message = refused(*gate)
    assert "shallow clone" in message
    sh(message.rpartition("run: ")[2])
    assert figures(data(*gate, status=1)) == {"a.yaml": (8, 9)}


def test_a_file_that_a_sparse_checkout_leaves_out_is_not_gone(commit, sh, refused):
    commit({"m/a.yaml": 8, "memplan.yaml": "targets: [m/a.yaml]"})
    sh("git sparse-checkout set other")
    assert "no such file" in refused(*AGAINST)


def test_what_cannot_be_compared_is_refused(commit, refused, monkeypatch):
    commit({"a.yaml": "tensors: [{name: a}]"})
    save({"a.yaml": 8})
    assert "at main cannot be planned: main:a.yaml:1" in refused(*AGAINST, "a.yaml")
    for ref in "mian", "", "--output=x", "main..HEAD", "^main", "main:a.yaml":
        assert "knows no revision" in refused("check", "a.yaml", f"--against={ref}")
    assert "one after the other" in refused(*AGAINST, "a.yaml", "--update")
    assert "--effort" in refused(*AGAINST, "a.yaml", "--time-limit", 1)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent.parent))
    shutil.rmtree(".git")
    assert "needs a git repository" in refused(*AGAINST, "a.yaml")
    monkeypatch.setenv("PATH", "")
    assert "Install git" in refused(*AGAINST, "a.yaml")


def test_a_broken_config_at_the_other_revision_can_be_mended(commit, run):
    commit({"a.yaml": 8, "memplan.yaml": "targets: 3"})
    save({"a.yaml": 9, "memplan.yaml": "targets: [a.yaml]"})
    result = run(*AGAINST)
    assert result.exit_code == 1 and "The config at main cannot be read" in result.stdout


def test_models_that_share_an_arena_are_taken_from_then_too(commit, data):
    def model(width):
        return models.build(models.chain(width, width))

    def arenas(status, *flags):
        (target,) = data(*flags, status=status)["targets"]
        return target["baseline_arena_bytes"], target["arena_bytes"]

    config = "targets: [{path: a.tflite, device: cortex-m4, sdk: upstream, budget: 1MiB, with: %s}]"
    commit({"a.tflite": model(16), "b.tflite": model(16), "memplan.yaml": config % "b.tflite"})
    _, before = arenas(0, "check")
    save({"b.tflite": model(256)})
    assert arenas(1, *AGAINST) == (before, arenas(0, "check")[1])
    save({"b.tflite": model(16), "c.tflite": model(8)})
    save({"memplan.yaml": config % "[b.tflite, c.tflite]"})
    assert arenas(1, *AGAINST) == (before, arenas(0, "check")[1])


@pytest.mark.parametrize("file", ["", "/*jit_loop*-buffer-assignment.txt"])
def test_an_xla_dump_is_read_with_all_its_files(file, commit, sh, data):
    def peak():
        return data("check", *gate, "--budget", "1GiB")["targets"][0]["peak_bytes"]

    def dump(version):
        files = (Path(__file__).parents[2] / "formats/xla/dumps" / version).glob("*jit_loop*")
        return {f"dump/{each.name}": each.read_bytes() for each in files}

    gate = f"dum[p]{file}", "--warn-only"
    commit(dump("cpu-0.4.30"))
    before = peak()
    sh("rm -r dump")
    save(dump("cpu-0.10.2"))
    assert list(figures(data(*AGAINST, *gate)).values()) == [(before, peak())]
