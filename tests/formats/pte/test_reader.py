"""What is inferred from an ExecuTorch program, and what is refused. None of it needs PyTorch."""

import json
import random
import subprocess
import sys

import pytest

import memplan
from memplan.core.errors import InputError
from memplan.formats.pte import kernels
from memplan.targets.executorch import interpreter

pytest.importorskip("flatbuffers", reason="needs the extra 'tflite' to build the programs")

from tests.formats.programs import Method, T, delegate, jump, kernel, move, pte

MM, SIN = "aten::mm.out", "aten::sin.out"
CHAIN = Method(
    [T(64, 0), T(128, 64), T(128, 192), T(16, 320)],
    [kernel(MM, 0, out=1), kernel(SIN, 1, out=2), kernel(MM, 2, out=3)],
    [0],
    [3],
    [336],
)


pytestmark = pytest.mark.usefixtures("without_executorch")


@pytest.fixture
def rows(write):
    def stored(*methods):
        analysis = memplan.verify(memplan.load(write(pte(*methods), "m.pte")))
        assert analysis.valid
        return {row.name: (row.first, row.last) for row in analysis.tensors}

    return stored


def report(run, *arguments):
    return json.loads(run(*arguments, "--format", "json").stdout)


def test_a_value_that_nothing_writes_is_a_view_of_the_last_one_there(rows):
    values = [T(64, 0), T(64, 64), T(64, 0), T(64, 0), T(64, 128), T(64, 64)]
    steps = [kernel(MM, 0, out=1), kernel(MM, 1, out=2), kernel(MM, 2, out=4)]
    found = rows(Method(values, [*steps, kernel(MM, 3, 4, out=5)], [0], [5], [192]))
    assert found == {
        "input_0": (0, 1),
        "mm_0": (1, 2),
        "mm_1": (2, 4),
        "mm_2": (3, 4),
        "mm_3": (4, 4),
    }


@pytest.mark.parametrize("inputs", [[2], []])
def test_state_lives_throughout_even_if_only_a_view_of_it_is_read(rows, inputs):
    values = [T(64, 0), None, T(64, 64), T(64, 0), T(64, 128), T(64, 192)]
    steps = [kernel(MM, *inputs, 3, out=4), kernel(MM, 4, out=5)]
    assert [
        life
        for name, life in rows(Method(values, steps, inputs, [5], [256])).items()
        if "state" in name
    ] == [(0, 2)]


def test_a_delegate_s_argument_that_may_be_a_view_stays_with_its_base(rows):
    values = [T(64, 0), T(64, 64), T(64, 128), T(64, 64), T(64, 0)]
    steps = [kernel(MM, 0, out=1), kernel(MM, 0, out=2), delegate(2, 3, 4)]
    assert rows(Method(values, steps, [0], [4], [192]))["mm_0"] == (1, 3)


def test_the_arms_of_a_branch_may_share_bytes_but_nothing_else_may(rows, run, write):
    def branching(offset):
        values = [T(64, 128), None, T(64, 192), T(64, 0), T(64, 0), T(64, 64), T(64, offset)]
        then, otherwise = (
            [kernel(MM, 0, out=3), move(3, 2)],
            [kernel(MM, 0, out=4), kernel(MM, 4, out=5), move(5, 2)],
        )
        steps = [jump(1, 4), *then, jump(1, 7), *otherwise, kernel(MM, 2, out=6)]
        return Method(values, steps, [0], [6], [256])

    assert rows(branching(128))["mm_0"] == (2, 8)
    for offset in 0, 64:
        assert run("verify", write(pte(branching(offset)), "m.pte")).exit_code == 1


@pytest.mark.parametrize(
    ("name", "status", "says"),
    [(SIN, 0, ""), (MM, 1, "overlap"), ("npu::f.out", 0, "aliased-plan")],
)
def test_a_result_over_its_operand_is_judged_by_the_kernel(run, write, name, status, says):
    values = [T(64, 0), T(64, 64), T(64, 64)]
    method = Method(values, [kernel(MM, 0, out=1), kernel(name, 1, out=2)], [0], [2], [128])
    result = run("verify", write(pte(method), "m.pte"))
    assert result.exit_code == status and says in result.stdout


def test_a_result_over_an_operand_that_is_needed_again_is_unsafe(run, write):
    values = [T(64, 0), T(64, 64), T(64, 64), T(64, 0)]
    steps = [kernel(MM, 0, out=1), kernel(SIN, 1, out=2), kernel(MM, 1, 2, out=3)]
    path = write(pte(Method(values, steps, [0], [3], [128])), "m.pte")
    assert run("verify", path).exit_code == run("check", path, "--budget", "1MiB").exit_code == 1
    assert "own plan is unsafe" in run("shrink", path, "-o", "new.pte").stderr
    assert run("export", path, "-o", "new.pte").exit_code and not path.with_name("new.pte").exists()


def test_what_an_inner_loop_reads_lives_to_that_loop_s_end(rows):
    values = [T(64, 0), T(64, 64), T(64, 128), T(64, 192), T(64, 256), None]
    inner = [kernel(MM, 1, out=2), kernel(MM, 2, out=3), jump(5, 1)]
    steps = [kernel(MM, 0, out=1), *inner, kernel(MM, 0, out=4), jump(5, 0)]
    found = rows(Method(values, steps, [0], [4], [320]))
    assert found["mm_1"][1] < found["mm_0"][1] < found["mm_3"][0]


@pytest.mark.parametrize(("read", "status"), [(4, 0), (3, 1)])
def test_a_loop_may_fill_the_bytes_of_what_was_last_read_just_before_it(run, write, read, status):
    values = [T(64, 128), None, T(64, 192), T(64, 64), T(64, 256), T(64, 0), T(64, 0), T(64, 64)]
    before = [kernel(MM, 0, out=3), kernel(MM, 3, out=4)]
    loop = [(1, kernels.COPY_ROW, [7, read, 1]), jump(1, 2)]
    arms = [jump(1, 8), kernel(MM, 7, out=5), move(5, 2), jump(1, 10), kernel(MM, 7, out=6)]
    method = Method(values, [*before, *loop, *arms, move(6, 2)], [0], [2], [320])
    assert run("verify", write(pte(method), "m.pte")).exit_code == status


def test_shrink_writes_in_place_within_a_loop(run, write):
    looping = CHAIN._replace(
        values=[*CHAIN.values, None], instructions=[*CHAIN.instructions, jump(4, 0)]
    )
    assert report(run, "shrink", write(pte(looping), "m.pte"))["after_bytes"] == 64 + 128 + 16


def test_loops_nest_only_so_deep(run, write):
    deep = CHAIN._replace(
        values=[*CHAIN.values, None], instructions=[*CHAIN.instructions, *[jump(4, 0)] * 2000]
    )
    result = run("analyze", write(pte(deep), "m.pte"))
    assert result.exit_code == 2 and "nest too deeply" in result.stderr


def test_check_gates_what_the_file_asks_for_and_not_what_it_could(run, write):
    path = write(pte(CHAIN._replace(sizes=[400])), "m.pte")
    assert [run("check", path, "--budget", size).exit_code for size in (400, 399)] == [0, 1]
    assert run("check", path, "--budget", 400, "--reserve", 1).exit_code == 1
    assert "fit once exported" in run("analyze", path, "--budget", 320).stdout
    assert "cannot fit" in run("analyze", path, "--budget", 319).stdout


def test_a_budget_holds_all_methods_and_memories_unless_it_names_one(run, write):
    other = CHAIN._replace(name="decode", values=[*CHAIN.values[:3], T(16, 0, 2)], sizes=[320, 32])
    path = write(pte(CHAIN, other), "m.pte")
    assert report(run, "analyze", path)["arena"]["as_is"]["needed_bytes"] == 688
    for fits, fails in (
        ("688", "687"),
        ("forward=336", "forward=335"),
        ("decode:2=32", "decode:2=31"),
    ):
        assert run("check", path, "--budget", fits).exit_code == 0
        result = run("check", path, "--budget", fails)
        assert result.exit_code == 1 and result.stdout.count("[over-budget]") == 1


def test_state_at_one_place_in_two_methods_stays_there(run, write):
    values = [T(64, 512), T(64, 0), T(64, 256)]
    method = Method(values, [kernel(MM, 0, 1, out=2)], [1], [2], [576])
    assert report(run, "analyze", write(pte(method), "m.pte"))["peak_bytes"] == 192
    found = report(run, "analyze", write(pte(method, method._replace(name="default")), "m.pte"))
    assert [(row["pool"], row["offset"]) for row in found["tensors"] if "state" in row["name"]] == [
        ("forward", 512),
        ("default", 512),
    ]


def test_a_passed_check_says_what_it_leaves_out(run, write):
    method = CHAIN._replace(instructions=[*CHAIN.instructions[:2], delegate(2, 3)])
    result = run("check", write(pte(method), "m.pte"), "--budget", 336)
    assert result.exit_code == 0 and "delegate SomeNpu" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("name", "operand", "is_noted"),
    [
        ("aten::permute_copy.out", 0, True),
        ("aten::permute_copy.out", 1, False),
        ("aten::full.out", 0, False),
        ("aten::rand.out", 0, False),
        ("quantized_decomposed::dequantize_per_tensor.out", 0, False),
    ],
)
def test_work_on_constants_is_noted_if_executorch_can_fold_it(run, write, name, operand, is_noted):
    values = [T(1024, None, data=1), T(64, 2048), T(1024, 0), T(1024, 1024), T(64, 0)]
    steps = [kernel(name, operand, out=2), kernel(SIN, 2, out=3), kernel(MM, 1, 3, out=4)]
    found = report(run, "analyze", write(pte(Method(values, steps, [1], [4], [2112])), "m.pte"))
    notes = [each["tensors"] for each in found["diagnostics"] if each["code"] == "constant-work"]
    assert notes == ([["permute_copy_0", "sin_0"]] if is_noted else [])


def test_compare_shows_the_stored_plan(run, write):
    (found,) = report(run, "compare", write(pte(CHAIN), "m.pte"))["inputs"]
    peaks = {result["planner"]: result["peak_bytes"] for result in found["results"]}
    assert (peaks["stored"], peaks["best"]) == (336, 320)


def test_shrink_writes_a_program_that_keeps_its_segments_aligned(run, write):
    weights = random.Random(0).randbytes(100_000)
    path = write(pte(CHAIN, segment=weights), "m.pte")
    found = report(run, "shrink", path, "-o", "new.pte")
    assert [(step["name"], step["bytes"]) for step in found["steps"]] == [
        ("plan", 320),
        ("alias", 208),
    ]
    assert not found["verified"] and "not installed" in found["checks"]
    data = path.with_name("new.pte").read_bytes()
    base = int.from_bytes(data[24:32], "little")
    assert data[base:] == weights and base % 128 == 0
    assert run("check", "new.pte", "--budget", 208).exit_code == 0
    again = report(run, "shrink", "new.pte", "-o", "same.pte")
    assert not again["steps"] and not again["verified"]
    assert path.with_name("same.pte").read_bytes() == data
    assert (
        run("export", "-", "--to", "pte", "--alias", stdin=path.read_bytes()).stdout_bytes == data
    )


def test_a_comparison_that_cannot_be_made_gives_its_own_cause(run, write, monkeypatch, tmp_path):
    path = write(pte(CHAIN), "m.pte")
    monkeypatch.setattr(interpreter, "find_spec", lambda name: True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    result = run("shrink", path)
    assert result.exit_code == 0 and "cannot be started: No such" in " ".join(result.stdout.split())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    result = run("shrink", path)
    assert result.exit_code == 2 and "TMPDIR" in result.stderr


def test_offsets_past_four_gigabytes_are_read_and_written(run, write):
    big = 2**32 + 64
    values = [T(big, 0), T(big, 2 * big), T(64, 4 * big)]
    method = Method(values, [kernel(MM, 0, out=1), kernel(MM, 1, out=2)], [0], [2], [4 * big + 64])
    assert run("export", write(pte(method), "m.pte"), "-o", "new.pte", "--reuse-io").exit_code == 0
    found = report(run, "verify", "new.pte")
    assert found["valid"] and found["arena"]["needed_bytes"] == 2 * big


def test_a_tensor_that_nothing_uses_still_fits_its_memory(run, write):
    method = CHAIN._replace(values=[*CHAIN.values, T(320, 336)], sizes=[656])
    assert run("export", write(pte(method), "m.pte"), "-o", "new.pte").exit_code == 0
    assert report(run, "verify", "new.pte")["arena"]["needed_bytes"] == 320


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_are_never_in_memory(write):
    head = pte(CHAIN, segment=b"", segment_bytes=2**28)
    with write(head, "big.pte").open("r+b") as file:
        file.truncate(len(head) + 2**28)
    code = f"""if True:
        import memplan, sys
        sys.modules["torch"] = sys.modules["executorch"] = None
        assert memplan.shrink({file.name!r}, "/dev/null").after_bytes == 208
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 128 * 1024


def changed(**fields):
    return pte(CHAIN._replace(values=[*CHAIN.values[:3], CHAIN.values[3]._replace(**fields)]))


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (pte(CHAIN)[:200], "truncated"),
        (pte(CHAIN)[:-1], "truncated"),
        (pte(CHAIN).replace(b"ET12", b"ET13"), "schema ET13"),
        (pte(CHAIN, version=1), "schema version 1"),
        (b"tensors: []", "not an ExecuTorch program"),
        (changed(dynamism=2), "no upper bound"),
        (changed(type=99), "element type 99"),
        (changed(memory=2), "a memory that the method lacks"),
        (changed(offset=336), "will not load"),
        (pte(CHAIN._replace(outputs=[9])), "a value that it lacks"),
        (pte(CHAIN._replace(instructions=[(9, 0, 0)])), "instruction of kind 9"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_program_gets_a_message(run, write, data, says):
    result = run("verify", write(data, "m.pte"))
    assert result.exit_code == 2 and says in " ".join(result.stderr.split())


def test_no_damage_gives_a_traceback(write):
    steps = [*CHAIN.instructions, move(1, 3), delegate(2, 3), jump(0, 1)]
    data, chance = pte(CHAIN._replace(instructions=steps)), random.Random(0)
    refused = 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice([0, 1, 2, 4, 5, 128, 255])
        try:
            memplan.shrink(write(bytes(damaged), "m.pte")).data  # noqa: B018
        except InputError:
            refused += 1
    assert 0 < refused < 600
