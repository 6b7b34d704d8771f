"""Entries that are read by their outline must make the tree that the parser's events make."""

import json
import random

import pytest
import yaml

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.formats.text import document, outlines
from memplan.formats.text.tree import Batch, Fields

RUN = 4
NAMES = ["t", "fc1/out.", "a-b--", "dense:0;", "h{i}", "größe", "層😀", "two words", "x" * 100, "-"]
MARKS = [*" \n\t,:[]{}#'\"\\-.&*!|>?~%x\u00a0\u2028\x85\x01", ": ", "- ", "\n  ", "\n- ", " # },"]
MARKS += ["null", "<<: {}", "&a ", "*a", "!!str ", "\n---\n", "\nops:\n", "size: 1, ", "k" * 1100]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(outlines, "BATCH_ENTRIES", RUN)


def written(chance, style, is_mapping):
    entries = [
        {"name": f"{chance.choice(NAMES)}{i}"}
        | chance.choice([{"size": 7**i}, {"dims": [*range(i % 4)]}, {"dims": [8], "dtype": "int8"}])
        | chance.choice([{}, {"exec_order": [i, i + 9]}])
        for i in range(3 * RUN + 2)
    ]
    tensors = {entry.pop("name"): entry for entry in entries} if is_mapping else entries
    spec = {"name": "n", "tensors": tensors, "ops": [{"reads": ["a"]}] * 9, "keep": ["a"]}
    if style == "lines":
        pairs = tensors.items() if is_mapping else (("", entry) for entry in entries)
        lines = (
            f"  {f'{name!r}:' if name else '-'} {entry}" + chance.choice(["", " # it's", "\n"])
            for name, entry in pairs
        )
        return "\n".join(["tensors: # all", *lines, "keep: [a]"])
    if style in ("json", "indented json"):
        return json.dumps(spec, indent=None if style == "json" else 2, ensure_ascii=False)
    flow = {"block": False, "mixed": None}[style]
    spec = json.loads(json.dumps(spec))  # or it would get aliases
    return yaml.dump(spec, default_flow_style=flow, allow_unicode=True, sort_keys=False, width=999)


def plain(node):
    if isinstance(node, str):
        return node
    keys, values = (list(node), node.values()) if isinstance(node, Fields) else (None, node)
    entries = {id(value): iter(value.entries()) for value in values if type(value) is Batch}
    own = [plain(next(entries[id(value)]) if id(value) in entries else value) for value in values]
    return node.at, own if keys is None else dict(zip(keys, own, strict=True))


def outcome(text, long_lists):
    try:
        found = document.Document(Source("spec", text.encode()), {"size"}, long_lists)
    except InputError as error:
        return error.faults
    repeated = [(fields.at, key) for fields, key in found.repeated_keys]
    return plain(found.root), found.nodes, found.keys, repeated


STYLES = pytest.mark.parametrize("style", ["lines", "block", "mixed", "json", "indented json"])


@STYLES
@pytest.mark.parametrize("is_mapping", [False, True])
def test_each_style_is_read_by_outline(style, is_mapping):
    text = written(random.Random(0), style, is_mapping)
    tensors = document.Document(Source("spec", text.encode()), (), ["tensors"]).root["tensors"]
    kinds = map(type, tensors.values() if is_mapping else tensors)
    assert list(kinds) == [Batch] * 3 * RUN + [Fields] * 2
    assert outcome(text, ["tensors", "ops"]) == outcome(text, ())


@STYLES
@pytest.mark.parametrize("is_mapping", [False, True])
def test_any_slip_means_the_same(style, is_mapping, rounds=50):
    chance = random.Random(style)
    for _ in range(rounds):
        text = written(chance, style, is_mapping)
        for _ in range(chance.randint(1, 2)):
            at = chance.choice([i for i in range(len(text)) if text[i : i + 2] != "xx"])
            copied = chance.choice(text.splitlines(keepends=True))
            slip = chance.choice([chance.choice(MARKS), chance.choice(MARKS), "", copied])
            at = text.rfind("\n", 0, at) + 1 if slip is copied else at
            text = text[:at] + slip + text[at + chance.choice([0, 0, 1, 4]) :]
        assert outcome(text, ["tensors", "ops"]) == outcome(text, ()), text


@pytest.mark.parametrize(
    "around",
    ['name: "a\n%s"', "name: [a,\n%s]", "%s  t1: {size: 2}\n  u: {}", "--- &all\n%s", "%s---\n%s"],
)
def test_what_only_looks_like_a_run(around):
    text = around.replace("%s", "tensors:\n" + "".join(f"  t{i}: {{size: 1}}\n" for i in range(9)))
    assert outcome(text, ["tensors"]) == outcome(text, ())
