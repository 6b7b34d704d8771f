"""Traces in MiniMalloc's and OmniMalloc's dialects, as spreadsheets save them."""

import pytest

from tests.formats.reading import faults_of, meaning, spec_of

CLEAN = "id,lower,upper,size\ncaf\u00e9,0,2,4096\nb,1,3,32\nc,2,5,8\n"


def trace(text, name="t.csv"):
    return spec_of(text if isinstance(text, bytes) else text.encode(), name)


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", "  ", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",\n", "\n,,,\n")),
        "Buffers of id and size\nsaved,2024\n\n" + CLEAN,
        "sep=,\n" + CLEAN + "# a remark, at the end\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("id,lower,upper,size", '"Buffer ID", Begin ,UPPER,Size (bytes)'),
        CLEAN.replace("id,", "# name,"),
        CLEAN.replace("0", "\uff10"),
        CLEAN.replace("32\n", "32,,\n"),
        *(CLEAN.replace("4096", n) for n in ("4 KiB", "0x1000", "4_096", "4096.0", "4.096E+03")),
        'size,note,end,start,id,hint\n4096,"two\nlines",1,0,caf\u00e9,-1\n32,,2,1,b,\n8,,4,2,c,0\n',
    ],
)
def test_the_same_trace_however_it_is_saved(text):
    assert meaning(trace(text)) == meaning(trace(CLEAN))


def test_upper_is_exclusive():
    assert [t.orders for t in trace(CLEAN + "d,7,8,1").tensors] == [(0, 1), (1, 2), (2, 4), (7,)]


def test_optional_columns():
    spec = trace(
        "id,lower,upper,size,alignment,offset,pool,gaps\na,0,9,8,4,0,x,2-3\nb,0,1,8,,,y,\n"
    )
    assert [(t.alignment, t.offset, t.pools) for t in spec.tensors] == [
        (4, 0, ("x",)),
        (None, None, ("y",)),
    ]
    assert [t.gaps for t in spec.tensors] == [((2, 2, 0, 0),), ()] and not spec.notes


def test_offsets_count_from_the_pools_base():
    spec = trace("# pool_offset=4096\r\nid,lower,upper,size,offset,kind\r\n0,0,1,8,16,INPUT\r\n")
    assert spec.tensors[0].offset == 16
    assert [note.code for note in spec.notes] == ["pool-offset"]


def test_what_may_be_a_slip_gets_a_warning():
    spec = trace("id,lower,upper,size,ofset\n#a,0,1,8,16\n")
    assert [note.code for note in spec.notes] == ["ignored-column", "commented-row"]


def test_a_buffer_may_be_called_sum():
    assert len(trace("id,lower,upper,size\na,0,3,8\nb,1,3,8\nsum,2,4,16\n").tensors) == 3


def test_the_format_of_standard_input_is_recognized():
    assert meaning(trace(CLEAN, "<stdin>")) == meaning(trace(CLEAN))
    text = "# id, lower, size\ntensors: [{name: a, size: 1, exec_order: 0}]\n"
    assert trace(text, "<stdin>").tensors[0].name == "a"


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("a,0,1,8\n", "1:1: no header row"),
        (CLEAN.replace("size", "size (KB)"), "1:1: the header lacks 'size'"),
        (CLEAN.replace("size", "size,end"), "1:1: the header has both"),
        (CLEAN.replace("size", "size,begin"), "1:1: 'lower' and 'begin' are the same column"),
        ("z,0,9,99\n" + CLEAN, "1:1: this row stands above the header"),
        (CLEAN + "id,lower,upper,size,offset\n", "5:1: the row has 5 cells"),
        (CLEAN + "Total,3,10,4136\n", "5:1: this row holds totals"),
        (CLEAN + "Total,,,4136\n", "5:1: this row holds totals"),
        (CLEAN + "#4,0,1,1,024\n", "5:1: the row has 5 cells"),
        ("id,lower,upper,size,offset\na,0,1,1,024,\n", "2:1: the row has 6 cells"),
        ("id,lower,upper,size,offset\na,0,1,1,500,\nb,0,1,8,\n", "2:1: the row has 6 cells"),
        (CLEAN + '"d,0,1,8\n"e",0,1,8\n', "5:1: a quote here runs over"),
        (CLEAN + "d,0,1\n", "5:1: the row has 3 cells"),
        (CLEAN + 'd,0,1,"1,024"\n', "5:7: size: '1,024' is ambiguous"),
        (CLEAN + "d,0,1,1.2E+07\n", "5:7: size: '1.2E+07' has an exponent"),
        (CLEAN + "d,0,1,-8\n", "5:7: size: '-8' is negative"),
        (CLEAN + "d,0,,8\n", "5:5: upper: the cell is empty"),
        (CLEAN + "d,3:0,4,8\n", "5:3: lower: '3:0' is a vector clock"),
        (CLEAN + "d,4,4,8\n", "5:1: 'd' is never live"),
        (CLEAN + "b,0,1,8\n", "5:1: duplicate id 'b', first used at t.csv:3:1"),
        (CLEAN + ",0,1,8\n", "5:1: the buffer has no id"),
        ("id,lower,upper,size,alignment\na,0,1,8,0\n", "2:9: alignment: the value is 0"),
    ],
)
def test_one_slip_gives_one_message(text, start):
    (fault,) = faults_of(text, "t.csv")
    assert fault.startswith(start)


def test_all_faults_come_in_one_run():
    faults = faults_of(CLEAN + "d,x,1,y\nd,0,1,8\ne\n", "t.csv")
    assert [fault.partition(": ")[0] for fault in faults] == ["5:3", "5:7", "6:1", "7:1"]
    assert len(faults_of(CLEAN + "e\n" * 5000, "t.csv")) == 1000


def test_public_traces_have_as_many_buffers_as_rows(public_data):
    for name in ("A.1048576.csv", "resnet50.csv"):
        data = (public_data / "allocation" / name).read_bytes()
        sizes = [int(row.split(b",")[3]) for row in data.split()[1:]]
        assert [t.size for t in trace(data).tensors] == sizes


@pytest.mark.parametrize(
    ("cell", "size"), [("007", 7), ("9" * 18, 10**18 - 1), ("\u0663", 3), ("1 ", 1), ("0x10", 16)]
)
def test_one_unusual_number_among_plain_ones(cell, size):
    tensors = spec_of(f"id,lower,upper,size\na,0,1,5\nb,0,1,{cell}\n", "t.csv").tensors
    assert [tensor.size for tensor in tensors] == [5, size]


def test_a_line_that_a_windows_editor_added_leaves_the_others_alone():
    data = "id,lower,upper,size\né,0,1,5\n".encode() + "größe,0,1,5\r\n".encode("cp1252")
    assert [tensor.name for tensor in spec_of(data, "t.csv").tensors] == ["é", "größe"]
