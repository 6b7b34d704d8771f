"""Models as C source. The compiler says what bytes each spelling stands for."""

import json
import random
import shutil
import subprocess

import pytest

import memplan
from memplan.core.files import Source
from memplan.formats.c.array import render_c_array, unwrap
from memplan.formats.c.text import prefix_for
from tests.formats.tflite import models

MODEL = models.build(models.loose())
DATA = MODEL[:8] + bytes(range(256)) + random.Random(0).randbytes(248)


def spelt(data=DATA, spell="0x{:02x}".format, between=", "):
    rows = (between.join(map(spell, data[i : i + 12])) for i in range(0, len(data), 12))
    return ",\n  ".join(rows)


def xxd(data=MODEL, name="m", length=None):
    array = f"unsigned char {name}[] = {{\n  {spelt(data)}\n}};\n"
    return f"{array}unsigned int {name}_len = {length or len(data)};\n"


def wide(width):
    numbers = [int.from_bytes(DATA[i : i + width], "little") for i in range(0, len(DATA), width)]
    return f"const uint{8 * width}_t m[] = {{{spelt(numbers, '0x{:X}ULL'.format)}}};"


def strings(escape):
    lines = ("".join(map(escape, DATA[i : i + 5])) for i in range(0, len(DATA), 5))
    return "\n".join(f'"{line}"' for line in lines)


def readable(byte):
    escape = f"\\{chr(byte)}" if byte in b"\"\\?'" else chr(byte)
    return escape if 32 <= byte < 127 else f"\\{byte:03o}"


HEX, OTHER = spelt(), spelt(DATA[:20])
ESCAPED, SHORT = strings("\\x{:02x}".format), strings("\\x{:x}".format)
CHARACTERS = spelt(spell=lambda byte: f"'{readable(byte)}'")
CONTINUED = HEX.replace("\n", "\\\n")
SOURCES = {
    "xxd": xxd(DATA),
    "upper case, trailing comma": f"uint8_t m[512]={{{spelt(spell='0X{:02X}'.format)},}};",
    "no padding": f"uint8_t m[] = {{{spelt(spell=hex, between=',')}}};",
    "decimal": f"uint8_t m[] = {{{spelt(spell=str)}}};",
    "octal": f"uint8_t m[] = {{{spelt(spell='0{:o}u'.format)}}};",
    "binary": f"uint8_t m[] = {{{spelt(spell=bin)}}};",
    "signed": f"int8_t m[] = {{{spelt(spell=lambda b: str((b ^ 128) - 128))}}};",
    "casts": f"char m[] = {{{spelt(spell='(char) 0x{:x}'.format)}}};",
    "characters": f"char m[] = {{{CHARACTERS}}};",
    "16 bits": wide(2),
    "32 bits": wide(4),
    "64 bits": wide(8),
    "hexadecimal string": f"const char m[] = {ESCAPED};\nconst int m_len = 512;",
    "short escapes": f"const char m[513] = {{{SHORT}}};",
    "readable string": f"const char *m = {strings(readable)};\nconst int m_len = 513;",
    "std::array": f"#include <array>\nconstexpr std::array<uint8_t, 512> m{{{{{HEX}}}}};",
    "macro": f"#define BYTES {{ \\\n{CONTINUED} }}\nuint8_t m[] = BYTES;",
    "attributes": "#define PROGMEM\n#define M_SIZE (512u)\nnamespace { alignas(16) [[maybe_unused]]"
    f' const uint8_t m[M_SIZE] __attribute__((section(".ab"), aligned(16))) PROGMEM = {{{HEX}}};}}',
    "comments": f"// it's {{{OTHER[:60]}}} \\\n more\n/* {{{OTHER}}} */\n"
    f"uint8_t m[] = {{ // 1, 2 }}\n{spelt(between=', /* 7, } */ ')}}};",
    "neighbours": 'const char *url = "a://b/*", *word = "The TFL3 mark"; char quote = \'"\';\n'
    'const char *page = R"x(" /* )x"; int many = 1\'0\'00; float scales[] = {0.5f, 1e-3f};\n'
    f"uint8_t input[] = {{1, 2, 3, 4, 5, 6, 7, 8, 9}}; int input_len = 9;\n{xxd(DATA)}",
    "two declarations": "#if defined(__ICCARM__)\nconst uint8_t m[] = {\n#else\n"
    f"const uint8_t m[] __attribute__((aligned(16))) = {{\n#endif\n{HEX}\n}};",
    "two heads": f"#ifdef A\nstatic char m[]\n#else\nuint8_t m[512]\n#endif\n= {{{HEX}}};",
    "two ends": f"uint8_t m[] = {{{HEX},\n#ifdef A\n}} ALIGNED;\n#else\n}};\n#endif",
    "two definitions": f"#ifdef A\nalignas(8) {xxd(DATA)}#else\n{xxd(DATA)}#endif",
    "pragmas": f"uint8_t m[] = {{\n#pragma region a, b\n{spelt(DATA[:99])},\n#ifdef A\n"
    f'#pragma x \\\n y\n#endif\n# 7 "m.cc"\n{spelt(DATA[99:])}\n#pragma endregion\n}};',
    **{
        spell: f"#include <cstddef>\nstd::byte m[] = {{{spelt(spell=spell.format)}}};"
        for spell in (
            "std::byte{{0x{:02x}}}",
            "std::byte({})",
            "(std::byte){}",
            "static_cast<std::byte>({})",
        )
    },
    "false": f"#if false\n{xxd(DATA[:20])}#elif true\n{xxd(DATA)}#else\n{xxd(DATA[:30])}#endif",
    "bare macro": f"#define BYTES \\\n{CONTINUED}\nuint8_t m[] = {{ BYTES }};",
    "macros in parts": f"#define A {DATA[0]}, {DATA[1]}\n#define B {str(list(DATA[2:]))[1:-1]}\n"
    "#define ALL A, B\nuint8_t m[] = {ALL};",
    "other sizes": f"int m_size = 4096; const int M_LENGTH = 0;\nuint8_t m[] = {{{HEX}}};",
    "dead blocks": f"#ifndef G\n#if 0\n#ifdef X\n#else\n#endif\n{xxd(DATA[:20])}#elif 1\n"
    f"uint8_t m[] = {{{HEX}\n#if 0\n, 1\n#endif\n}};\n#else\n{xxd(DATA[:30])}#endif\n#endif\n",
}


def found_in(text, name="m.cc"):
    return unwrap(Source(name, text.encode()))


def run_compiled(tmp_path, compiler, *arguments):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    subprocess.run([compiler, *arguments, "-o", "program"], check=True, cwd=tmp_path)
    return subprocess.run([tmp_path / "program"], check=True, capture_output=True).stdout


@pytest.mark.parametrize("spelling", SOURCES)
def test_each_spelling_gives_the_bytes_that_the_compiler_does(spelling, tmp_path):
    found = found_in(SOURCES[spelling])
    assert (found.source.data, found.source.array_name, found.notes) == (DATA, "m", [])
    main = "int main() { fwrite(&m[0], 1, 512, stdout); }"
    text = f"#include <stdint.h>\n#include <stdio.h>\n{SOURCES[spelling]}\n{main}\n"
    (tmp_path / "m.cc").write_text(text)
    assert run_compiled(tmp_path, "g++", "-std=c++17", "m.cc") == DATA


def test_a_macro_that_only_another_file_uses():
    assert found_in(f"#define BYTES {CONTINUED}\n#define OTHER 1, 2\n").source.data == DATA


@pytest.mark.parametrize("ending", ["", ",", ",\n"])
def test_an_array_of_many_chunks(ending):
    data = MODEL + random.Random(1).randbytes(200_000)
    assert found_in(f"char m[] = {{{spelt(data)}{ending}}};").source.data == data


@pytest.mark.parametrize("name", ["m.cc", "m.h", "M.INO", "m.txt", "-"])
@pytest.mark.parametrize("text", [xxd(), spelt(MODEL)], ids=["declared", "bare"])
def test_the_report_is_that_of_the_model(run, write, name, text):
    def report(file):
        result = run("analyze", file, "--format", "json", stdin=text)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) | {"name": ""}

    assert report(name if name == "-" else write(text, name)) == report(write(MODEL, "m.tflite"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_as_windows_saves_it(write, encoding):
    text = f"/* \xa9 */\n{xxd()}".replace("\n", "\r\n")
    spec = memplan.load(write(text.encode(encoding), "m.cpp"))
    assert (spec.source.data, spec.format) == (MODEL, "tflite")


def test_export_and_verify(run, write, tmp_path):
    for name, content in (("m.cc", xxd()), ("m.tflite", MODEL)):
        result = run("export", write(content, name), "-o", f"{name}.tflite")
        assert result.exit_code == 0, result.output
    planned = (tmp_path / "m.cc.tflite").read_bytes()
    assert planned == (tmp_path / "m.tflite.tflite").read_bytes()
    assert run("verify", write(xxd(planned), "planned.cc")).exit_code == 0


def test_check_knows_an_array_beside_a_spec_for_a_model(run, write):
    spec = write("tensors: {a: {size: 4}}\nops: [{writes: [a]}]")
    result = run("check", write(xxd(), "m.cc"), spec, "--reserve", "4KiB", "--budget", "1MiB")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("int main() { return 0; }", "holds no TFLite model"),
        (f"/* {xxd()} */", "holds no TFLite model"),
        ("extern const unsigned char g_model[];", "only declares 'g_model'"),
        ('char m[] = {\n#include "bytes.inc"\n};', "takes data from 'bytes.inc'"),
        (xxd(name="a") + xxd(name="b"), "2 models: 'a' on line 1 and 'b' on line"),
        (f"#ifdef BIG\n{xxd()}#else\n{xxd(DATA)}#endif", "2 models"),
        (f"char m[] = {{{OTHER},\n#ifdef X\n}};\n#else\n1}};\n#endif", "on the preprocessor"),
        (xxd()[:500], "no closing brace"),
        (f"char m[] = {ESCAPED[:300]}", "breaks off"),
        (f"char m[] = {ESCAPED} MORE {SHORT[50:]};", "breaks off"),
        (f'char m[] = {ESCAPED} "\\x00a0b";', "an escape that is not a byte"),
        (f"char m[] = {{{OTHER},\n0x100}};", "m.cc:3:1: error: the model's array has '0x100'"),
        (f"char m[] = {{{OTHER}, 1 2}};", "'1 2' in place of a byte"),
        (f"char m[] = {{{OTHER}, , 2}};", "'' in place of a byte"),
        (f"char m[] = {{{OTHER}, ...}};", "'...' in place of a byte"),
        (f"char m[] = {{{OTHER},\n#ifdef X\n1,\n#endif\n}};", "depends on the preprocessor"),
        (f"char m[19] = {{{OTHER}}};", "declared with 19 elements, but lists 20"),
        (xxd(MODEL[:100], length=999), "100 bytes for 'm', but 'm_len' says 999"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_read_is_refused(run, write, text, says):
    result = run("analyze", write(text.encode(), "m.cc").name)
    assert result.exit_code == 2 and says in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "text",
    [
        xxd(length=99999),
        f"char m[99999] = {{{spelt(MODEL)}}};",
        f"#define MODEL_DATA_SIZE 99999\nchar model_data[] = {{{spelt(MODEL)}}};",
        f"char kModelData[] = {{{spelt(MODEL)}}};\nconst int kModelLength = 99999;",
    ],
    ids=lambda text: text[:16],
)
def test_a_length_that_disagrees_is_a_warning(run, write, text):
    report = json.loads(run("analyze", write(text, "m.c"), "--format", "json").stdout)
    (found,) = (each for each in report["diagnostics"] if each["code"] == "array-length")
    assert found["severity"] == "warning" and "99,999" in found["message"]


def test_damage_is_an_input_error_or_harmless():
    rng, refused = random.Random(2), 0
    for text in list(SOURCES.values()) * 20:
        at = rng.randrange(len(text))
        try:
            found_in(text[:at] + rng.choice("\"'\\/*{},#\n0x") + text[at + rng.randrange(3) :])
        except memplan.InputError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("is_header", [False, True])
@pytest.mark.parametrize(("compiler", "standard"), [("gcc", "c99"), ("g++", "c++11")])
def test_what_is_written_compiles_and_reads_back(tmp_path, compiler, standard, is_header):
    prefix, remarks = prefix_for("kws-v2", None), ["For */ a chip??/", "ends in \\"]
    text = "".join(render_c_array(MODEL, prefix, 22832, remarks, is_header))
    assert "#define KWS_V2_TENSOR_ARENA_SIZE 22832u\n" in text
    assert found_in(text) == (Source("m.cc", MODEL, array_name="kws_v2_tflite"), [])
    name = "m.h" if is_header else "m.c"
    (tmp_path / name).write_text(text)
    declared = (
        "extern const unsigned char kws_v2_tflite[]; extern const unsigned kws_v2_tflite_len;"
    )
    uses = '#include "m.h"\n#include "m.h"' if is_header else declared
    (tmp_path / "main.c").write_text(
        f"#include <stdio.h>\n{uses}\nint main(void) {{\n"
        "fwrite(kws_v2_tflite, 1, kws_v2_tflite_len, stdout);\n"
        "return (int)((size_t)kws_v2_tflite % 16); }\n"
    )
    (tmp_path / "other.c").write_text('#include "m.h"\n' if is_header else "char odd = 1;\n")
    files = ["other.c", "main.c", *([] if is_header else [name])]
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    assert run_compiled(tmp_path, compiler, *flags, *files) == MODEL


@pytest.mark.parametrize(
    ("suffix", "definition", "declaration", "length"),
    [
        ("cc", "const int m_data_len = {};", "extern const int m_data_len;", "m_data_len"),
        ("cc", "const unsigned m_size = {};", "extern const unsigned m_size;", "m_size"),
        ("c", "const size_t m_len = sizeof(m_data);", "extern const size_t m_len;", "m_len"),
        ("h", "#define M_DATA_LENGTH {}", "", "M_DATA_LENGTH"),
    ],
)
def test_firmware_that_names_the_old_length_still_builds(
    run, write, tmp_path, suffix, definition, declaration, length
):
    array = f"const unsigned char m_data[] = {{{spelt(MODEL)}}};\nconst int m_length = 96;\n"
    old = write(f"{array}{definition.format(len(MODEL))}\n", f"old.{suffix}")
    assert run("shrink", old, "--strip", "-o", f"new.{suffix}").exit_code == 0
    text = (tmp_path / f"new.{suffix}").read_text()
    assert "m_length" not in text  # its value is not the array's length
    (tmp_path / "main.cc").write_text(
        f'#include <stddef.h>\n{declaration}\n#include "new.{suffix}"\n'
        f"int main() {{ return {length} != sizeof m_data; }}\n"
    )
    run_compiled(tmp_path, "g++", "main.cc")


def test_no_arena_is_written_unless_it_is_known():
    assert "ARENA" not in "".join(render_c_array(MODEL, "M"))
