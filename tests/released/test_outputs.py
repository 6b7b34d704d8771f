"""Every command gives the figures and files that the first release gave."""

import json
from pathlib import Path

import pytest

from tests.released.record import outcomes

RECORDED = json.loads(Path(__file__).with_name("outputs.json").read_text("utf-8"))


@pytest.mark.parametrize("file", RECORDED)
def test_outputs_are_as_released(file, tmp_path, request):
    if "/" in file:
        request.getfixturevalue("public_data")
    assert outcomes(file, RECORDED[file], tmp_path) == RECORDED[file]
