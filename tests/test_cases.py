"""Small inputs with known right answers, through the whole command."""

import itertools
import json
from pathlib import Path

import pytest
import yaml

CASES = [
    case
    for path in sorted((Path(__file__).parent / "cases").glob("*.yaml"))
    for case in yaml.safe_load(path.read_text("utf-8"))
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, run, write):
    name = case.get("file", "spec.yaml")
    write(case["input"].encode(case.get("encoding", "utf-8")), name)
    result = run("analyze", name, "--format", "json", *case.get("args", "").split())
    assert result.exit_code == case.get("exit", 0), result.stderr
    if result.exit_code == 2:
        assert [word for word in case["says"] if word not in result.stderr] == []
        return
    report = json.loads(result.stdout)
    tensors = {tensor["name"]: tensor for tensor in report["tensors"]}
    assert report["peak_bytes"] == case.get("peak", report["peak_bytes"])
    assert report["optimal"] == case.get("optimal", report["optimal"])
    for tensor, fields in case.get("tensors", {}).items():
        assert fields.items() <= tensors[tensor].items()
    for wanted in case.get("diagnostics", []):
        assert any(wanted.items() <= found.items() for found in report["diagnostics"])
    roots = [t for t in tensors.values() if t["extent"] and not t["shares"]]
    for a, b in itertools.combinations(roots if result.exit_code == 0 else [], 2):
        together = a["first"] <= b["last"] and b["first"] <= a["last"]
        below, above = sorted((a, b), key=lambda tensor: tensor["offset"])
        assert not together or below["offset"] + below["extent"] <= above["offset"]
