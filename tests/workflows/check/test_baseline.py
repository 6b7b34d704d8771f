import json
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

SAMPLES = Path(__file__).parent / "samples"
CHAIN = {"b": (400, 1, 2), "a": (600, 0, 1)}
GATE = "check", "spec.yaml", "--baseline", "base.json"
GRAPH = """
    symbols: {batch: 1}
    inputs: [x]
    tensors: {x: {dims: [batch, 8]}, y: {dims: [batch, 4]}}
    ops: [{name: op, reads: [x], writes: [y]}]
"""


@pytest.fixture
def recorded(spec, run):
    spec(**CHAIN)
    assert run(*GATE, "--update").exit_code == 0
    return Path("base.json")


@pytest.fixture
def mend(run):
    """Runs the command that a message ends with."""

    def invoke(message):
        arguments = shlex.split(message.strip().rpartition(": memplan ")[2])
        assert run(*arguments).exit_code == 0, message

    return invoke


def test_it_is_sorted_with_a_line_for_each_tensor(recorded, spec, run):
    text = recorded.read_text()
    assert json.dumps(json.loads(text)) == json.dumps(json.loads(text), sort_keys=True)
    assert '\n        "a": {"first": 0, "last": 1, "size": 600},\n' in text
    spec(**dict(reversed(CHAIN.items())))
    run(*GATE, "--update")
    assert recorded.read_text() == text


def test_paths_start_from_the_baseline(spec, run, monkeypatch):
    file = spec("old/models/spec.yaml", **CHAIN)
    Path("old/ci").mkdir()
    run("check", file, "--baseline", "old/ci/base.json", "--update")
    assert list(json.loads(Path("old/ci/base.json").read_text())["targets"]) == [
        "../models/spec.yaml"
    ]
    monkeypatch.chdir(Path("old").rename("new") / "models")
    assert run("check", "./spec.yaml", "--baseline", "../ci/base.json").exit_code == 0


def test_an_update_keeps_the_targets_that_did_not_run(examples, recorded, run):
    shutil.copy(examples / "two-memories.yaml", "other.yaml")
    run(
        "check", "other.yaml", "--baseline", "base.json", "--update", "--keep", "wide", "--batch", 2
    )
    both = recorded.read_text()
    run(*GATE, "--update")
    assert recorded.read_text() == both and len(json.loads(both)["targets"]) == 2


def test_an_update_accepts_growth_but_not_an_overrun(recorded, spec, run):
    spec(**CHAIN, c=(1, 1, 1))
    assert run(*GATE, "--update", "--budget", 1000).exit_code == 1
    assert run(*GATE).exit_code == 0


def test_what_is_missing_is_refused_with_the_command_that_mends_it(spec, run, refused, mend):
    gate = "check", "my specs/*.yaml", "--baseline", "base.json", "-j", 1, "-o", "out.txt"
    first = spec("my specs/a.yaml", **CHAIN)
    for change, cause in [
        (lambda: None, "does not exist"),
        (lambda: spec("my specs/b.yaml", **CHAIN), "no entry for 'my specs/b.yaml'"),
        (first.unlink, "'my specs/a.yaml', which is gone from disk"),
    ]:
        change()
        message = refused(*gate)
        assert cause in message and "out.txt" not in message
        mend(message)
        assert run(*gate).exit_code == 0


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--planner", "skyline"], "planner is skyline, and was best"),
        (["--effort", "0"], "effort is 0.0, and was 1.0"),
        (["--batch", "2"], "symbols is batch=2, and was unset"),
        (["--window", "0:0"], "window is [0, 0], and was unset"),
        (["--alignment", "64"], "alignment is 64, and was unset"),
        (["--keep", "x"], 'keep is ["x"], and was unset'),
        (["--reorder"], "reorder is true, and was false"),
    ],
)
def test_other_settings_are_refused(flags, difference, write, run, refused, mend):
    write(GRAPH)
    run(*GATE, "--update")
    message = refused(*GATE, *flags)
    assert difference in message
    mend(message)
    assert run(*GATE, *flags).exit_code == 0
    assert "differ" in refused(*GATE)


def test_defaults_spelt_out_are_the_same_settings(recorded, run):
    assert run(*GATE, "--planner", "BEST", "--effort", "1").exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('  "version"', '<<<<<<< HEAD\n  "version"', "merge conflict"),
        ('"version": 1\n}', '"version": 1', "invalid JSON"),
        ('"version": 1', '"edition": 1', "no 'version'"),
        ('"peak_bytes": 1000', '"peak_bytes": 1000, "peak_bytes": 9999', "duplicate key"),
        ('"peak_bytes": 1000', '"peak_bytes": 1000, "Peak_Bytes": 9999', "duplicate key"),
        ('"peak_bytes": 1000', '"peak_bytes": NaN', "base.json:6:7: error"),
        ('"peak_bytes": 1000', '"peak_bytes": null', "missing"),
        ('"first": 0', '"first": 5', "not a range"),
        ('"alias"', '"elias"', "unknown key"),
        ('"targets"', '"target"', "no list of targets"),
    ],
)
def test_a_damaged_baseline_is_refused_and_left_alone(old, new, message, recorded, refused):
    recorded.write_text(damaged := recorded.read_text().replace(old, new))
    for flags in (), ("--update",):
        said = refused(*GATE, *flags)
        assert "damaged" in said and message in said and "base.json --update" in said
    assert recorded.read_text() == damaged


def test_a_newer_baseline_is_not_called_damaged(recorded, refused):
    recorded.write_text('{"version": 2}')
    assert "Upgrade memplan" in refused(*GATE, "--update")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_as_windows_saves_it(encoding, recorded, data):
    recorded.write_bytes(recorded.read_text().replace("\n", "\r\n").encode(encoding))
    assert data(*GATE)["targets"][0]["baseline_bytes"] == 1000


def test_a_name_too_long_for_a_yaml_key_reads_back(write, run):
    write(json.dumps({"tensors": [{"name": "n" * 2000, "size": 8, "exec_order": 0}]}), "s.json")
    gate = "check", "s.json", "--baseline", "base.json"
    assert [run(*gate, *flags).exit_code for flags in (["--update"], [])] == [0, 0]


def routes(node, route=()):
    yield route
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from routes(node[key], (*route, key))


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(draw=st.data())
def test_a_mutated_baseline_gives_a_verdict_or_a_message(draw, run, tmp_path):
    if not Path("net.yaml").exists():
        shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    top = json.loads((SAMPLES / "baseline-1.json").read_text())
    *route, key = draw.draw(st.sampled_from(list(routes(top))[1:]))
    node = top
    for step in route:
        node = node[step]
    node[key] = draw.draw(st.sampled_from([None, -1, 0, 2**70, 1.5, True, "", "\0", [], [[]], {}]))
    Path("baseline-1.json").write_text(json.dumps(top))
    assert run("check", "--config", "config-1.yaml", "--jobs", 1).exit_code in (0, 1, 2)


def test_the_first_version_of_each_format_still_opens(data):
    report = data("check", "--config", SAMPLES / "config-1.yaml", "--jobs", 1)
    assert [(t["baseline_bytes"], t["changes"]) for t in report["targets"]] == [
        (224, []),
        (416, []),
    ]
    for layout in "analysis-1.json", "layout-1.csv":
        assert (
            data("verify", SAMPLES / "net.yaml", "--layout", SAMPLES / layout)["peak_bytes"] == 224
        )
    assert data("diff", SAMPLES / "analysis-1.json", SAMPLES / "net.yaml")["changes"] == []
