"""Programs of ExecuTorch's Cortex-M, Ethos-U and Cadence back ends. None of it needs PyTorch."""

import json
import random
import re
from pathlib import Path
from struct import pack

import pytest

import memplan
from memplan.core.errors import InputError
from memplan.formats.pte import kernels

pytest.importorskip("flatbuffers", reason="needs the extra 'tflite' to build the programs")

from tests.formats.programs import Method, T, delegate, kernel, pte

CONV, MM = "cortex_m::quantized_conv2d.out", "aten::mm.out"


pytestmark = pytest.mark.usefixtures("without_executorch")


def report(run, *arguments):
    return json.loads(run(*arguments, "--format", "json").stdout)


def stored(write, method):
    return memplan.verify(memplan.load(write(pte(method), "m.pte")))


def convolutions(scratch_at):
    """The first scratch has the size and the place of the input, which is dead by then."""
    values = [T(64, 0), T(128, 64), T(64, 0), T(128, 192), T(32, scratch_at), T(64, 0)]
    steps = [
        kernel("cortex_m::quantize_per_tensor.out", 0, out=1),
        kernel(CONV, 1, 2, out=3),
        kernel(CONV, 3, 4, out=5),
    ]
    return Method(values, steps, [0], [5], [512])


def test_scratch_lives_for_its_one_instruction(write):
    analysis = stored(write, convolutions(64))
    lives = {row.name: (row.first, row.last) for row in analysis.tensors}
    assert analysis.valid and lives["input_0"] == (0, 1)
    assert lives["quantized_conv2d_0/scratch"] == (2, 2)
    assert lives["quantized_conv2d_1/scratch"] == (3, 3)


@pytest.mark.parametrize("offset", [0, 192])
def test_scratch_over_a_result_or_an_operand_is_unsafe(write, offset):
    assert not stored(write, convolutions(offset)).valid


def test_a_cortex_m_program_is_checked_and_shrunk(run, write):
    path = write(pte(convolutions(480)), "m.pte")
    assert run("check", path, "--budget", 512).exit_code == 0
    found = report(run, "shrink", path, "-o", "new.pte")
    assert found["after_bytes"] == 128 + 64 + 128 and not found["verified"]
    checked = report(run, "verify", "new.pte")
    assert checked["valid"] and checked["arena"]["not_in_peak"] == ["the method allocator's pool"]


def test_a_transposed_convolution_has_two_scratch_tensors(write):
    values = [T(64, 0), T(64, 64), T(16, 0), T(16, 16), T(64, 128)]
    transposed = kernel("cortex_m::quantized_transpose_conv2d.out", 1, 2, 3, out=4)
    method = Method(values, [kernel(MM, 0, out=1), transposed], [0], [4], [192])
    assert stored(write, method).valid
    assert not stored(write, method._replace(values=[*values[:3], T(16, 0), values[4]])).valid


def test_an_older_kernel_without_scratch_keeps_its_operand(write):
    values = [T(64, 0), T(64, 64), T(64, 128)]
    method = Method(values, [kernel(MM, 0, out=1), kernel(CONV, 1, out=2)], [0], [2], [192])
    assert [row.last for row in stored(write, method).tensors] == [1, 2, 2]


def test_the_cortex_m_kernels_are_those_that_executorch_declares():
    package = pytest.importorskip("executorch.backends", reason="needs the extra 'executorch'")
    path = Path(next(iter(package.__path__)), "cortex_m", "ops", "operators.yaml")
    declared = {}
    for name, operands in re.findall(r"func: (\S+)\((.*), \*,", path.read_text()):
        declared[name] = count = operands.count("scratch")
        assert all("scratch" in each for each in operands.split(",")[::-1][:count])
    assert declared == kernels.CORTEX_M


@pytest.mark.parametrize(
    ("first", "second", "size"),
    [
        (MM, "aten::sin.out", 288),
        (MM, "cortex_m::quantized_activation.out", 512),
        ("cadence::quantized_linear.out", "aten::sin.out", 512),
    ],
)
def test_only_tested_kernels_write_in_place(run, write, first, second, size):
    """Cadence has its own kernels under the names of ExecuTorch's."""
    values = [T(16, 272), T(256, 0), T(256, 256), T(16, 0)]
    steps = [kernel(first, 0, out=1), kernel(second, 1, out=2), kernel(MM, 2, out=3)]
    path = write(pte(Method(values, steps, [0], [3], [512])), "m.pte")
    assert report(run, "shrink", path)["after_bytes"] == size


def test_a_copy_in_the_background_reads_its_operand_until_the_wait(write):
    values = [T(64, 0), T(64, 64), T(64, 128), T(64, 192), T(64, 128)]
    steps = [
        kernel(MM, 0, out=1),
        kernel(kernels.DMA_COPY, 1, out=2),
        kernel(MM, 0, out=3),
        kernel(kernels.DMA_WAIT, 2, out=4),
    ]
    analysis = stored(write, Method(values, steps, [0], [3, 4], [256]))
    assert analysis.valid and {row.name: row.last for row in analysis.tensors}["mm_0"] == 4


def block(name, content=b"", is_external=False):
    return pack("<16sIB11x", name, len(content), is_external) + content + bytes(-len(content) % 16)


def scratch_size(size):
    return block(b"scratch_size", pack("<I", size))


def stream(*scratch):
    """With one input and one output, as `arm_vela.py` writes it."""
    one = pack("<10i", 1, 1, 1, 1, 1, 1, 64, 1, 0, 1)
    ends = block(b"inputs", one), block(b"outputs", one), block(b"vela_end_stream")
    starts = block(b"vela_bin_stream"), block(b"cmd_data", b"COP1"), block(b"weight_data", b"123")
    return b"".join([*starts, *scratch, *ends])


def on_npu(*numbers, mode="Shared_Sram", name="forward"):
    """Calls a delegate for each of these pieces of data. It plans 128 bytes."""
    values = [T(64, 64 * (i % 2)) for i in range(len(numbers) + 1)]
    steps = [delegate(i, i + 1, number=i) for i in range(len(numbers))]
    delegates = [("EthosUBackend", number, f"--memory-mode={mode}") for number in numbers]
    return Method(values, steps, [0], [len(numbers)], [128], name, delegates)


@pytest.mark.parametrize("where", ["segment", "inline"])
def test_an_ethos_u_s_scratch_counts_against_the_budget(run, write, where):
    data = stream(scratch_size(300_000))
    path = write(pte(on_npu(0), **{where: data if where == "segment" else [data]}), "m.pte")
    for command in "check", "analyze", "shrink":
        assert run(command, path, "--budget", 300_128).exit_code == 0
        assert run(command, path, "--budget", 300_127).exit_code == 1
    assert "300,000 B) of scratch" in " ".join(run("analyze", path).stdout.split())
    assert report(run, "analyze", path)["arena"]["not_in_peak"] == ["the method allocator's pool"]


def test_growth_of_an_ethos_u_s_scratch_fails_the_gate(run, write):
    def check(scratch, *flags):
        path = write(pte(on_npu(0), segment=stream(scratch_size(scratch))), "m.pte")
        return run("check", path, "--baseline", path.with_name("base.json"), *flags)

    check(1024, "--update")
    assert [check(scratch).exit_code for scratch in (512, 1024, 1040)] == [0, 0, 1]
    assert check(1040, "--tolerance", 16).exit_code == 0
    assert "+16 B in the arena" in " ".join(check(1040, "--update").stdout.split())


def test_delegates_take_turns_at_the_scratch_unless_it_lies_in_their_data(run, write):
    def needed(*scratch):
        data = pte(on_npu(0, 1), on_npu(2, name="other"), inline=list(map(stream, scratch)))
        return report(run, "analyze", write(data, "m.pte"))["arena"]["as_is"]["needed_bytes"]

    assert needed(*map(scratch_size, (1024, 4096, 2048))) == 256 + 4096
    assert needed(*(block(b"scratch_data", bytes(n)) for n in (64, 128, 256))) == 256 + 448


@pytest.mark.parametrize(
    ("scratch", "mode", "says"),
    [
        (scratch_size(64), "Dedicated_Sram_384KB", "the Ethos-U's dedicated SRAM"),
        (scratch_size(64), "Ours", "the Ethos-U's dedicated SRAM"),
        (block(b"scratch_size", b"0" * 64, True), "Sram_Only", "delegate EthosUBackend"),
    ],
)
def test_what_an_ethos_u_does_not_state_is_listed(run, write, scratch, mode, says):
    path = write(pte(on_npu(0, mode=mode), segment=stream(scratch)), "m.pte")
    assert says in report(run, "analyze", path)["arena"]["not_in_peak"][0]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (stream(), "does not state its scratch"),
        (stream(scratch_size(0)), "too small for its inputs"),
        (stream(block(b"scratch_size", b"12")), "too short"),
        (stream(scratch_size(640), scratch_size(64)), "unexpected block 'scratch_size'"),
        (stream(scratch_size(64), block(b"more_scratch")), "unexpected block 'more_scratch'"),
        (stream(scratch_size(64))[:-32], "does not end"),
        (stream(scratch_size(64)) + bytes(8), "does not end"),
        (b"weights!", "does not end"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damaged_ethos_u_data_is_refused(run, write, data, says):
    result = run("check", write(pte(on_npu(0), segment=data), "m.pte"), "--budget", "1MiB")
    assert result.exit_code == 2 and says in " ".join(result.stderr.split())


def test_no_damage_to_ethos_u_data_makes_its_scratch_vanish(write):
    data, chance, refused = stream(scratch_size(0x01010101)), random.Random(0), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] = chance.choice([0, 1, 16, 128, 255])
        try:
            found = memplan.verify(memplan.load(write(pte(on_npu(0), segment=damaged), "m.pte")))
        except InputError:
            refused += 1
        else:
            usage = found.arena.as_is.usage
            assert usage.arena_bytes > 0x10000 or "delegate" in usage.not_counted[0]
    assert 0 < refused < len(data)
