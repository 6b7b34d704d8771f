import json

import pytest

from memplan.core.errors import InputError
from memplan.targets.chips import DEVICES, find_device, kernels_for
from memplan.targets.families import nearest_core
from memplan.targets.usage import ARENA, FLASH, HEAD, TAIL
from tests.targets.tflm.arena_models import Graph, build

CORES = [device.name for device in DEVICES if device.is_core]


def test_a_core_has_no_memory_and_every_chip_has_a_core_and_ram():
    assert len(CORES) == 14
    assert len(DEVICES) - len(CORES) >= 40
    for device in DEVICES:
        assert device.core in CORES
        assert (device.ram_bytes is None) == device.is_core
        assert not (device.is_core and device.flash_bytes)


def test_no_name_or_part_number_hides_another():
    for device in DEVICES:
        assert find_device(device.name.upper()) == device
        assert find_device(device.part or device.name) == device


@pytest.mark.parametrize(
    ("name", "core", "ram_kib", "flash_kib"),
    [
        ("nRF52840", "cortex-m4", 256, 1024),
        ("Arduino Nano 33 BLE", "cortex-m4", 256, 960),  # the bootloader has 64 KiB
        ("Nano RP2040", "cortex-m0plus", 256, 16384),
        ("Nano ESP32", "esp32-s3", 320, 3072),
        ("UNO R4", "cortex-m4", 32, 240),
        ("i.MX RT1170", "cortex-m7", 512, None),
        ("STM32F746", "cortex-m7", 320, 1024),  # DTCM and SRAM adjoin
        ("stm32f407", "cortex-m4", 128, 1024),  # the 64 KiB of CCM lie apart
        ("stm32h743", "cortex-m7", 512, 2048),  # 1 MiB in all
        ("rp2040", "cortex-m0plus", 264, None),
        ("pico", "cortex-m0plus", 256, 2048),  # the two scratch banks hold the stacks
    ],
)
def test_figures(name, core, ram_kib, flash_kib):
    device = find_device(name)
    assert (device.core, device.ram_bytes) == (core, ram_kib * 1024)
    assert device.flash_bytes == (flash_kib and flash_kib * 1024)


def test_punctuation_does_not_matter():
    assert find_device("Cortex-M0+").name == "cortex-m0plus"
    assert find_device("ESP32S3").name == "esp32-s3"


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("nrf5284", "nrf52840"),
        ("cortx-m4", "cortex-m4"),
        ("m55", "cortex-m55"),
        ("rp240", "rp2040"),
        ("cortex-m5", "cortex-m55"),
        ("pico-w", "pico"),
        ("Nicla Sense ME", "arduino-nicla-sense"),
        ("arduino-uno-r4-wifi", "arduino-uno-r4"),
        ("xiao-esp32s3-sense", "xiao-esp32s3"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(slip, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        find_device(slip)


@pytest.mark.parametrize(
    ("name", "core"),
    [
        ("cortex-m1", "cortex-m0"),
        ("cortex-m23", "cortex-m0plus"),
        ("Cortex-M4F", "cortex-m4"),
        ("cm7", "cortex-m7"),
        ("m0+", "cortex-m0plus"),
        ("m35p", "cortex-m33"),
        ("cortex-m52", "cortex-m55"),
        ("stm32f030", "cortex-m0"),
        ("stm32f412", "cortex-m4"),
        ("stm32f746ze", "cortex-m7"),
        ("stm32wba52", "cortex-m33"),
        ("stm32wb09", "cortex-m0plus"),
        ("nrf52811", "cortex-m4"),
        ("ATSAMD21E18", "cortex-m0plus"),
        ("MIMXRT1052", "cortex-m7"),
        ("esp32-h2", "esp32-c3"),
        ("esp32-s3-mini-1", "esp32-s3"),
        ("esp32-cam", "esp32"),
        ("xiao-esp32c3", "esp32-c3"),
    ],
)
def test_an_unlisted_core_or_chip_gets_the_nearest_core(name, core):
    with pytest.raises(InputError, match=f"Did you mean '{core}'. That is the nearest core"):
        find_device(name)


def test_the_families_agree_with_every_listed_chip():
    cores = {d.name: nearest_core(d.name.replace("-", "")) for d in DEVICES if d.is_core or d.part}
    assert cores == {name: find_device(name).core for name in cores}


@pytest.mark.parametrize("name", ["", "-", "z80", "cortex-a53", "cortex-r5", "esp8266", "gd32f303"])
def test_an_unknown_device_is_never_guessed(name):
    with pytest.raises(InputError, match="memplan devices") as error:
        find_device(name)
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "asked", "limit"),
    [
        ("xiao-esp32s3", {}, 320),
        ("xiao-esp32s3", {ARENA: 100}, 100),
        ("xiao-esp32s3", {ARENA: 1024}, 1024),
        ("xiao-esp32s3", {ARENA: 9000}, 8192),
        ("xiao-esp32s3", {HEAD: 200, TAIL: 100}, 320),
        ("xiao-esp32s3", {HEAD: 300, TAIL: 100}, 8192),
        ("xiao-esp32s3", {FLASH: 1024}, 320),
        ("xiao-nrf52840", {ARENA: 1024}, 232),
        ("spresense", {}, 768 - 300),  # the model is in RAM too
    ],
)
def test_external_ram_counts_once_more_is_asked_than_the_chip_has(name, asked, limit):
    limits = find_device(name).limits(model_bytes=300 * 1024)
    limits = limits._replace(asked={part: kib * 1024 for part, kib in asked.items()})
    assert limits.by_part[ARENA] == limit * 1024


def test_a_model_that_needs_psram_from_the_command_line(run, write, tmp_path):
    g = Graph()
    g.apply("RELU", [g.input([400_000], "int8")])
    write(build(g), "net.tflite")
    command = "analyze", "net.tflite", "--device", "xiao-esp32s3"
    assert run(*command).exit_code == 1
    saved = run(*command, "--budget", "1MiB", "--format", "json")
    assert saved.exit_code == 0
    (tmp_path / "saved.json").write_text(saved.stdout)
    assert run("diff", "saved.json", "saved.json").exit_code == 0
    fittings = json.loads(run("devices", "net.tflite", "--format", "json").stdout)["devices"]
    verdicts = {each["name"]: each["verdict"] for each in fittings}
    assert verdicts["xiao-esp32s3"] == "fits external RAM"
    assert verdicts["esp32-s3-wroom-1"] == "too little RAM"


def test_kernels():
    arm, xtensa = find_device("nrf52840"), find_device("esp32-s3")
    assert (kernels_for(arm, None), kernels_for(xtensa, None)) == ("cmsis-nn", "esp-nn")
    assert kernels_for(xtensa, "reference") == "reference"
    assert kernels_for(arm, "CMSIS_NN") == "cmsis-nn"
    with pytest.raises(InputError, match="nrf52840 cannot run the esp-nn kernels"):
        kernels_for(arm, "esp-nn")
    with pytest.raises(InputError, match="cannot run the cmsis-nn"):
        kernels_for(xtensa, "cmsis-nn")
    with pytest.raises(InputError, match="Did you mean 'cmsis-nn'"):
        kernels_for(arm, "cmsis")
