"""Compact and stripped files, read back by the interpreter package's own generated code."""

import io
import random
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import memplan
from memplan.core.files import Source
from memplan.formats.tflite.compact import compacted
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tree import Tree
from memplan.formats.tflite.writer import rewrite, stripped, write, written_bytes
from memplan.targets.tflm.host.equivalence import compare_outputs
from memplan.targets.tflm.rewrites.editing import edit
from memplan.targets.tflm.rewrites.operations import operations_of
from tests.formats.tflite import models
from tests.formats.tflite.models import build, flatbuffers
from tests.formats.tflite.test_damage import mutated, seeds
from tests.targets.tflm import arena_models
from tests.targets.tflm.host.test_export import Table
from tests.targets.tflm.rewrites.networks import Network


def model_of(data):
    return Model(Source("model.tflite", data))


def plain(value):
    """The generated classes' objects as values that can be compared."""
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value] if isinstance(value, list) else value.tobytes()
    return {k: plain(v) for k, v in vars(value).items()} if hasattr(value, "__dict__") else value


@pytest.fixture
def contents(tflm):
    return lambda data: plain(tflm.convert_bytearray_to_object(data))


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def littered(data, times=6):
    """The same model behind several generations of dead tables."""
    for _ in range(times):
        data = edit(model := model_of(data), operations_of(model))
    return data


def quantized():
    net = Network(0)
    net.conv(net.conv(net.depthwise(net.conv(net.image(24, 24, 8), 32, 1), stride=2), 32, 1), 8, 1)
    return arena_models.build(net)


MODELS = {
    "dense": lambda: build(models.branches(), metadata=[("note", b"kept")]),
    "loop": lambda: build(*models.loop()),
    "resource": lambda: build(*models.accumulator()),
    "variable": lambda: build(models.stateful()),
    "quantized": quantized,
}


@pytest.mark.parametrize("name", MODELS)
def test_edits_leave_nothing_behind(name, contents, real):
    data = littered(original := MODELS[name]())
    result = compacted(data, 16)
    assert len(result) <= len(original) + 16 < len(data)
    assert contents(result) == contents(data)
    assert real(result) == real(original)


@pytest.mark.parametrize("name", MODELS)
def test_a_stripped_model_runs_alike_in_the_same_arena(name, real):
    result = stripped(model_of(data := MODELS[name]()))
    assert len(result) < len(data) and real(result) == real(data)
    assert stripped(model_of(result)) == result


def test_strip_drops_this_and_nothing_else(tflm, contents):
    schema, model = tflm.schema_fb, tflm.convert_bytearray_to_object(quantized())
    main, model.description = model.subgraphs[0], "converted"
    for number, tensor in enumerate(main.tensors):
        tensor.name = f"tensor {number}"
        tensor.quantization.min, tensor.quantization.max = [-1.0], [1.0]
        tensor.shapeSignature = [-1, *tensor.shape[1:]]
    signature, entry = schema.SignatureDefT(), schema.TensorMapT()
    entry.name, entry.tensorIndex = "image", main.inputs[0]
    signature.signatureKey, signature.inputs, model.signatureDefs = "serve", [entry], [signature]
    expected = contents(data := packed(model)) | {"description": None}
    for number, tensor in enumerate(expected["subgraphs"][0]["tensors"]):
        tensor["quantization"] |= {"min": None, "max": None}
        if number not in (*main.inputs, *main.outputs):
            tensor["name"] = b""
    assert contents(stripped(model_of(data))) == expected


def test_every_field_of_every_option_survives(tflm, contents):
    schema, model = tflm.schema_fb, tflm.convert_bytearray_to_object(build(models.chain(2, 2)))
    operators, rng = model.subgraphs[0].operators, random.Random(0)
    for name, number in vars(schema.BuiltinOptions).items():
        if name.endswith("Options"):
            operators.append(operator := schema.OperatorT())
            operator.builtinOptionsType = number
            operator.builtinOptions = options = getattr(schema, f"{name}T")()
            for key, default in vars(options).items():
                if default is None:
                    value = "text" if name == "VarHandleOptions" else [4, 8, 12]
                elif isinstance(default, bool):
                    value = not default
                else:  # the largest that fits, so that a width that is too small shows
                    for value in (2**40 + 4, 2**20 + 4, rng.randrange(4, 100)):
                        setattr(options, key, value)
                        with suppress(TypeError):
                            options.Pack(flatbuffers.Builder())
                            break
                setattr(options, key, value)
    data = packed(model)
    assert len(operators) > 120
    assert sum(bool(record.unknown) for record in Tree(data).records) < 5  # the package's are newer
    result = compacted(data + bytes(15), 16)
    assert len(result) < len(data) + 15 and contents(result) == contents(data)


def with_newer_fields(number):
    """Each operator's options get a number, and a list of tables that hold a string and longs."""

    class Builder(models._Builder):
        def option(self, value):
            if value != "tree":
                return super().option(value)
            longs = "offset", self.CreateNumpyVector(np.array([2**40, 4, 8], "<i8"))
            return self.tables([self.table({0: self.text(text), 1: longs}) for text in "ab"])

    graph = models.chain(8, 8, 8, 8)
    graph.ops = [(*op[:4], [0] * 5 + ["tree", number], op[5]) for op in graph.ops]
    graph.tensors = [(f"{name}{'.' * 300}", *rest) for name, *rest in graph.tensors]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "_Builder", Builder)
        return build(graph, newer=True)


def test_unknown_fields_keep_their_values_and_what_they_lead_to():
    shrunk = 0
    for number in [1, 2**30, *range(4, 400, 4)]:
        data = with_newer_fields(number)
        result = stripped(model_of(littered(data, 1)))
        shrunk += len(result) < len(data)
        root = Table.root(result)
        assert root.text(20) == b"newer in the root"
        assert (root.number(21, "<Q"), root.number(22, "<I")) == (2**40 + 7, 64)
        assert {t.text(20) for t in root.tables(2)[0].tables(0)} == {b"newer in a tensor"}
        for operator in root.tables(2)[0].tables(3):
            options = Table(result, operator.Indirect(operator.Pos + operator.at(4)))
            assert options.number(6, "<i") == number
            assert [table.text(0) for table in options.tables(5)] == [b"a", b"b"]
            for start in (table.Vector(table.at(1)) for table in options.tables(5)):
                assert start % 8 == 0 and struct.unpack_from("<3q", result, start) == (2**40, 4, 8)
    assert shrunk > 50


def test_shrink_says_when_a_file_cannot_be_stripped(run, write, without_interpreter):
    files = (with_newer_fields(number) for number in range(4, 4000, 4))
    stuck = next(data for data in files if stripped(model_of(data)) == data)
    result = run("shrink", write(stuck, "stuck.tflite"), "--strip")
    assert result.exit_code == 0 and "strip, which cannot drop anything" in result.stdout
    assert "Cost of strip" not in result.stdout
    again = run("shrink", write(stripped(model_of(quantized())), "bare.tflite"), "--strip")
    assert "cannot drop" not in again.stdout


def test_a_buffer_goes_with_its_last_user(tflm):
    graph = models.chain(8, 8, 8, 8)
    graph.tensors[3] = ("the same weights", *graph.tensors[1][1:])
    data = build(graph, metadata=[("a vendor's", b"1")], plan=[0x1230] * 7)
    source = tflm.convert_bytearray_to_object(data)
    source.buffers.append(tflm.schema_fb.BufferT())
    source.buffers[-1].data = list(b"values that the metadata may refer to")
    first, _, last = operations_of(model := model_of(packed(source)))
    only = first._replace(outputs=last.outputs)
    result = compacted(edit(model, [only]), 16)
    assert graph.tensors[1][3] in result and b"may refer to" in result
    assert graph.tensors[5][3] not in result and models.plan_bytes([0x1230] * 7) not in result


def test_bytes_behind_a_tensor_s_value_and_alignment_stay():
    graph = models.loose()
    graph.tensors[1] = (*graph.tensors[1][:3], graph.tensors[1][3] + b"behind", False, None)
    model = model_of(littered(build(graph, alignment=256)))
    planned = model_of(rewrite(model, [-1] * len(model.tensors), range(3)))
    result = model_of(stripped(planned))
    assert len(result.data) < len(model.data)
    assert result.data[: result.tensors[1].data.stop].endswith(b"behind")
    assert {tensor.data.start % 256 for tensor in result.tensors if tensor.data} == {0}


@pytest.mark.parametrize("counts_from_the_model", [True, False])
def test_what_follows_the_flatbuffer_moves_with_its_offsets(counts_from_the_model):
    graph, payload = models.loose(), b"data after the flatbuffer"
    graph.tensors[2] = ("long" * 500, *graph.tensors[2][1:])
    length = len(build(graph, outside=(2, 1)))
    data = build(graph, outside=(length, len(payload))) + payload
    file = io.BytesIO(data if counts_from_the_model else b"")
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
        archive.writestr("more.txt", "dog")
    result = stripped(
        model_of(file.getvalue() if counts_from_the_model else data + file.getvalue())
    )

    start = Table.root(result).tables(4)[-1].number(1, "<Q")
    assert start < length and start % 64 == length % 64 and result[start:].startswith(payload)
    with zipfile.ZipFile(io.BytesIO(result)) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [b"cat", b"dog"]
        # minizip refuses a directory that is said to start later than it does.
        assert struct.unpack("<I", result[-6:-2])[0] <= archive.start_dir


def test_a_damaged_file_that_is_read_is_stripped_to_one_that_reads_alike():
    rng, originals, smaller = random.Random(1), [*seeds(), quantized()], 0
    for _ in range(200):
        try:
            before = model_of(mutated(rng.choice(originals), rng))
        except memplan.InputError:
            continue
        after = model_of(stripped(before))
        smaller += len(after.data) < len(before.data)
        assert [(t.shape, t.type, len(t.data), t.scales) for t in after.tensors] == [
            (t.shape, t.type, len(t.data), t.scales) for t in before.tensors
        ]
    assert smaller > 15


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_size_is_known_before_the_plan_is(name, strip, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(MODELS[name]())
    spec = memplan.load(path)
    export = memplan.analyze(spec).for_export()._replace(strip=strip)
    size = written_bytes(Model.of(spec.source), export.layout.spec, strip)
    assert size == len(write(export.layout.spec, export))


def test_the_order_of_operators_leaves_the_size_alone(export, without_interpreter):
    data = build(models.branches())
    in_order, reordered = (export(data, "--offsets", *flags)[0] for flags in ([], ["--reorder"]))
    assert model_of(in_order).graphs[0].nodes != model_of(reordered).graphs[0].nodes
    assert len(in_order) == len(reordered)


def test_a_stripped_file_is_compared_at_every_tensor(tflm, tmp_path):
    """The output is zero whatever comes before it, and one file has a wrong weight."""
    graph = models.loose()
    graph.outputs = [graph.apply("ZEROS_LIKE", "y", graph.outputs[0])]
    (path := tmp_path / "model.tflite").write_bytes(data := build(graph))
    model, spec = model_of(data), memplan.load(path)
    faulty = bytearray(data)
    struct.pack_into("<f", faulty, model.tensors[1].data.start, 9.0)
    assert compare_outputs(data, stripped(model), spec, model).is_verified
    assert compare_outputs(data, stripped(model_of(bytes(faulty))), spec, model).differs


def test_public_models_keep_their_contents(public_data, contents):
    for name in "kws_ref_model", "trained_lstm_int8", "audio_preprocessor_int8":
        data = (public_data / f"models/{name}.tflite").read_bytes()
        result = compacted(data, 64)
        assert len(result) < len(data) and contents(result) == contents(data)
    vww = (public_data / "models/vww_96_int8.tflite").read_bytes()
    assert len(stripped(model_of(vww))) < 256_000
