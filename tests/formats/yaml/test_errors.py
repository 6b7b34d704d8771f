"""Every fault is reported once, where it is written, with its cause and a remedy."""

import pytest

from tests.formats.reading import faults_of

SOUND = """\
symbols: {n: 2, w: 4 * n}
layers: [fc]
pools: [{name: sram}]
inputs: [x0]
outputs: [y]
tensors:
  - {name: x0, dims: [n, w], dtype: int8, pool: sram}
  - repeat: n
    items:
      - {name: "x{i+1}", size: 16}
  - {name: y, dims: [4], view: {of: x2, start: 0}}
  - {name: g, size: 4, lifespan: forward}
  - {extend: g, exec_order: [fc.F, end]}
ops:
  - {name: a, reads: [x0], writes: [x1]}
  - {name: b, reads: [x1], writes: [x2]}
"""
SLIPS = [
    ("symbols:", "symbol:", "1:1", "Did you mean 'symbols'?"),
    ("{n: 2, w: 4 * n}", "[n, w]", "1:1", "not a mapping"),
    ("n: 2,", "n:2,", "1:11", "a space after the colon"),
    ("n: 2,", "n: two,", "1:11", "--set two=N"),
    ("n: 2,", "n: w,", "1:17", "circle: n -> w -> n"),
    ("n: 2, ", "", "1:11", "symbol 'n' is not set"),
    ("4 * n", "4 / n", "1:17", "Write '//'"),
    ("4 * n", "4 // (n - 2)", "1:17", "divides by zero"),
    ("layers:", "layer:", "2:1", "Did you mean 'layers'?"),
    ("[fc]", "[fc, fc]", "2:14", "duplicate layer 'fc'"),
    ("[fc]", "{fc: false}", "2:10", "not a mapping"),
    ("[{name: sram}]", "[sram]", "3:9", "not a mapping"),
    ("{name: sram}", "{capacity: 8}", "3:9", "a pool has no 'name'"),
    ("{name: sram}", "{name: sram, size: 8}", "3:22", "Did you mean 'capacity'?"),
    ("inputs:", "input:", "4:1", "Did you mean 'inputs'?"),
    ("inputs: [x0]", "inputs: [x_0]", "4:10", "Did you mean 'x0'?"),
    ("outputs: [y]", "outputs: yy", "5:1", "no tensor is named 'yy'"),
    ("tensors:", "tensor:", "6:1", "Did you mean 'tensors'?"),
    ("name: x0", "nme: x0", "7:6", "Did you mean 'name'?"),
    ("name: x0, ", "", "7:5", "has no 'name'"),
    ("dims: [n, w]", "dimensions: [n, w]", "7:16", "Did you mean 'dims'?"),
    ("dims: [n, w], ", "", "7:5", "neither 'dims' nor 'size'"),
    ("[n, w]", "[n, w], size: 2", "7:5", "both 'dims' and 'size'"),
    ("[n, w]", "[rows, cols]", "7:16", "--set rows=N --set cols=N"),
    ("[n, w]", "[n, -1]", "7:16", "leaves a dimension open"),
    ("[n, w]", "[n - 3]", "7:16", "'n - 3' is negative (-1)"),
    ("[n, w]", "[None, 3]", "7:16", "'None' is not a number"),
    ("[n, w]", "[[n], w]", "7:16", "a list is given where one value belongs"),
    ("[n, w]", "[end]", "7:16", "'end' has no value here"),
    ("int8", "itn8", "7:30", "Did you mean 'int8'?"),
    ("int8", "", "7:30", "the value is missing"),
    ("int8", "int8, DType: int8", "7:43", "duplicate key"),
    ("pool: sram", "pool: sran", "7:5", "Did you mean 'sram'?"),
    ("repeat: n", "repeat: m", "8:5", "symbol 'm' is not set"),
    ("repeat: n", "repeat: -1", "8:5", "negative"),
    ("items:", "item:", "9:5", "Did you mean 'items'?"),
    ('"x{i+1}"', '"x{j+1}"', "10:10", "'j' is not set (with i = 0)"),
    ('"x{i+1}"', "x{i+1}", "10:17", "in quotes"),
    ("size: 16", "size: 16 - 20 * i", "10:26", "negative (-4) (with i = 1)"),
    ("size: 16", "size: 16, when: big", "10:36", "symbol 'big' is not set"),
    ("size: 16", "size: 16, alignment: 0", "10:36", "value is 0"),
    ("size: 16", "size: NaN", "10:26", "not a number"),
    ("size: 16", "size: 1.2e7", "10:26", "exponent"),
    ("of: x2", "of: y", "11:5", "circle"),
    ("of: x2", "base: x2", "11:33", "Did you mean 'of'?"),
    ("start: 0", "start: 1", "11:5", "out of bounds"),
    ("forward", "forwrd", "12:24", "Did you mean 'forward'?"),
    ("forward", "forward, continuous: yes", "12:5", "'continuous', but no steps"),
    ("fc.F", "fc.X", "13:17", "unknown step 'fc.X'"),
    ("[fc.F, end]", "0-3", "13:17", "write [0, 3]"),
    ("[fc.F, end]", "end + 1", "13:17", "not a step of the window"),
    ("[fc.F, end]", "end // 2", "13:17", "not a step of the window"),
    ("extend: g,", "extend: g, size: 8,", "13:17", "'size' cannot go with 'extend'"),
    ("ops:", "operations:", "14:1", "Did you mean 'ops'?"),
    ("reads: [x0]", "in: [x0]", "15:15", "Did you mean 'reads'?"),
    ("reads: [x0]", "reads: x0, g", "15:26", "put the list in brackets"),
    ("reads: [x0]", "reads: [x00]", "15:5", "Did you mean 'x0'?"),
    ("writes: [x1]", "write: [x1]", "15:28", "Did you mean 'writes'?"),
    ("name: b,", "name: b, aliasing: reshap,", "16:15", "Did you mean 'reshape'?"),
]


@pytest.mark.parametrize(("sound", "slip", "place", "words"), SLIPS, ids=[s[1] for s in SLIPS])
def test_one_slip_gives_one_message(sound, slip, place, words):
    (fault,) = faults_of(SOUND.replace(sound, slip, 1))
    assert fault.startswith(f"{place}: ") and words in fault


def test_all_faults_come_in_one_run_in_order():
    faults = faults_of(
        """
        alignment: 0
        tensors:
          - {name: a, dims: [-4], dtype: flaot32, exec_order: 0, colour: red}
          - {name: a, size: 8, exec_order: 0}
          - {name: b, size: 8, exec_order: 0, view: nothing}
          - {name: c, size: 8}
          - {name: d, size: 8, exec_order: 0, view: a}
          - {extend: e, exec_order: 1}
          - {name: f, dims: [rows, given], exec_order: 0}
        """,
        symbols={"given": 1, "unheard": 1},
        keep=["z*"],
    )
    expected = [
        *("'unheard'", "'z*'", "1:1: alignment", "3:15: dims", "3:27: dtype", "3:58: unknown key"),
        *("4:6: duplicate tensor 'a', first declared at spec.yaml:3:5", "'nothing'"),
        *("6:5: 'c' has no 'exec_order'", "8:6: extend: no earlier", "9:15: dims: symbol 'rows'"),
    ]
    assert len(faults) == len(expected)
    assert all(words in fault for words, fault in zip(expected, faults, strict=True))


def test_a_fault_in_a_long_loop_does_not_hide_later_ones():
    faults = faults_of("""
        outputs: [t99999]
        tensors:
          - {repeat: 100000, items: [{name: "t{i}", size: 1, dtype: nope, exec_order: 0}]}
          - {name: z, size: -1, exec_order: 0}
    """)
    assert [fault.partition(" ")[0] for fault in faults] == ["3:54:", "4:15:"]


def test_a_repeat_that_forgets_its_variable():
    (fault,) = faults_of("tensors: [{repeat: 2, items: [{name: h, size: 1, exec_order: 0}]}]")
    assert '"h{i}"' in fault


def test_reading_stops_after_a_thousand_faults():
    assert len(faults_of("tensors:\n" + "- {name: a, size: -1}\n" * 600)) == 1000


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("# nothing\n", "1:1: the file holds nothing"),
        ("- a\n", "1:1: the file does not hold a mapping"),
        ("name: a\n", "1:1: the spec has no tensors"),
        ("tensors: a\n", "1:1: tensors: this is not a list"),
        ("name: a\nVersion: 2\nnew: 1\n", "2:1: the spec has version '2'"),
        ("name: a\n---\nname: b\n", "3:1: the file holds 2 YAML documents"),
        ("tensors:\n\t- a\n", "2:1: a tab is used as indentation"),
        ("```yaml\ntensors: []\n```\n", "1:1: the file holds a Markdown code fence"),
        ('// a note\n{\n"tensors": []}\n', "1:2: the file holds a // or /* comment"),
        ("name:\u00a0a\ntensors: []\n", "1:6: a no-break space"),
        ("name:a\ntensors: []\n", "1:6: a colon has no space"),
        ("name: a\n<<<<<<< HEAD\nb: 1\n=======\n", "2:1: the file holds the markers of a merge"),
        ("name: a\x07\n", "1:8: the file holds the control character '\\x07'"),
        ("tensors: [\n{name: a\n", "3:1: invalid YAML"),
        ("name: h{i}\n  size: n // 2\n", "2:7: invalid YAML"),
        ("tensors: *all\n", "1:10: alias '*all'"),
        ("tensors: &a [*a]\n", "1:14: alias '*a'"),
        ("tensors: !!python/object:os.system x\n", "1:10: tag"),
        ("tensors: [{<<: 1}]\n", "1:11: '<<' merges"),
        ("tensors: {[a]: 1}\n", "1:11: a key must be text"),
    ],
)
def test_whole_file_faults(text, start):
    (fault,) = faults_of(text)
    assert fault.startswith(start)


def test_a_repeated_key_points_at_the_second():
    (fault,) = faults_of("tensors:\n  a: {size: 9, exec_order: 0}\n  a: {size: 1, exec_order: 0}\n")
    assert fault.startswith("3:3: duplicate key 'a'")
