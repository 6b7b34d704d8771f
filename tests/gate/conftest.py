import json

import pytest


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Workers are slow to start, so only tests that give --jobs have them."""
    monkeypatch.setattr("memplan.cli.commands.check.usable_cores", lambda: 1)


@pytest.fixture
def spec(write):
    """Saves tensors given as name=(size, first, last), one a line from line 2."""

    def save(file="spec.yaml", top="", **tensors):
        rows = (
            f"  - {{name: {name}, size: {size}, exec_order: [{first}, {last}]}}\n"
            for name, (size, first, last) in tensors.items()
        )
        return write("tensors:\n" + "".join(rows) + top, file)

    return save


@pytest.fixture
def data(run):
    """The JSON report of a command, which must end with `status`."""

    def invoke(*arguments, status=0):
        result = run(*arguments, "--format", "json")
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return invoke


@pytest.fixture
def refused(run):
    """The message of a command that must end with 2 and print no report."""

    def invoke(*arguments, stdin=None):
        result = run(*arguments, stdin=stdin)
        assert (result.exit_code, result.stdout) == (2, ""), result.output
        return result.stderr

    return invoke
