import hashlib
import os
from pathlib import Path

import pytest

import memplan
from memplan.planning import kernels

SOURCES = sorted(Path(memplan.__file__).parent.rglob("*.pxd"))


@pytest.mark.parametrize("declarations", SOURCES, ids=lambda path: path.stem)
def test_no_stale_extension_shadows_its_source(declarations):
    if declarations.stem in kernels.uncompiled():
        assert not os.environ.get("MEMPLAN_TEST_STRICT"), "this kernel was not compiled"
        pytest.skip("built without a C compiler")
    digest = hashlib.sha256(declarations.with_suffix(".py").read_bytes())
    digest.update(declarations.read_bytes())
    built_from = declarations.with_suffix(".sha256").read_text()
    assert built_from == digest.hexdigest(), "rebuild with: pip install -e ."
