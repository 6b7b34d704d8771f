"""`shrink` keeps the steps that gain, and every other command agrees with its figure."""

from pathlib import Path

import pytest

import memplan
from memplan.core.units import format_bytes
from tests.cli.test_verdicts import BRANCHES

M4 = "--device", "cortex-m4"


def names(found):
    return [step["name"] for step in found["steps"]]


def test_a_spec_is_written_with_its_new_order(report, write):
    found = report("shrink", write(BRANCHES), "-o", "small.yaml")
    assert (found["before_bytes"], found["after_bytes"]) == (804, 408)
    assert names(found) == ["plan", "reorder"]
    assert report("verify", "small.yaml")["peak_bytes"] == 408


def test_an_input_that_nothing_helps_is_copied(report, examples):
    found = report("shrink", examples / "first.yaml", "-o", "same.yaml")
    assert found["before_bytes"] == found["after_bytes"] and not found["steps"]
    assert Path("same.yaml").read_bytes() == (examples / "first.yaml").read_bytes()


def test_steps_that_help_only_together_are_kept(kws, report):
    found = report("shrink", kws, *M4, "-o", "small.tflite")
    assert names(found) == ["plan", "trail", "pointwise"] and found["dropped"] == ["reorder"]
    assert found["after_bytes"] < 0.75 * found["before_bytes"]
    assert not found["verified"] and "outputs were not compared" in found["checks"]
    checked = report("check", "small.tflite", *M4, "--budget", found["after_bytes"])
    assert checked["targets"][0]["headroom_bytes"] == 0


def test_the_record_names_the_kernels_and_a_device_overrules_it(kws, run, report):
    run("shrink", kws, *M4, "--kernels", "reference", "-o", "small.tflite")
    assert report("verify", "small.tflite")["valid"]
    assert report("simulate", "small.tflite", "--planner", "tflm")["simulation"]["clean"]
    unsafe = report("verify", "small.tflite", *M4, status=1)
    assert any("CONV_2D" in d["message"] for d in unsafe["diagnostics"] if d["code"] == "overlap")
    assert run("check", "small.tflite", *M4, "--budget", "1MiB").exit_code == 1
    again = report("shrink", "small.tflite", *M4, "-o", "again.tflite")
    assert report("verify", "again.tflite", *M4)["arena"]["needed_bytes"] == again["after_bytes"]


def test_a_budget_stops_at_the_first_step_that_fits(kws, widening, report):
    planned = report("analyze", widening, *M4)["arena"]["needed_bytes"]
    assert names(report("shrink", widening, *M4, "--budget", planned)) == ["plan"]
    assert not report("shrink", kws, *M4, "--budget", "90KiB")["steps"]
    assert not report("shrink", kws, *M4, "--budget", "1KiB", "-o", "no.tflite", status=1)["passed"]
    assert not Path("no.tflite").exists()


@pytest.mark.parametrize("step", ["plan", "trail", "pointwise"])
def test_a_skipped_step_is_not_taken(step, kws, report):
    skipping = "--sdk", "upstream", "--skip", step
    assert not report("shrink", kws, *M4, *skipping, "-o", "same.tflite")["steps"]
    assert Path("same.tflite").read_bytes() == kws.read_bytes()


def test_a_c_array_holds_the_arena_of_the_result(kws, report):
    found = report("shrink", kws, *M4, "-o", "model.h", "--prefix", "KWS")
    assert f"#define KWS_TENSOR_ARENA_SIZE {found['after_bytes']}u" in Path("model.h").read_text()
    assert report("verify", "model.h", *M4)["arena"]["needed_bytes"] == found["after_bytes"]


def test_advice_comes_from_the_same_steps(kws, report):
    advice = report("analyze", kws, *M4, "--budget", "17KiB", status=1)["advice"][0]
    assert (advice["code"], advice["fits"]) == ("shrink", True)
    assert advice["arena_bytes"] == report("shrink", kws, *M4, "--budget", "17KiB")["after_bytes"]


def test_from_python(kws):
    found = memplan.shrink(memplan.load(kws), kws.with_name("out.tflite"), device="nrf52840")
    assert found.passed and kws.with_name("out.tflite").read_bytes() == found.data
    assert found.steps[-1].bytes == found.after_bytes < found.before_bytes
    with pytest.raises(memplan.InputError, match="overwrite an input"):
        memplan.shrink(memplan.load(kws), kws, device="nrf52840")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("shrink kws.tflite -o kws.tflite", "overwrite an input"),
        ("shrink kws.tflite -o out.yaml", "writes the input's format"),
        ("shrink kws.tflite --tile", "needs a device"),
        ("analyze kws.tflite --trail", "needs a device"),
    ],
)
def test_refusals(arguments, words, kws, run):
    result = run(*arguments.split())
    assert result.exit_code == 2 and words in result.stderr


def test_an_unsafe_spec_is_a_finding(report, examples):
    assert not report("shrink", examples / "unsafe.yaml", "-o", "no.yaml", status=1)["passed"]
    assert not Path("no.yaml").exists()


def test_an_export_is_not_tied_to_kernels_for_nothing(widening, run):
    assert run("export", widening, *M4, "--trail", "-o", "out.tflite").exit_code == 0
    assert memplan.load("out.tflite").made_for is None


def test_without_a_device_a_shrunk_model_keeps_the_room_for_its_scratch(kws, report):
    report("shrink", kws, "--device", "cortex-m55", "-o", "small.tflite")
    assert not report("shrink", "small.tflite", "-o", "again.tflite")["steps"]
    assert Path("again.tflite").read_bytes() == Path("small.tflite").read_bytes()


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("esp32", "the steps that need --sdk NAME"),
        ("esp32-s3", "the steps that need --kernels reference"),
    ],
)
def test_the_report_says_what_holds_it_back(device, words, kws, run):
    assert words in run("shrink", kws, "--device", device).stdout


def test_a_step_that_would_exceed_the_flash_is_left_out(widening, run):
    assert run("shrink", widening, *M4, "-o", "small.tflite").exit_code == 0
    limit = "--flash", Path("small.tflite").stat().st_size + 16
    said = " ".join(run("shrink", widening, *M4, "--flash-tables", *limit).stdout.split())
    assert "which would gain but exceed another limit" in said and "tables" in said


def test_the_report_ends_with_what_other_options_reach(widening, report, run):
    plain = report("shrink", widening, *M4)
    further = {each["option"]: each["bytes"] for each in plain["further"]}
    tiled = report("shrink", widening, *M4, "--tile")
    assert tiled["after_bytes"] <= further["--tile"] < plain["after_bytes"]
    assert not any("--tile" in each["option"] for each in tiled["further"])
    assert not any(
        "--tile" in e["option"] for e in report("shrink", widening, *M4, "--skip=tile")["further"]
    )
    advice = report("analyze", widening, *M4, "--budget", further["--tile"], status=1)["advice"]
    assert any(each["fits"] and "--tile" in each["change"] for each in advice)


def test_a_float_input_that_holds_the_peak_is_named(network, write, report, without_interpreter):
    net, build = network
    floats = net.input([1, 32, 32, 3], "float32")
    net.classify(net.conv(net.apply("QUANTIZE", [floats], type="int8", scale=0.03), 4, stride=2))
    found = report("shrink", write(build(net), "m.tflite"), *M4)
    assert any(
        "tf.int8" in d["message"] for d in found["diagnostics"] if d["code"] == "float-input"
    )


def test_a_c_array_from_a_c_array_says_what_was_not_copied(kws, run):
    assert "not copied" not in run("shrink", kws, *M4, "-o", "model.cc").stdout
    said = run("shrink", "model.cc", *M4, "-o", "again.cc").stdout
    assert "were not copied" in " ".join(said.split())


def test_tables_come_with_their_header_and_every_figure_says_so(kws, run, report):
    found = report("shrink", kws, *M4, "--flash-tables", "-o", "small.tflite")
    assert "tables" in names(found) and "written by memplan" in Path("memplan_tables.h").read_text()
    limited = "small.tflite", *M4, "--budget", found["after_bytes"]
    for command in ["analyze"], ["check"], ["verify"], ["compare", "--planner=tflm"], ["diff", kws]:
        result = run(*command, *limited)
        assert result.exit_code == 0 and "memplan_tables.h" in result.stdout
    assert "memplan_tables.h" in run("export", *limited, "--to", "c-header").stdout


def test_a_header_that_memplan_did_not_write_is_left_alone(kws, run, write):
    own = write("// mine\n", "memplan_tables.h")
    assert run("shrink", kws, *M4, "--flash-tables", "-o", "small.tflite").exit_code == 2
    assert own.read_text() == "// mine\n" and not Path("small.tflite").exists()


@pytest.mark.parametrize("budget", [[], ["--budget", "1MiB"]], ids=["planned", "fits already"])
def test_strip_takes_flash_and_leaves_the_arena(budget, public_data, report, without_interpreter):
    kws = public_data / "models/kws_ref_model.tflite"
    plain = report("shrink", kws, *M4, *budget, "-o", "plain.tflite")
    found = report("shrink", kws, *M4, *budget, "--strip", "-o", "stripped.tflite")
    assert names(found) == [*names(plain), "strip"] and found["after_bytes"] == plain["after_bytes"]
    assert Path("stripped.tflite").stat().st_size < Path("plain.tflite").stat().st_size


def test_no_step_costs_more_instructions_than_allowed(kws, report):
    free = report("shrink", kws, *M4, "--max-slowdown", 0)
    assert free["after_instructions"] <= free["before_instructions"]
    (more,) = (each for each in free["further"] if "--max-slowdown" in each["option"])
    assert report("shrink", kws, *M4, *more["option"].split())["after_bytes"] <= more["bytes"]
    paid = report("shrink", kws, *M4, "--max-slowdown", "50%")
    assert paid["after_bytes"] < free["after_bytes"]
    assert 1 < paid["after_instructions"] / paid["before_instructions"] <= 1.5
    assert paid["steps"][-1]["instructions"] == paid["after_instructions"]
    assert report("shrink", kws, "--device", "esp32")["after_instructions"] is None


def test_the_report_names_each_limit_and_each_written_file(kws, run):
    def said(*arguments):
        return " ".join(run(*arguments, kws, "--device", "nrf52840").stdout.split())

    files = "-o", "small.cc", "--self-test", "test.c", "--flash-tables"
    report = said("shrink", *files, "--max-slowdown", 0)
    assert "fits: RAM limit 256 KiB" in report
    assert "pointwise, within the limit of --max-slowdown" in report
    assert "Wrote small.cc, test.c and memplan_tables.h" in report
    over = format_bytes(Path(kws).stat().st_size - 1024)
    report = said("analyze", "--flash", "1KiB")
    assert f"over with this plan, and {over} with the file as it is" in report


def test_devices_names_the_chips_that_a_shrunk_model_fits(public_data, report, without_interpreter):
    vww = public_data / "models/vww_96_int8.tflite"
    chips = {each["name"]: each for each in report("devices", vww)["devices"]}
    chip, shrunk = chips["nrf52832"], report("shrink", vww, "--device", "nrf52832")
    assert (chip["verdict"], chip["shrunk_bytes"]) == ("fits once shrunk", shrunk["after_bytes"])
    assert chip["instructions"] == shrunk["before_instructions"]
