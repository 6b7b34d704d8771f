import json

import pytest


@pytest.fixture
def report(run, write):
    """The JSON report of a command on a spec that is given as text or as a dict."""

    def of(spec, *options, command="analyze"):
        path = write(spec if isinstance(spec, str) else json.dumps(spec))
        result = run(command, path, *options, "--format", "json")
        assert result.exit_code in (0, 1), result.stderr
        return json.loads(result.stdout)

    return of
