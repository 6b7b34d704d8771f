"""XLA's dumps. Those in `dumps/` are real: small JAX programs, compiled by the release named.

Each expected heap is what JAX's `memory_analysis().temp_size_in_bytes` gave for that program.
"""

import shutil
from pathlib import Path

import pytest

import memplan
from memplan.formats.registry import is_folder_input, looks_like_input

DUMPS = Path(__file__).parent / "dumps"
HEAPS = [
    ("cpu-0.10.2", "loop", 8216),
    ("cpu-0.10.2", "switch3", 65616),
    ("cpu-0.4.30", "loop", 8216),
    ("cpu-0.4.30", "switch3", 49184),
    ("gpu-0.10.2", "ring", 34840),
]
STEM = "module_0000.jit_loop.cpu_after_optimizations"
ASSIGNMENT, VALUES, RANGES, HLO = (
    f"{STEM}{ending}.txt"
    for ending in ("-buffer-assignment", "-buffer-assignment-values", "-live-range", "")
)


@pytest.fixture
def loop(tmp_path):
    """A copy of one module's files."""
    others = shutil.ignore_patterns("*switch3*")
    return shutil.copytree(DUMPS / "cpu-0.10.2", tmp_path / "dump", ignore=others)


def by_name(report):
    return {tensor["name"]: tensor for tensor in report["tensors"]}


def codes(report):
    return {diagnostic["code"] for diagnostic in report["diagnostics"]}


def one_file(values, heap=256, properties="preallocated-temp"):
    """A dump of one heap. A value is (name, offset, first, last, opcode, readers), of 64 bytes."""
    lines = ["BufferAssignment:", f"allocation 0: 0x7f00, size {heap}, {properties}:"]
    lines += [f" value: <0 {v[0]} @0> (size=64,offset={v[1]}): f32[16]{{0}}" for v in values]
    lines += ["", f"Total bytes used: {heap} (256B)", "", "Used values:"]
    for name, *_, opcode, readers in values:
        lines += [f"<0 {name} @0>", " positions:", f"  {name}", " uses:"]
        lines += [f"  {reader}, operand 0" for reader in readers]
        metadata = r'metadata={op_name="gr\303\266\303\237e/\"q\"\033[2J"}'
        lines.append(f" from instruction:%{name} = f32[16]{{0}} {opcode}(%x), {metadata}")
    lines += ["HloLiveRange (max 9):", "  BufferLiveRange:"]
    lines += [f"    {v[0]}{{}}:{v[2]}-{v[3]}" for v in values]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(("folder", "module", "heap"), HEAPS)
def test_xlas_own_layout_is_safe_and_has_xlas_size(report, folder, module, heap):
    own = report("verify", DUMPS / folder, "--module", module)
    assert (own["peak_bytes"], own["valid"]) == (heap, True)
    assert "assumed-sharing" not in codes(own)
    best = report("analyze", DUMPS / folder, "--module", module)
    assert best["valid"]
    assert best["peak_bytes"] <= heap == best["arena"]["as_is"]["peak_bytes"]


def test_a_loops_state_stays_in_one_place_and_is_free_in_between(report, loop):
    tensors = by_name(report("analyze", loop))
    state = ["ynn_fusion.4", "arg_tuple.3{1}", "arg_tuple.1{1}", "ynn_fusion", "while.5{1}"]
    assert len({tensors[name]["offset"] for name in state}) == 1
    assert [name for name in state if not tensors[name]["shares"]] == ["ynn_fusion.4"]
    assert tensors["ynn_fusion.2"]["offset"] == tensors["ynn_fusion"]["offset"]
    assert tensors["ynn_fusion.2"]["shares"] is None  # it only borrows the bytes
    assert tensors["wrapped_tanh"]["module"].endswith("/tanh")
    assert tensors["arg_tuple.1{1}"]["module"] == tensors["ynn_fusion.4"]["module"] != ""


def test_all_branches_leave_their_result_in_one_place():
    spec = memplan.load(DUMPS / "cpu-0.4.30", module="switch3")
    parents = {tensor.name: tensor.in_place for tensor in spec.tensors}
    [result] = [name for name in parents if name.startswith("conditional") and name.endswith("{0}")]
    chain = [result]
    while parents[chain[-1]]:
        chain.append(parents[chain[-1]])
    assert len(chain) >= 4  # the conditional, and a value from each of its three branches


def test_everything_outside_the_heap_is_unmanaged(report, loop):
    found = report("analyze", loop)
    assert by_name(found)["x.1"]["offset"] is None
    assert found["unmanaged_bytes"] == 2 * 4096 + 4 + 4 * 4  # parameters, the output, constants


def test_each_memory_space_is_a_pool(report):
    pools = report("verify", DUMPS / "gpu-0.10.2")["pools"]
    assert {p["name"]: p["peak_bytes"] for p in pools} == {"temp": 2072, "temp-color1": 32768}
    report("check", DUMPS / "gpu-0.10.2", "--budget", 34840)
    report("check", DUMPS / "gpu-0.10.2", "--budget", 34839, status=1)
    report("check", DUMPS / "gpu-0.10.2", "--budget", "temp-color1=32767", status=1)


@pytest.mark.parametrize(
    ("folder", "alignment"), [("cpu-0.10.2", 64), ("cpu-0.4.30", 16), ("gpu-0.10.2", 256)]
)
def test_the_alignment_is_the_back_ends(folder, alignment):
    spec = memplan.load(DUMPS / folder, module="ring" if "gpu" in folder else "switch3")
    assert spec.pools[0].alignment == alignment


def test_the_assignment_alone_finds_its_siblings(report, loop):
    assert report("verify", loop / ASSIGNMENT) == report("verify", loop)


@pytest.mark.parametrize("missing", [[HLO], [VALUES], [HLO, VALUES]])
def test_without_evidence_sharing_is_assumed_and_no_plan_is_smaller(report, loop, missing):
    informed = report("analyze", loop)["peak_bytes"]
    for name in missing:
        (loop / name).unlink()
    own = report("verify", loop)
    assert (own["peak_bytes"], "assumed-sharing" in codes(own)) == (8216, True)
    tensors = by_name(best := report("analyze", loop))
    assert tensors["arg_tuple.1{1}"]["offset"] == tensors["ynn_fusion"]["offset"]
    assert best["peak_bytes"] >= informed


@pytest.mark.parametrize(
    ("second", "readers", "status", "warns"),
    [
        (("b", 0, 2, 3, "tanh", []), ["b"], 0, False),
        (("b", 0, 2, 3, "dot", []), ["b"], 0, True),
        (("b", 0, 2, 3, "tanh", []), ["c"], 0, True),
        (("b", 0, 1, 3, "tanh", []), ["b"], 1, False),
        (("b", 32, 2, 3, "tanh", []), ["b"], 1, False),
    ],
)
def test_only_a_last_reader_may_write_over_its_operand(
    report, write, second, readers, status, warns
):
    path = write(one_file([("a", 0, 0, 2, "exponential", readers), second]), "dump.txt")
    assert ("assumed-sharing" in codes(report("verify", path, status=status))) == warns


def test_bytes_above_the_highest_value_count(report, write):
    path = write(one_file([("a", 0, 0, 2, "tanh", [])], heap=4096), "dump.txt")
    assert report("verify", path)["peak_bytes"] == report("analyze", path)["peak_bytes"] == 4096


def test_a_program_may_have_no_heap(report, write):
    path = write(one_file([("a", 0, 0, 2, "tanh", [])], 64, "maybe-live-out"), "dump.txt")
    assert report("verify", path)["peak_bytes"] == 0


def test_an_operations_name_is_unescaped_and_stays_text(run, report, write):
    path = write(one_file([("a", 0, 0, 2, "tanh", [])], heap=64), "dump.txt")
    assert by_name(report("analyze", path))["a"]["module"] == 'größe/"q"\x1b[2J'
    shown = run("analyze", path).stdout
    assert ("größe" in shown, "\x1b[2J" in shown) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_read_alike(report, loop, encoding):
    clean = report("verify", loop)
    for path in loop.iterdir():
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert report("verify", loop / ASSIGNMENT) == clean


def test_several_modules_are_listed_by_their_heaps(run):
    result = run("analyze", DUMPS / "cpu-0.10.2")
    assert result.exit_code == 2
    assert "jit_switch3 (64.08 KiB) and jit_loop (8.02 KiB)" in " ".join(result.stderr.split())


@pytest.mark.parametrize("pattern", ["loop", "jit_loop", "*oo*", "module_0000.*"])
def test_a_pattern_picks_one(pattern):
    assert memplan.load(DUMPS / "cpu-0.10.2", module=pattern).name == "jit_loop"


def test_two_compilations_of_one_function_go_by_their_numbers(run, loop):
    for path in list(loop.iterdir()):
        shutil.copy(path, loop / path.name.replace("0000.jit_loop", "0007.jit_loop.cl_123"))
    assert "module_0007.jit_loop (" in run("analyze", loop, "--module", "loop").stderr
    assert run("analyze", loop, "--module", "module_0007.jit_loop").exit_code == 0


def test_a_module_that_matches_nothing_is_refused(run, loop, examples):
    assert "matches none" in run("analyze", loop, "--module", "step").stderr
    assert "--module is for" in run("analyze", examples / "first.yaml", "--module", "a").stderr


@pytest.mark.parametrize("name", [ASSIGNMENT, VALUES, RANGES])
def test_a_file_that_is_cut_short_never_gives_another_figure(loop, name):
    whole, refusals = (loop / name).read_bytes(), 0
    for length in range(1, len(whole), len(whole) // 20):
        (loop / name).write_bytes(whole[:length])
        try:
            found = memplan.verify(memplan.load(loop))
        except memplan.InputError as error:
            refusals += "dump again" in str(error)
        else:
            assert (found.peak_bytes, found.valid) == (8216, True)
    assert refusals > 5


def test_a_dump_without_live_ranges_names_the_file_and_the_flag(run, loop):
    (loop / RANGES).unlink()
    result = run("analyze", loop)
    assert result.exit_code == 2
    assert RANGES in result.stderr
    assert "--xla_dump_buffer_assignment_analysis" in result.stderr


def test_near_misses_get_the_remedy(run, loop, write):
    write(b"\n\x05\n\x03jit\xff\x00", "module_0000.jit_loop.hlo.pb")
    assert "--xla_dump_hlo_as_text" in run("analyze", "module_0000.jit_loop.hlo.pb").stderr
    assert "--xla_dump_hlo_as_text" in run("analyze", loop / HLO).stderr
    assert "dump's folder" in run("analyze", loop / RANGES).stderr
    (loop / ASSIGNMENT).unlink()
    assert "--xla_dump_hlo_as_text" in run("analyze", loop).stderr


@pytest.mark.parametrize(("given", "output"), [("", HLO), (ASSIGNMENT, RANGES)])
def test_no_output_overwrites_a_file_of_the_dump(run, loop, given, output):
    before = (loop / output).read_bytes()
    assert "overwrite an input" in run("analyze", loop / given, "-o", loop / output).stderr
    assert (loop / output).read_bytes() == before
    for _ in range(2):
        assert run("analyze", loop, "-o", loop / "report.json").exit_code == 0


def test_only_a_dumps_folder_is_an_input(loop, write):
    assert is_folder_input(loop)
    assert not is_folder_input(loop.parent)
    assert [path.name for path in loop.iterdir() if looks_like_input(path)] == [ASSIGNMENT]
    assert not looks_like_input(write("int main() {}", "main.c"))


def test_check_and_diff_use_xlas_layout_and_record_the_module(run, report, write, tmp_path):
    shutil.copytree(DUMPS / "cpu-0.4.30", tmp_path / "dump")
    write("baseline: b.json\ntargets: [{path: dump, module: switch3}]", "memplan.yaml")
    assert run("check", "--update").exit_code == 0
    assert '"module": "switch3"' in (tmp_path / "b.json").read_text()
    shutil.rmtree(tmp_path / "dump")
    shutil.copytree(DUMPS / "cpu-0.10.2", tmp_path / "dump")
    assert report("check", status=1)["targets"][0]["peak_bytes"] == 65616
    changed = report("diff", DUMPS / "cpu-0.4.30", "dump", "--module", "switch3")
    assert changed["new"]["peak_bytes"] - changed["old"]["peak_bytes"] == 65616 - 49184


def test_no_other_planner_takes_over_xlas_offsets(report, loop):
    [compared] = report("compare", loop, "--planner", "tflm", "--planner", "iree")["inputs"]
    peaks = {row["planner"]: row["peak_bytes"] for row in compared["results"]}
    assert peaks["stored"] == 8216 < 3 * 4096 < min(peaks["tflm"], peaks["iree"])


def test_an_exported_dump_keeps_xlas_layout_and_it_runs_clean(run, report, loop):
    assert run("export", loop, "-o", "spec.yaml").exit_code == 0
    assert report("verify", "spec.yaml")["peak_bytes"] == 8216
    assert run("simulate", loop, "--planner", "stored").exit_code == 0


def test_no_report_offers_to_write_a_plan_into_a_dump(run, loop):
    for command in ("analyze", "check"):
        shown = run(command, loop, "--budget", 8200).stdout
        assert "XLA's" in shown
        assert "export" not in shown
        assert "''" not in shown


@pytest.mark.parametrize("command", ["analyze", "check"])
def test_a_budget_is_not_held_against_a_window_of_the_heap(command, run, loop):
    result = run(command, loop, "--window", "0:0", "--budget", 1)
    assert result.exit_code == 2 and "the arena must hold every step" in result.stderr
