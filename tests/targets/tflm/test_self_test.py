"""The self-test's plain C, on a stand-in for a kernel. The rest needs TFLite Micro's source."""

import re
import shutil
import subprocess

import pytest

from memplan.core.files import Source
from memplan.formats.tflite.schema import Model
from memplan.targets.tflm.self_test import render_self_test
from tests.targets.tflm.arena_models import Graph, build

SAME, DIFFERS, BLIND = 0, 1, 2
ELEMENTS = 1000
# Each output element is made from an input element and the one 40 before it.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include "self_test.c"

static TYPE arena[4000];
static void *input;
static int count, varies;

static int kernel(void *output) {
  const TYPE *x = input;
  for (int i = 0; i < count; i++) {
    ((TYPE *)output)[i] = (TYPE)(varies ? x[i] - (i < 40 ? 0 : x[i - 40]) : 0);
  }
  return 0;
}

int main(int argc, char **argv) {
  void *planned = input = arena + atoi(argv[1]);
  count = atoi(argv[2]), varies = atoi(argv[argc - 1]);
  const size_t bytes = (size_t)count * sizeof(TYPE);
  const net_self_test_input inputs[] = {{&input, bytes, sizeof(TYPE) == 4}};
  printf("%d", net_self_test_compare(inputs, 1, arena, bytes, kernel, arena));
  return input != planned;
}
"""


def source(type, plan):
    g = Graph()
    g.apply("RELU", [g.apply("RELU", [g.input([ELEMENTS], type)])])
    return render_self_test(Model(Source("net.tflite", build(g, plan=plan))), "NET")


@pytest.mark.parametrize(("type", "c_type"), [("int8", "int8_t"), ("float32", "float")])
def test_it_tells_a_safe_distance_from_one_that_is_an_element_short(tmp_path, type, c_type):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    (tmp_path / "self_test.c").write_text(source(type, [48, 0, 8000]))
    (tmp_path / "driver.c").write_text(DRIVER)
    flags = "-std=c99 -O2 -Wall -Wextra -Wconversion -pedantic -Werror -fsanitize=bounds"
    command = ["gcc", *flags.split(), f"-DTYPE={c_type}", "driver.c", "-o", "driver"]
    subprocess.run(command, cwd=tmp_path, check=True)

    def verdict(distance, count=ELEMENTS, varies=1):
        arguments = [tmp_path / "driver", *map(str, (distance, count, varies))]
        return int(subprocess.run(arguments, capture_output=True, check=True).stdout)

    assert [verdict(distance) for distance in (200, 40, 39, 0)] == [SAME, SAME, DIFFERS, DIFFERS]
    assert verdict(0, varies=0) == BLIND
    assert verdict(40, count=2 * ELEMENTS) == BLIND  # more than the table holds


@pytest.mark.parametrize(
    ("plan", "count"),
    [(None, 0), ([0, 1008, 0], 0), ([0, -1, 0], 0), ([992, 0, 1008], 1), ([16, 0, 0], 2)],
)
def test_it_counts_the_operators_that_overlap(plan, count):
    assert re.search(rf"net_self_test_overlapping = {count},", source("int8", plan))


@pytest.fixture
def shrink(run, write):
    g = Graph()
    g.apply("RELU", [g.apply("RELU", [g.input([ELEMENTS], "int8")])])
    write(build(g), "net.tflite")
    return lambda flags: run("shrink", "net.tflite", "--device", "cortex-m4", *flags.split())


def test_shrink_writes_it_for_the_model_that_it_writes(shrink, tmp_path):
    assert shrink("-o small.tflite --self-test test.c --prefix kws").exit_code == 0
    assert "kws_self_test_overlapping = 2," in (tmp_path / "test.c").read_text()


@pytest.mark.parametrize(
    ("flags", "exit_code", "words"),
    [
        ("--self-test test.c", 2, "Add -o OUT"),
        ("-o test.c --self-test test.c", 2, "two outputs"),
        ("-o small.tflite --self-test net.tflite", 2, "net.tflite"),
        ("-o small.tflite --self-test -", 2, "Give --self-test a file"),
        ("-o small.tflite --self-test absent/test.c", 2, "cannot write"),
        ("-o small.tflite --self-test test.c --prefix 9", 2, "C identifier"),
        ("-o small.tflite --self-test test.c --budget 100", 1, "Nothing was written"),
    ],
)
def test_both_files_are_written_or_neither(shrink, tmp_path, flags, exit_code, words):
    before = (tmp_path / "net.tflite").read_bytes()
    result = shrink(flags)
    assert (result.exit_code, words in result.stderr) == (exit_code, True), result.output
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_it_is_only_for_models(run, examples):
    result = run("shrink", examples / "first.yaml", "-o", "small.yaml", "--self-test", "test.c")
    assert result.exit_code == 2
    assert "--self-test needs a TFLite model" in result.stderr
