import pytest


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Workers are slow to start, so only tests that give --jobs have them."""
    monkeypatch.setattr("memplan.cli.commands.check.usable_cores", lambda: 1)
