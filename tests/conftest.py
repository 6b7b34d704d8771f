import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public benchmarks and models, which the project does not ship."""
    folder = os.environ.get("MEMPLAN_TEST_DATA")
    if not folder:
        pytest.skip("set MEMPLAN_TEST_DATA to a folder holding allocation/ and models/")
    return Path(folder).resolve()
