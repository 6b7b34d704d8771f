"""The published JSON Schema agrees with the reader, and version 1 keeps its meaning."""

import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

import memplan
from memplan.core.dtypes import BLOCK_TYPES, DTYPES, parse_dtype
from memplan.core.lifespans import Lifespan, parse_lifespan
from memplan.formats.text.fields import SYNONYMS
from memplan.formats.yaml.entries import REPEAT_KEYS
from memplan.formats.yaml.graph import LAYER_KEYS, OPERATOR_KEYS
from memplan.formats.yaml.occupancy import DISTANCE_KEYS, GAP_KEYS
from memplan.formats.yaml.reader import NOTE_KEYS, POOL_KEYS, RESIDENT_KEYS, SPEC_KEYS
from memplan.formats.yaml.tensors import EXTEND_KEYS, TENSOR_KEYS, VIEW_KEYS
from tests.formats.reading import exported, faults_of, spec_of

SCHEMA = json.loads((files("memplan.spec") / "spec.schema.json").read_text())
ROOT = Path(__file__).parent.parent.parent
MANUAL = "".join((ROOT / f"docs/{p}.md").read_text("utf-8") for p in ("spec", "sharing", "traces"))
SAMPLE = Path(__file__).parent / "samples" / "version-1.yaml"
EXAMPLES = sorted(set(ROOT.glob("examples/*.yaml")) - {ROOT / "examples" / "memplan.yaml"})
KEYS = {
    "tensor": TENSOR_KEYS - {"extend"},
    "extension": EXTEND_KEYS,
    "view": VIEW_KEYS,
    "gap": GAP_KEYS,
    "distances": DISTANCE_KEYS,
    "operator": OPERATOR_KEYS,
    "pool": POOL_KEYS,
    "layer": LAYER_KEYS,
    "note": NOTE_KEYS,
    "residents": RESIDENT_KEYS,
    **{f"{name}Repeat": REPEAT_KEYS for name in ("tensors", "ops", "pools", "layers")},
}


@pytest.fixture(scope="module")
def validator():
    kind = pytest.importorskip("jsonschema").Draft7Validator
    kind.check_schema(SCHEMA)
    return kind(SCHEMA)


def spellings(keys):
    return keys | {synonym for synonym, key in SYNONYMS.items() if key in keys}


def test_the_keys_are_the_readers():
    assert SCHEMA["properties"].keys() == spellings(SPEC_KEYS)
    definitions = SCHEMA["definitions"].items()
    assert {name: d["properties"].keys() for name, d in definitions if "properties" in d} == {
        name: spellings(keys) for name, keys in KEYS.items()
    }


def test_every_key_is_documented():
    assert not [
        key for key in SPEC_KEYS.union(SYNONYMS, *KEYS.values()) if f"`{key}`" not in MANUAL
    ]


def test_the_dtypes_and_lifespans_are_the_readers():
    assert set(map(parse_dtype, SCHEMA["definitions"]["dtype"]["enum"])) == {
        *DTYPES.values(),
        *BLOCK_TYPES.values(),
    }
    lifespans = set(map(parse_lifespan, SCHEMA["definitions"]["oneLifespan"]["enum"]))
    assert lifespans >= set(Lifespan.__members__.values())


@pytest.mark.parametrize("path", [SAMPLE, *EXAMPLES], ids=lambda p: p.name)
def test_both_accept_the_examples_and_their_exports(path, validator):
    validator.validate(yaml.safe_load(path.read_text("utf-8")))
    analysis = memplan.analyze(memplan.load(path), planner="basic")
    validator.validate(yaml.safe_load(exported(analysis, "yaml", offsets=True)))


@pytest.mark.parametrize(
    ("sound", "slip"),
    [
        ("version: 1", "version: 2"),
        ("alignment: 4", "alignment: 0"),
        ("[0, 7]", "[0]"),
        ("tensors:\n", "tensor:\n"),
        ("name: weights, ", ""),
        ("size: 6", "size: -6"),
        ("size: 6, ", ""),
        ("size: 6", "size: 6, dims: [1]"),
        ("size: 6", "size: 6, bytes: 6"),
        ("size: 6", "size: 6, first: 1"),
        ("dtype: fp16", "dtype: fp17"),
        ("lifespan: max", "lifespan: forever"),
        ("lifespan: max", "lifspan: max"),
        ("in_place: x2", "in_place: x2, view: x2"),
        ("of: x0, ", ""),
        ("extend: grad", "extend: grad, size: 1"),
        ("effects: true", "effects: 7"),
        ("    items:", "    things:"),
    ],
)
def test_both_refuse(sound, slip, validator):
    text = SAMPLE.read_text().replace(sound, slip, 1)
    assert faults_of(text) and not validator.is_valid(yaml.safe_load(text))


def test_version_1_keeps_its_meaning():
    analysis = memplan.analyze(memplan.load(SAMPLE), planner="skyline")
    assert {t.name: (t.size, t.extent, t.first, t.last) for t in analysis.tensors} == {
        "x0": (32, 32, 0, 4),
        "x1": (32, 32, 3, 4),
        "x2": (32, 32, 4, 7),
        "y": (32, 32, 5, 7),
        "corner": (8, 20, 1, 3),
        "weights": (1024, 0, None, None),
        "cache": (48, 64, 0, 7),
        "stats": (6, 8, 1, 7),
        "grad": (12, 12, 2, 6),
        "dma": (10, 10, 2, 7),
    }
    assert analysis.passed and analysis.pools[1].peak_bytes == 128


def test_the_specs_in_the_docs_are_sound(validator):
    for kind, text in re.findall(r"^```(yaml|csv)\n(.*?)^```", MANUAL, re.M | re.S):
        assert memplan.analyze(spec_of(text, f"spec.{kind}"), planner="skyline").passed
        assert kind == "csv" or validator.is_valid(yaml.safe_load(text))
