import pytest


@pytest.fixture
def analyzed(write, report):
    """The JSON report on a recording's bytes."""

    def analyze(content, *arguments, name="run.pickle", status=0):
        return report("analyze", write(content, name), *arguments, status=status)

    return analyze


@pytest.fixture
def refusal(write, run):
    def message(content, name="run.pickle"):
        result = run("analyze", write(content, name))
        assert result.exit_code == 2, result.output
        return " ".join(result.stderr.split())

    return message
