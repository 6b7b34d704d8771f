"""The YAML and CSV exports read back; the C header compiles and says what the plan says."""

import shutil
import subprocess
from dataclasses import fields

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import memplan
from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.formats.registry import read
from memplan.spec.model import Operator, ReadOptions, Spec
from memplan.spec.tensors import TensorRequest
from tests.formats.reading import exported

GRAPH = """
runtime: tflm
pools: [{name: sram, capacity: 4 KiB, alignment: 16, pad_to: 32}, {name: "ps ram"}]
inputs: [x]
outputs: [y]
unread: [idle]
residents: {constant_bytes: 100, state_bytes: 16}
notes: [{code: c, severity: info, message: "A: b.", tensors: x}]
tensors:
  x: {dims: [4, 8], stored_offset: 64}
  w: {size: 100, lifespan: unmanaged}
  state: {size: 10, dtype: int16, lifespan: max, pool: ps ram, offset: 128}
  box: {dims: [2, 2], alignment: 4, view: {of: x, start: [1, 2]}}
  run: {dims: [4], view: {of: x, start: 4}}
  h: {dims: [], dtype: int4, pad_to: 64, alignment: 8, pool: [sram, ps ram]}
  t: {size: 48, weight_gradient: true}
  y: {size: 48, in_place: t}
  idle: {size: 8}
ops:
  - {name: dma, reads: [box, w], writes: [h], until: mix, effects: true}
  - name: loop
    reads: [run]
    body:
      - {name: inner, reads: [state], body: [{name: mix, reads: [h], writes: [t], after: [dma]}]}
  - {name: relu, reads: [t], writes: [y], aliasing: elementwise}
"""
LAYERS = """
layers: [a, {name: b, trainable: false}, c]
tensors:
  - {name: x, size: 8, exec_order: [a.F, c.G], lifespan: forward}
  - {name: y, size: 8, exec_order: [b.D, end - 1, end], lifespan: [forward, calc_gradient]}
  - {name: never, size: 8, exec_order: []}
"""
PHASES = (
    "phases: {forward: [0, 1], backward: [2, end]}\n"
    "tensors: {a: {size: 4, exec_order: [0, 3], lifespan: forward}, b: {size: 4, exec_order: 1}}"
)
TRACE = "id,lower,upper,size,alignment,offset,gaps\na,0,9,64,1,,2-3\nb,1,3,32,8,64,\nc,4,6,8,1,,\n"
CASES = {
    "graph": ("a.yaml", GRAPH, {}),
    "kept": ("a.yaml", GRAPH, {"keep": ["h", "b*"], "alignment": 4}),
    "layers": ("a.yaml", LAYERS, {}),
    "window": ("a.yaml", LAYERS, {"window": (1, 4)}),
    "phases": ("a.yaml", PHASES, {}),
    "trace": ("a.csv", TRACE, {}),
    "trace in a window": ("a.csv", TRACE, {"window": (0, 4)}),
}
EXAMPLES = ["first", "mlp-training", "resnet18", "transformer"]
AWKWARD = [
    *("arena", "a.b", "a/b", "A_B", "a_b_2", "1.10", "no", "null", "~", "<<", "a,b", "a;b", "#c"),
    *(" lead", "trail ", "=1+1", "'=x", "' -", 'q"q', "*/ int x; /*", "??/", "end\\", "\\u{2c}"),
    *(
        "line\nbreak",
        "\x1b[31m",
        "\0",
        "\u202e",
        "\u0085",
        "\u5c42",
        "\U0001f600",
        "{i}",
        "{1}",
        "_",
    ),
]


def analyzed(name, text, **options):
    spec = read(Source(name, text.encode()), ReadOptions(**options)).spec
    return memplan.analyze(spec, planner="skyline")


def named(names):
    tensors = [TensorRequest(name, size=8 + i) for i, name in enumerate(names)]
    ops = [Operator(name, tuple(names[i - 1 : i]), (name,)) for i, name in enumerate(names)]
    spec = Spec(names[-1], tensors, ops, outputs=names[-1:])
    return memplan.analyze(spec, planner="skyline")


@pytest.fixture(params=[*CASES, *EXAMPLES, "awkward"])
def analysis(request, examples):
    if request.param == "awkward":
        return named(AWKWARD)
    if request.param in EXAMPLES:
        return analyzed("a.yaml", (examples / f"{request.param}.yaml").read_text("utf-8"))
    name, text, options = CASES[request.param]
    return analyzed(name, text, **options)


def unplaced(ops):
    return [op._replace(place=None, origin=-1, body=unplaced(op.body)) for op in ops]


def facts(analysis):
    return {
        "residents": [analysis.spec.residents],
        "figures": (analysis.name, analysis.window, analysis.peak_bytes, analysis.spec.runtime),
        "pools": [pool.spec for pool in analysis.layout.pools],
        "requests": [request._replace(place=None) for request in analysis.schedule.requests],
        "ops": unplaced(analysis.spec.ops),
        "tensors": analysis.tensors,
        "steps": analysis.step_names,
        "diagnostics": [d._replace(place=None) for d in analysis.diagnostics],
    }


def buffers(analysis):
    return {
        analysis.tensors[root].name: figures
        for pool in analysis.layout.pools
        for p in [pool.demand]
        for root, *figures in zip(
            pool.declared.root, p.first, p.last, p.size, p.alignment, strict=True
        )
    }


def test_yaml_reads_back_to_the_same_analysis(analysis):
    text = exported(analysis, "yaml")
    assert facts(analyzed("b.yaml", text)) == facts(analysis)
    assert [t["name"] for t in yaml.safe_load(text)["tensors"]] == list(analysis.schedule.index)


def test_yaml_knows_every_field_of_a_spec():
    """A new field needs a key, or a reason to be left out."""
    written = "name tensors ops inputs outputs alignment pools window keep phases step_names notes"
    of_models = "unread_by_design runtime residents left_to_runtime recording"
    of_the_reading = "symbols source format companions made_for kernel_trails"
    known = f"{written} trim lookahead {of_models} {of_the_reading}".split()
    assert {field.name for field in fields(Spec)} == set(known)


def test_yaml_with_offsets_pins_the_plan(analysis):
    text = exported(analysis, "yaml", offsets=True)
    spec = read(Source("b.yaml", text.encode()), ReadOptions()).spec
    assert memplan.analyze(spec, planner="basic").tensors == analysis.tensors


def test_yaml_does_not_offer_symbols_that_would_change_nothing():
    text = "symbols: {batch: 2}\ntensors: [{name: x, dims: [batch], exec_order: 0}]"
    written = exported(analyzed("a.yaml", text), "yaml")
    assert "batch = 2" in written
    with pytest.raises(InputError, match="matches no symbol"):
        analyzed("b.yaml", written, symbols={"batch": 8})


@pytest.mark.parametrize("offsets", [False, True])
def test_csv_reads_back_to_the_same_buffers(analysis, offsets):
    text = exported(analysis, "csv", offsets=offsets)
    again = analyzed("b.csv", text)
    assert buffers(again) == buffers(analysis)
    assert again.live_bytes == analysis.live_bytes
    if offsets:
        assert {t[:3] for t in again.tensors} <= {t[:3] for t in analysis.tensors}
    header, *rows = (line.split(",") for line in text.removesuffix("\n").split("\n"))
    assert header[:4] == ["id", "lower", "upper", "size"]
    assert all(len(row) == len(header) and row[0][0] not in '"=+-@' for row in rows)


@settings(max_examples=60)
@given(st.lists(st.text(min_size=1, max_size=6), min_size=1, max_size=4, unique=True))
def test_any_name_survives(names):
    analysis = named(names)
    assert facts(analyzed("b.yaml", exported(analysis, "yaml"))) == facts(analysis)
    assert buffers(analyzed("b.csv", exported(analysis, "csv"))) == buffers(analysis)


def test_models_read_back(public_data):
    for path in sorted((public_data / "models").glob("*.tflite")):
        try:
            analysis = memplan.analyze(memplan.load(path), planner="skyline")
        except ImportError as error:
            pytest.skip(str(error))
        assert facts(analyzed("b.yaml", exported(analysis, "yaml"))) == facts(analysis)


def macro_values(header, folder, compiler):
    """Every macro's value, as a program built with warnings as errors prints it."""
    program, *flags = compiler.split()
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    names = [line.split()[1] for line in header.splitlines() if line.startswith("#define")][1:]
    assert len(set(names)) == len(names) and not any("__" in name for name in names)
    prints = "".join(f'printf("%llu\\n", (unsigned long long){name});\n' for name in names)
    (folder / "plan.h").write_text(header, "ascii")
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include "plan.h"\n#include "plan.h"\n'
        f"int main(void) {{\n{prints}return 0;\n}}\n"
    )
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run([program, *flags, *strict, "main.c", "-o", "main"], cwd=folder, check=True)
    printed = subprocess.run([folder / "main"], capture_output=True, check=True).stdout.split()
    return dict(zip(names, map(int, printed), strict=True))


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
class TestCompiledHeader:
    def test_awkward_names_stay_in_their_comments(self, compiler, tmp_path):
        analysis = named([*AWKWARD, "*/ #error\n/* \\"])
        header = exported(analysis, "c-header", prefix="Net_", applied=["--reorder"])
        values = macro_values(header, tmp_path, compiler)
        figures = [n for row in analysis.tensors for n in (row.offset, row.size)]
        assert list(values.values()) == [analysis.peak_bytes, 1, *figures]
        assert values["Net_A_B_2_SIZE"] == 8 + AWKWARD.index("a_b_2")

    def test_pools_and_strides(self, compiler, tmp_path):
        analysis = analyzed("3d net.yaml", GRAPH)
        values = macro_values(exported(analysis, "c-header"), tmp_path, compiler)
        values = {name.removeprefix("PLAN_3D_NET_"): value for name, value in values.items()}
        assert values["SRAM_ARENA_SIZE"] == analysis.pools[0].peak_bytes
        assert values["SRAM_ARENA_ALIGNMENT"] == 16
        assert values["STATE_POOL"] == values["PS_RAM_ARENA_INDEX"] == 1
        assert values["STATE_OFFSET"] == 128
        assert values["BOX_OFFSET"] == values["X_OFFSET"] + 40
        assert (values["BOX_STRIDE_0"], values["BOX_STRIDE_1"]) == (32, 4)
        assert "W_OFFSET" not in values

    def test_figures_past_32_bits(self, compiler, tmp_path):
        analysis = analyzed("big.yaml", "tensors: {a: {size: 5 GiB, exec_order: 0}}")
        values = macro_values(exported(analysis, "c-header"), tmp_path, compiler)
        assert values["BIG_ARENA_SIZE"] == 5 << 30


def test_header_warns_when_the_arena_needs_more_than_the_tensors():
    assert "WARNING" in exported(analyzed("a.yaml", GRAPH), "c-header")
    assert "WARNING" not in exported(analyzed("a.yaml", LAYERS), "c-header")


def test_header_of_an_unsafe_layout_does_not_compile(examples):
    analysis = memplan.analyze(memplan.load(examples / "unsafe.yaml"))
    assert "\n#error " in exported(analysis, "c-header")


@pytest.mark.parametrize("prefix", ["", "1x", "_x", "a__b", "a-b", "a\n"])
def test_a_prefix_must_be_an_identifier(prefix):
    with pytest.raises(InputError, match="prefix"):
        exported(named(["a"]), "c-header", prefix=prefix)
