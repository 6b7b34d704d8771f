import json
import os
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner
from hypothesis import settings

import memplan
from memplan.cli.main import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public benchmarks and models, which the project does not ship."""
    folder = os.environ.get("MEMPLAN_TEST_DATA")
    if not folder:
        pytest.skip("set MEMPLAN_TEST_DATA to a folder holding allocation/ and models/")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command line in an empty folder; the result has exit_code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, stdin=None):
        return CliRunner().invoke(
            cli, list(map(str, arguments)), stdin, catch_exceptions=False, prog_name="memplan"
        )

    return invoke


@pytest.fixture
def report(run):
    """The JSON report of a command, which must end with `status`."""

    def as_json(*arguments, status=0):
        result = run(*arguments, "--format", "json")
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return as_json


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes in the folder that `run` works in, and returns the path."""

    def save(content, name="spec.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dedent(content).encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def without_executorch(monkeypatch):
    """A written program's outputs are not compared, which spares the slow start of PyTorch."""
    monkeypatch.setattr("memplan.targets.executorch.interpreter.find_spec", lambda name: None)


@pytest.fixture
def analyze(write):
    """Analyzes a spec given as text or as a dict. Keywords go to `load` or `analyze`."""

    def analyze_spec(spec, planner="best", budget=None, **options):
        path = write(spec if isinstance(spec, str) else json.dumps(spec))
        return memplan.analyze(memplan.load(path, **options), planner, budget=budget)

    return analyze_spec
