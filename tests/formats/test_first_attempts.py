"""What people write before they have read the reference."""

import pytest

import memplan
from memplan.core.errors import Fault, Place, without_repeats
from tests.formats.reading import exported, faults_of, meaning, spec_of


def test_other_names_of_keys_mean_the_same():
    guessed = """
        inputs: [x]
        tensors: [{name: x, Shape: [4, 8]}, {name: y, bytes: 8}, {name: z, shape: null, size: 4}]
        operators: [{inputs: [x], output: y}, {input: y, outputs: [z]}]
    """
    proper = """
        inputs: [x]
        tensors: [{name: x, dims: [4, 8]}, {name: y, size: 8}, {name: z, size: 4}]
        ops: [{reads: [x], writes: [y]}, {reads: [y], writes: [z]}]
    """
    assert meaning(spec_of(guessed)) == meaning(spec_of(proper))


def test_first_and_last_include_both_ends():
    spec = "tensors: {a: {size: 10, first: 0, last: 1}, b: {size: 20, first: 1, last: end}}"
    assert memplan.analyze(spec_of(spec)).peak_bytes == 30
    for header in ("name,first,last,size", "Tensor,First use,Last use,Bytes"):
        trace = spec_of(f"{header}\na,0,1,10\nb,1,2,20\n", "t.csv")
        assert memplan.analyze(trace).peak_bytes == 30


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("shape: [1], dims: [9], exec_order: 0", "'dims' means the same as 'shape'"),
        ("size: 9, bytes: 1, exec_order: 0", "'bytes' means the same as 'size'"),
        ("shape: [1], size: 9, exec_order: 0", "both 'dims' and 'size'"),
        ("shape: [2, oops!], exec_order: 0", "shape: 'oops!'"),
        ("size: 1, first: 0, last: 1, exec_order: 5", "in one way"),
        ("size: 1, first: 0", "only one of"),
        ("size: 1, first: 3, last: 2", "before its 'first'"),
        ("size: 1, first: '1, 2', last: 2", "not one step"),
        ("size: 1, lifespan: persistent", "write 'lifespan: max'"),
        ("size: 1, lifespan: Constant", "write 'lifespan: unmanaged'"),
        ("size: 1, lifespan: activation, exec_order: 0", "Leave 'lifespan' out"),
        ("size: 1, persistent: true", "write 'lifespan: max'"),
        ("size: 1, lifetime: [0, 3]", "'first: 2, last: 5'"),
    ],
)
def test_what_could_mean_two_things_gets_one_message(keys, says):
    (fault,) = faults_of(f"tensors: [{{name: a, {keys}}}]")
    assert says in fault


def test_roles_and_types_are_the_users_own_and_survive_an_export():
    text = """
        inputs: [x]
        tensors: {k: {size: 64, lifespan: max, role: KV cache}, x: {size: 8, role: "a: b"}}
        ops: [{type: Attention, inputs: [x, k]}]
    """
    analysis = memplan.analyze(spec_of(text))
    assert [share.role for share in analysis.by_role] == ["kv_cache", "a:_b"]
    assert meaning(spec_of(exported(analysis, "yaml"))) == meaning(analysis.spec)


def test_nntrainers_quantized_types_say_what_they_leave_out():
    spec = spec_of("tensors: [{name: w, dims: [4], dtype: QINT8, exec_order: 0}]")
    assert [note.code for note in spec.notes] == ["scales-not-counted"]


def test_the_usual_headings_win_over_the_others_with_a_warning():
    spec = spec_of("id,lower,upper,size,last,bytes\na,0,4,10,1,40\n", "t.csv")
    assert (spec.tensors[0].orders, spec.tensors[0].size) == ((0, 3), 10)
    assert [note.code for note in spec.notes] == ["ignored-column"] * 2


def test_a_reports_table_reads_back_as_its_buffers(run, write):
    spec = """tensors:
      - {name: w, size: 999, lifespan: unmanaged}
      - {name: x, size: 10, pad_to: 64, exec_order: 0}
      - {name: big, size: 100, in_place: x, exec_order: [0, 2]}
      - {name: y, size: 20, pad_to: 32, exec_order: 2}
    """
    write(spec, "spec.yaml")
    table = run("analyze", "spec.yaml", "--format", "csv").stdout
    assert memplan.analyze(spec_of(table, "t.csv")).peak_bytes == 128 + 32


@pytest.mark.parametrize(
    ("name", "head", "row", "last"),
    [
        ("s.yaml", "tensors:", "- {name: t#, size: 1, lifespan: static}", "- {name: z, size: -1}"),
        ("s.yaml", "tensors:", "- {name: t#, size: 1}", "- {name: z, size: -1}"),
        ("t.csv", "id,lower,upper,size", "t#,#,#,8", "z,0,1,-1"),
    ],
)
def test_a_repeated_mistake_is_given_once_and_hides_no_other(run, write, name, head, row, last):
    write("\n".join([head, *(row.replace("#", str(i)) for i in range(200)), last]), name)
    errors = run("analyze", name).stderr
    assert errors.count("error:") == 2 and "occurs 200 times" in errors and ":202:" in errors


def test_repeats_are_told_apart_by_name_and_line():
    faults = [Fault(f"'{n}' is odd", "Fix it.", Place("f", i)) for i, n in enumerate("aba", 1)]
    (merged,) = without_repeats(faults)
    assert merged.remedy == "Fix it. This mistake occurs 3 times: also 'b' on line 2 and line 3."
