"""ExecuTorch programs inside C arrays and bundles."""

import random

import pytest

import memplan
from memplan.formats.flatbuffer import FlatBuffer
from memplan.formats.registry import FORMATS, wrap

pytest.importorskip("flatbuffers", reason="needs the extra 'tflite' to build the programs")

import flatbuffers

from tests.formats.programs import Method, T, kernel, pte
from tests.formats.test_c_array import run_compiled, spelt

PROGRAM = pte(Method([T(64, 0), T(128, 64)], [kernel("aten::mm.out", 0, out=1)], [0], [1], [192]))
ARM = '__attribute__((section("network_model_sec"), aligned(16))) unsigned char model_pte[] = {'
ARDUINO = "#pragma once\n#include <cstdint>\nalignas(16) static const uint8_t model_pte[] = {"


def wrapped(kind, model, spec, **details):
    return wrap(FORMATS[kind], model, spec, memplan.analyze(spec).for_export()._replace(**details))


@pytest.mark.parametrize("name", ["m.h", "m.txt"])
@pytest.mark.parametrize("start", [ARM, ARDUINO])
def test_the_report_is_that_of_the_program(report, write, start, name):
    text = f"{start}\n{spelt(PROGRAM)}, }};\nstatic const size_t model_pte_size = {len(PROGRAM)};"
    assert report("analyze", write(text, name)) == report("analyze", write(PROGRAM, "m.pte"))


def test_a_written_header_can_take_the_place_of_executorchs_own(write, tmp_path):
    spec = memplan.load(write(f"{ARM}{spelt(PROGRAM)}}};", "in.h"))
    text = wrapped("c-array", PROGRAM, spec, path="out.h")
    assert b'section("network_model_sec")' in text and b"ARENA" not in text
    assert memplan.load(write(text, "out.h")).source.data == PROGRAM
    main = (
        "fwrite(model_pte, 1, sizeof model_pte, stdout); return model_pte_size != sizeof model_pte;"
    )
    write(f'#include <stdio.h>\n#include "out.h"\nint main(void) {{ {main} }}', "main.c")
    assert run_compiled(tmp_path, "gcc", "-Wall", "-Werror", "main.c") == PROGRAM


def test_what_a_wrapper_cannot_hold_is_refused(run, write):
    with pytest.raises(memplan.InputError, match="holds test cases"):
        wrapped("bpte", PROGRAM, memplan.load(write(PROGRAM, "m.pte")))
    result = run("export", write("tensors: {a: {size: 4, exec_order: 0}}"), "--to", "c-array")
    assert result.exit_code == 2 and "is for TFLite models and ExecuTorch programs" in result.stderr


def built_bundle(program, is_program_last):
    """With one method's name, which lies before or behind the program."""
    builder, made = flatbuffers.Builder(), {}
    for part in ("program", "name") if is_program_last else ("name", "program"):
        if part == "program":
            builder.Prep(32, len(program))
            made[part] = builder.CreateByteVector(program)
        else:
            made[part] = builder.CreateString("forward")
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(0, made["name"], 0)
    suite = builder.EndObject()
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(suite)
    suites = builder.EndVector()
    builder.StartObject(3)
    builder.PrependUOffsetTRelativeSlot(1, suites, 0)
    builder.PrependUOffsetTRelativeSlot(2, made["program"], 0)
    builder.Finish(builder.EndObject(), b"BP08")
    return bytes(builder.Output())


@pytest.mark.parametrize("is_program_last", [False, True])
@pytest.mark.parametrize("change", [-100, 0, 7])
def test_what_lies_behind_the_program_moves(write, is_program_last, change):
    spec = memplan.load(write(built_bundle(PROGRAM + bytes(100), is_program_last), "m.bpte"))
    program = PROGRAM + bytes(100 + change)
    written = wrapped("bpte", program, spec)
    assert FlatBuffer(written).root().tables(1)[0].text(0) == "forward"
    assert memplan.load(write(written, "new.bpte")).source.data == program


@pytest.fixture(scope="module")
def bundle():
    """Made by ExecuTorch's own tools."""
    pytest.importorskip("executorch.runtime", reason="needs the extra 'executorch'")
    import torch
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import (
        serialize_from_bundled_program_to_flatbuffer,
    )
    from executorch.exir import to_edge

    class Model(torch.nn.Module):
        def forward(self, x):
            return (x.sin() @ x.T).cos().exp()

    cases = [MethodTestCase((x,), (Model()(x),)) for x in torch.rand(2, 4, 8).unbind()]
    program = to_edge(torch.export.export(Model(), (torch.ones(4, 8),))).to_executorch()
    made = BundledProgram(program, [MethodTestSuite("forward", cases)])
    return serialize_from_bundled_program_to_flatbuffer(made), program.buffer


@pytest.mark.filterwarnings("ignore")
def test_a_bundle_keeps_its_test_cases_around_a_new_program(bundle, write):
    from executorch.extension.pybindings import portable_lib

    spec = memplan.load(write(bundle[0], "m.bpte"))
    assert (spec.format, spec.source.data) == ("pte", bundle[1])
    assert wrapped("bpte", bundle[1], spec) == bundle[0]
    program = bundle[1] + bytes(101)
    written = wrapped("bpte", program, spec)
    assert memplan.load(write(written, "new.bpte")).source.data == program
    loaded = portable_lib._load_bundled_program_from_buffer(written)
    for case in range(2):
        assert loaded.verify_result_with_bundled_expected_output("forward", case)

    in_c = memplan.load(write(wrapped("c-array", program, spec), "new.c"))
    assert (in_c.source.array_name, wrapped("bpte", program, in_c)) == ("m_pte", written)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_bundle_is_an_input_error_or_harmless(bundle, write):
    rng, refused = random.Random(0), 0
    for _ in range(100):
        data = bytearray(bundle[0])
        data[rng.choice([rng.randrange(64), -rng.randrange(1, 900)])] = rng.randrange(256)
        try:
            wrapped("bpte", bundle[1], memplan.load(write(bytes(data), "m.bpte")))
        except memplan.InputError:
            refused += 1
    assert refused > 10
