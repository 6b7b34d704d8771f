"""Each SDK's arenas and faults, against what its own runtime did on emulated cores.

`sdk_figures.csv` has the used and the smallest arena of generated models, and is empty where one
did not load. `sdk_public.csv` has those of public models. `sdk_failures.csv` says how single
operators failed, next to upstream's reference kernels.
"""

import csv
from functools import cache
from pathlib import Path

import pytest

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.formats.registry import read
from memplan.formats.tflite.schema import Model
from memplan.spec.model import ReadOptions
from memplan.targets.tflm.arena import arena_of
from memplan.targets.tflm.build import build_for, possible_builds, sdk_builds, sized_builds
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.loading import Loader
from memplan.targets.tflm.sdks import COPIES, NEXT_RELEASE, sdks_for
from memplan.targets.tflm.structs import Abi, structs_of
from memplan.targets.tflm.support.signatures import SIGNATURES
from tests.targets.tflm import arena_layers, sdk_layers

recorded_build = cache(sdk_layers.recorded_build)


def rows_of(name):
    with Path(__file__).with_name(name).open() as file:
        return list(csv.DictReader(file))


def loader_of(data):
    spec = read(Source("model.tflite", data), ReadOptions()).spec
    return Loader(spec, Model.of(spec.source))


def with_assertions(build):
    """Arduino's example library was recorded with its assertions put back."""
    return build._replace(sdk=build.sdk._replace(has_assertions=True))


def notes_of(name, builds):
    return list(findings(Model(Source("model.tflite", sdk_layers.model(name))), builds))


# One input channel: the real scratch depends on a stride that the runtime leaves unset.
UNSET_STRIDE = {("network-int8", "1", f"{sdk} cortex-m55") for sdk in ("zephyr-4.1", "infineon")}
MOST_UNNOTICED_BYTES = 96
"""A runtime also loads in an arena in which its tail has grown over temporary descriptors."""


def test_generated_models_have_the_recorded_arenas():
    for row in rows_of("sdk_figures.csv"):
        key = row.pop("model"), row.pop("seed")
        loader = loader_of(data := arena_layers.model(key[0], int(key[1])))
        for column, figures in row.items():
            arena = arena_of([load := loader.load(recorded_build(column))])
            assert not arena.unknown_operators, (key, column)
            real = [int(figure) for figure in figures.split()]
            if not real:
                build = with_assertions(recorded_build(column))
                notes = findings(Model(Source("model.tflite", data)), [build])
                assert {note.code for note in notes} - {"results-differ"}, (key, column)
            if real and (*key, column) not in UNSET_STRIDE:
                assert arena.used == real[0], (key, column)
            if real[1:]:
                # The recorded arena is the smallest that loads, which may be too small to run in.
                running = sum(part.size for op in load.needs.operators for part in op.running)
                most = MOST_UNNOTICED_BYTES + running
                assert 0 <= arena.smallest - real[1] <= most, (key, column)


def test_a_named_sdk_is_exact_on_public_models_and_the_default_is_no_less(public_data):
    @cache
    def loader(name):
        return loader_of(next(public_data.glob(f"*models/{name}.tflite")).read_bytes())

    @cache
    def largest(name, builds):
        return max(arena_of([loader(name).load(build)]).smallest for build in builds)

    for row in rows_of("sdk_public.csv"):
        named = largest(row["model"], sized_builds(row["device"], None, row["sdk"]))
        assert named == int(row["smallest"]) <= largest(row["model"], sized_builds(row["device"]))


def test_every_recorded_failure_has_a_finding():
    for row in rows_of("sdk_failures.csv"):
        model = Model(Source("model.tflite", sdk_layers.model(name := row.pop("model"))))
        for column, failure in row.items():
            is_found = any(findings(model, [with_assertions(recorded_build(column))]))
            assert is_found or not failure, (name, column)
            # A form may go wrong only with other values or another compiler. A type cannot.
            assert not is_found or failure or name in sdk_layers.FORMS or "CONV" in name, (
                name,
                column,
            )


def test_a_model_that_only_some_sdks_fail_on_needs_an_sdk():
    (note,) = notes_of("dense, per channel", possible_builds("cortex-m4"))
    assert note.code == "needs-sdk"
    assert note.message.startswith("With arduino, edge-impulse and zephyr-3.7, the operator")
    assert "_experimental_disable_per_channel_quantization_for_dense_layers" in note.message


@pytest.mark.parametrize(
    ("name", "sdk", "codes"),
    [
        ("dense, per channel", "arduino", {"unsupported"}),
        ("dense, per channel", "zephyr-4.1", set()),
        ("matmul", "any", {"needs-sdk"}),
        ("matmul", "edge-impulse", set()),
        ("MUL int16 int16", "arduino", {"unsupported"}),  # on one of its copies
        ("transposed 4x4", "any", {"unsupported"}),  # on upstream
        ("transposed 4x4", "arduino", set()),
        ("mean", "any", set()),
    ],
)
def test_naming_the_sdk_settles_whether_a_model_runs(name, sdk, codes):
    assert {note.code for note in notes_of(name, possible_builds("cortex-m4", None, sdk))} == codes


def test_the_default_covers_every_sdk_a_core_without_mve_and_the_next_release():
    builds = sized_builds("cortex-m55")
    assert builds[0] == build_for("cortex-m55")
    assert {build for each in sdk_builds("cortex-m55").values() for build in each} < set(builds)
    assert builds[0]._replace(variant="dsp") in builds
    assert builds[0]._replace(sdk=NEXT_RELEASE) in builds
    assert sized_builds("cortex-m55", None, "upstream") == builds[:1]


def test_a_makers_sdk_exists_only_for_its_chips():
    def names(device, kernels=None):
        return {copy.name for copy in sdks_for(device, kernels)}

    assert names("pico") - names("nrf52840") == {"pico"}
    assert names("psoc62") - names("nrf52840") == {"infineon"}
    assert names("nrf52840") - names("nrf52840", "reference") == {"arduino"}
    assert sdks_for("pico", None, "Edge_Impulse") == sdks_for("pico", None, "edge-impulse")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("pico", None, "arduno"), "Did you mean 'arduino'"),
        (("nrf52840", None, "pico"), "is not modelled for nrf52840"),
        (("pico", "reference", "pico"), "cannot be built with the reference kernels"),
    ],
)
def test_a_wrong_name_is_an_input_error(arguments, words):
    with pytest.raises(InputError, match=words):
        sdks_for(*arguments)


def test_the_table_names_only_real_operators_and_structures():
    for copy in (*COPIES, NEXT_RELEASE):
        assert {word.partition(":")[0] for word in copy.missing | copy.unoptimized} <= {*SIGNATURES}
        assert structs_of(Abi.ARM, copy.sizes).keys() == structs_of(Abi.ARM).keys()
