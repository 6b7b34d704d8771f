import re
from pathlib import Path

import memplan


def test_the_public_names_are_exactly_those_listed_in_the_docs():
    page = (Path(__file__).parent.parent / "docs" / "api.md").read_text("utf-8")
    table = page.partition("|---|---|\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == set(memplan.__all__)
    assert all(callable(getattr(memplan, name)) for name in memplan.__all__)
