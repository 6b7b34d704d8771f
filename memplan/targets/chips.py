"""The cores, chips and boards that `--device` names, and the kernels that each can have.

A chip's figures are from the memory map in its maker's CMSIS pack or linker script. RAM banks
that follow one another in the address space count as one, since an arena can span them. A board's
figures are what its maker's build leaves by default. docs/boards.md names the sources.
"""

import re
from typing import NamedTuple

from memplan.core.errors import InputError, closest, suggest
from memplan.core.text import quoted
from memplan.targets.families import nearest_core
from memplan.targets.usage import ARENA, FLASH, Limits

_KIB, _MIB = 1024, 1024 * 1024

REFERENCE_KERNELS = "reference"
KERNELS = (REFERENCE_KERNELS, "cmsis-nn", "esp-nn")


class Device(NamedTuple):
    """A core, or a chip or board that has one."""

    name: str
    core: str
    ram_bytes: int | None
    """The largest contiguous RAM, which the arena shares with the firmware. None for a core."""
    flash_bytes: int | None
    """None for a core, and for a chip whose flash is external, so that the board decides."""
    title: str
    part: str = ""
    """The exact part that the figures are for, where a family has several sizes."""
    accelerated: frozenset[str] = frozenset()
    """The operators that its maker's SDK runs on an accelerator by default, from the same file."""
    external_ram_bytes: int | None = None
    """The board's PSRAM or SDRAM."""
    runs_from_ram: bool = False
    """Whether the whole firmware is copied to RAM at start, and the model files with it."""

    def limits(self, model_bytes: int) -> Limits:
        """What its memories allow, for a firmware whose model files have this size."""
        sizes = {ARENA: self.ram_bytes, FLASH: self.flash_bytes}
        physical = {part: size for part, size in sizes.items() if size is not None}
        if self.runs_from_ram:
            physical[ARENA] = max(physical[ARENA] - model_bytes, 0)
        return Limits(physical=physical, external_ram_bytes=self.external_ram_bytes)

    @property
    def is_core(self) -> bool:
        return self.name == self.core


class Core(NamedTuple):
    title: str
    kernels: str
    """The library of optimized kernels for this core."""
    variants: tuple[str, ...] = ("plain",)
    """The instructions that those can be built for, the most capable first.

    DSP is an option of the Cortex-M33, and MVE of the M55 and M85. `-mfloat-abi=soft` drops MVE.
    """
    has_short_enums: bool = True
    """Whether its compiler makes an enum as small as it can. Xtensa's and RISC-V's do not."""
    is_armv6: bool = False
    """Whether it lacks most of Thumb-2, so that the same C takes more instructions."""


CORES = {
    "cortex-m0": Core("Arm Cortex-M0", "cmsis-nn", is_armv6=True),
    "cortex-m0plus": Core("Arm Cortex-M0+", "cmsis-nn", is_armv6=True),
    "cortex-m3": Core("Arm Cortex-M3", "cmsis-nn"),
    "cortex-m4": Core("Arm Cortex-M4", "cmsis-nn", ("dsp",)),
    "cortex-m7": Core("Arm Cortex-M7", "cmsis-nn", ("dsp",)),
    "cortex-m33": Core("Arm Cortex-M33", "cmsis-nn", ("dsp", "plain")),
    "cortex-m55": Core("Arm Cortex-M55", "cmsis-nn", ("mve", "dsp")),
    "cortex-m85": Core("Arm Cortex-M85", "cmsis-nn", ("mve", "dsp")),
    "esp32": Core("Espressif ESP32 (Xtensa LX6)", "esp-nn", has_short_enums=False),
    "esp32-c3": Core("Espressif ESP32-C3 (RISC-V)", "esp-nn", has_short_enums=False),
    "esp32-c6": Core("Espressif ESP32-C6 (RISC-V)", "esp-nn", has_short_enums=False),
    "esp32-p4": Core("Espressif ESP32-P4 (RISC-V)", "esp-nn", ("p4",), has_short_enums=False),
    "esp32-s2": Core("Espressif ESP32-S2 (Xtensa LX7)", "esp-nn", has_short_enums=False),
    "esp32-s3": Core("Espressif ESP32-S3 (Xtensa LX7)", "esp-nn", ("s3",), has_short_enums=False),
}

_CHIPS = (  # name, core, RAM in KiB, flash in KiB, maker, part
    ("apollo3", "cortex-m4", 384, 1024, "Ambiq", "Apollo3 Blue"),
    ("cxd5602", "cortex-m4", 1536, None, "Sony", "CXD5602"),
    ("efr32mg12", "cortex-m4", 256, 1024, "Silicon Labs", "EFR32MG12P332F1024"),
    ("efr32mg24", "cortex-m33", 256, 1536, "Silicon Labs", "EFR32MG24B310F1536"),
    ("imxrt1062", "cortex-m7", 512, None, "NXP", "MIMXRT1062"),  # the OCRAM that FlexRAM leaves
    ("imxrt1170", "cortex-m7", 512, None, "NXP", "MIMXRT1176"),  # the OCRAM that the M7 is given
    ("lpc55s69", "cortex-m33", 256 + 16, 630, "NXP", "LPC55S69JBD100"),
    ("mcxn947", "cortex-m33", 384 + 32, 2048, "NXP", "MCXN947"),
    ("mspm0g3507", "cortex-m0plus", 32, 128, "TI", "MSPM0G3507"),
    ("nrf52832", "cortex-m4", 64, 512, "Nordic", "nRF52832-QFAA"),
    ("nrf52833", "cortex-m4", 128, 512, "Nordic", "nRF52833"),
    ("nrf52840", "cortex-m4", 256, 1024, "Nordic", "nRF52840"),
    ("nrf5340", "cortex-m33", 512, 1024, "Nordic", "nRF5340"),  # the application core
    ("nrf54l15", "cortex-m33", 256, 1524, "Nordic", "nRF54L15"),
    ("nrf9160", "cortex-m33", 256, 1024, "Nordic", "nRF9160"),
    ("psoc62", "cortex-m4", 1024, 2048, "Infineon", "CY8C624ABZI"),
    ("ra4m1", "cortex-m4", 32, 256, "Renesas", "R7FA4M1AB"),
    ("ra6m5", "cortex-m33", 512, 2048, "Renesas", "R7FA6M5BH"),
    ("ra8d1", "cortex-m85", 896, 2016, "Renesas", "R7FA8D1BH"),
    ("ra8m1", "cortex-m85", 896, 2016, "Renesas", "R7FA8M1AH"),
    ("rp2040", "cortex-m0plus", 264, None, "Raspberry Pi", "RP2040"),
    ("rp2350", "cortex-m33", 520, None, "Raspberry Pi", "RP2350"),
    ("sam3x8e", "cortex-m3", 96, 512, "Microchip", "ATSAM3X8E"),
    ("samd21", "cortex-m0plus", 32, 256, "Microchip", "ATSAMD21G18A"),
    ("samd51", "cortex-m4", 192, 512, "Microchip", "ATSAMD51J19A"),
    ("same54", "cortex-m4", 256, 1024, "Microchip", "ATSAME54P20A"),
    ("same70", "cortex-m7", 384, 2048, "Microchip", "ATSAME70Q21B"),
    ("stm32f103", "cortex-m3", 20, 64, "ST", "STM32F103C8"),
    ("stm32f207", "cortex-m3", 112 + 16, 1024, "ST", "STM32F207ZG"),
    ("stm32f303", "cortex-m4", 40, 256, "ST", "STM32F303VC"),
    ("stm32f401", "cortex-m4", 96, 512, "ST", "STM32F401RE"),
    ("stm32f405", "cortex-m4", 112 + 16, 1024, "ST", "STM32F405RG"),
    ("stm32f407", "cortex-m4", 112 + 16, 1024, "ST", "STM32F407VG"),
    ("stm32f411", "cortex-m4", 128, 512, "ST", "STM32F411RE"),
    ("stm32f429", "cortex-m4", 192, 2048, "ST", "STM32F429ZI"),
    ("stm32f446", "cortex-m4", 128, 512, "ST", "STM32F446RE"),
    ("stm32f469", "cortex-m4", 320, 2048, "ST", "STM32F469NI"),
    ("stm32f746", "cortex-m7", 64 + 256, 1024, "ST", "STM32F746NG"),
    ("stm32f767", "cortex-m7", 128 + 384, 2048, "ST", "STM32F767ZI"),
    ("stm32g071", "cortex-m0plus", 36, 128, "ST", "STM32G071RB"),
    ("stm32g0b1", "cortex-m0plus", 144, 512, "ST", "STM32G0B1RE"),
    ("stm32g474", "cortex-m4", 80 + 16 + 32, 512, "ST", "STM32G474RE"),
    ("stm32h563", "cortex-m33", 256 + 64 + 320, 2048, "ST", "STM32H563ZI"),
    ("stm32h743", "cortex-m7", 512, 2048, "ST", "STM32H743ZI"),
    ("stm32h747", "cortex-m7", 512, 2048, "ST", "STM32H747XI"),
    ("stm32h7a3", "cortex-m7", 1024, 2048, "ST", "STM32H7A3ZI"),
    ("stm32l432", "cortex-m4", 48 + 16, 256, "ST", "STM32L432KC"),
    ("stm32l475", "cortex-m4", 96, 1024, "ST", "STM32L475VG"),
    ("stm32l476", "cortex-m4", 96, 1024, "ST", "STM32L476RG"),
    ("stm32l496", "cortex-m4", 256 + 64, 1024, "ST", "STM32L496ZG"),
    ("stm32l4r5", "cortex-m4", 640, 2048, "ST", "STM32L4R5ZI"),
    ("stm32l552", "cortex-m33", 256, 512, "ST", "STM32L552ZE"),
    ("stm32n657", "cortex-m55", 3840, None, "ST", "STM32N657"),
    ("stm32u575", "cortex-m33", 192 + 64 + 512, 2048, "ST", "STM32U575ZI"),
    ("stm32u585", "cortex-m33", 192 + 64 + 512, 2048, "ST", "STM32U585AI"),
    ("stm32wb55", "cortex-m4", 192, 1024, "ST", "STM32WB55RG"),
)

# The NPUs of the MCXN947 and the STM32N657 are not here: they run only models compiled for them.
_ACCELERATED = {
    "efr32mg24": (  # Silicon Labs' kernels for its matrix vector processor, the MVP
        "ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MUL "
        "TRANSPOSE_CONV"
    ),
}

_RUN_FROM_RAM = ("cxd5602",)

_MODULES = (  # the RAM is the linker's segment for static data; the rest is heap, in pieces
    Device("esp32-wroom-32", "esp32", 0x2C200, None, "Espressif ESP32-WROOM-32"),
    Device("esp32-c3-mini-1", "esp32-c3", 0x4E710, None, "Espressif ESP32-C3-MINI-1"),
    Device("esp32-c6-wroom-1", "esp32-c6", 0x6E610, None, "Espressif ESP32-C6-WROOM-1"),
    Device(
        "esp32-p4nrw32",
        "esp32-p4",
        0x60000,
        None,
        "Espressif ESP32-P4NRW32",
        external_ram_bytes=32 * _MIB,
    ),
    Device("esp32-s2-mini-1", "esp32-s2", 0x2C000, None, "Espressif ESP32-S2-MINI-1, no PSRAM"),
    Device("esp32-s3-wroom-1", "esp32-s3", 0x53700, None, "Espressif ESP32-S3-WROOM-1, no PSRAM"),
)

_BOARDS = (  # name, chip, title; then in bytes the RAM, the flash, and any external RAM
    ("arduino-giga-r1", "stm32h747", "Arduino GIGA R1", 523_624, 1792 * _KIB, 8 * _MIB),
    ("arduino-nano-33-ble", "nrf52840", "Arduino Nano 33 BLE and BLE Sense", 256 * _KIB, 983_040),
    ("arduino-nano-33-iot", "samd21", "Arduino Nano 33 IoT", 32 * _KIB, 248 * _KIB),
    ("arduino-nano-esp32", "esp32-s3", "Arduino Nano ESP32", 327_680, 3 * _MIB, 8 * _MIB),
    ("arduino-nano-rp2040", "rp2040", "Arduino Nano RP2040 Connect", 256 * _KIB, 16 * _MIB),
    ("arduino-nicla-sense", "nrf52832", "Arduino Nicla Sense ME", 64_288, 448 * _KIB),
    ("arduino-nicla-vision", "stm32h747", "Arduino Nicla Vision", 523_624, 1792 * _KIB),
    ("arduino-portenta-h7", "stm32h747", "Arduino Portenta H7", 523_624, 768 * _KIB, 8 * _MIB),
    ("arduino-uno-r4", "ra4m1", "Arduino UNO R4 Minima and WiFi", 32 * _KIB, 240 * _KIB),
    ("imxrt1170-evk", "imxrt1170", "NXP MIMXRT1170-EVK", 512 * _KIB, 0xFBDC00, 48 * _MIB),
    ("microbit-v2", "nrf52833", "BBC micro:bit v2", 122_816, 364 * _KIB),
    ("pico", "rp2040", "Raspberry Pi Pico and Pico W", 256 * _KIB, 2 * _MIB),
    ("pico2", "rp2350", "Raspberry Pi Pico 2", 512 * _KIB, 4 * _MIB),
    ("sparkfun-artemis", "apollo3", "SparkFun Artemis", 384 * _KIB, 960 * _KIB),
    ("spresense", "cxd5602", "Sony Spresense", 768 * _KIB, 768 * _KIB),
    ("teensy40", "imxrt1062", "Teensy 4.0", 512 * _KIB, 1984 * _KIB),
    ("teensy41", "imxrt1062", "Teensy 4.1", 512 * _KIB, 7936 * _KIB),
    ("wio-terminal", "samd51", "Seeed Wio Terminal", 192 * _KIB, 496 * _KIB),
    ("xiao-esp32s3", "esp32-s3", "Seeed XIAO ESP32-S3", 327_680, 0x330000, 8 * _MIB),
    ("xiao-nrf52840", "nrf52840", "Seeed XIAO nRF52840", 237_568, 811_008),
)


def _all_devices() -> tuple[Device, ...]:
    cores = [Device(name, name, None, None, core.title) for name, core in CORES.items()]
    chips = {
        name: Device(name, core, ram * _KIB, flash and flash * _KIB, f"{maker} {part}", part)
        for name, core, ram, flash, maker, part in _CHIPS
    }
    for name, kinds in _ACCELERATED.items():
        chips[name] = chips[name]._replace(accelerated=frozenset(kinds.split()))
    for name in _RUN_FROM_RAM:
        chips[name] = chips[name]._replace(runs_from_ram=True)
    bases = {device.name: device for device in (*cores, *chips.values())}
    boards = [
        bases[chip]._replace(
            name=name,
            title=title,
            part="",
            ram_bytes=ram,
            flash_bytes=flash,
            external_ram_bytes=external[0] if external else None,
        )
        for name, chip, title, ram, flash, *external in _BOARDS
    ]
    return (*cores, *chips.values(), *_MODULES, *boards)


DEVICES = _all_devices()
"""The cores, then the chips and modules, then the boards."""


def _spelling(name: str) -> str:
    """One form for `Cortex-M0+` and `cortex_m0plus`, or for `UNO R4` and `arduino-uno-r4`."""
    return re.sub(r"[-_. :]", "", name.lower().replace("+", "plus")).removeprefix("arduino")


_BY_SPELLING = {
    _spelling(name): device for device in DEVICES for name in (device.name, device.part) if name
}


def find_device(name: str) -> Device:
    """The device with this name or part number, whatever its letter case and punctuation."""
    if device := _BY_SPELLING.get(_spelling(name)):
        return device
    raise InputError(f"unknown device {quoted(name)}", _remedy(_spelling(name)))


def _remedy(wanted: str) -> str:
    """A chip with a similar number has other memories, so a name of a known family gets a core."""
    listing = "'memplan devices' lists them; for another chip, name its core and give --budget."
    if match := _nearly_named(wanted):
        return f"Did you mean {quoted(match)}? {listing}"
    if core := nearest_core(wanted):
        return f"Did you mean {quoted(core)}? That is the nearest core. {listing}"
    is_another_profile = re.match(r"cortex[ar]\d", wanted)
    if not is_another_profile and (match := closest(wanted, _BY_SPELLING, cutoff=0.8)):
        return f"Did you mean {quoted(_BY_SPELLING[match].name)}? {listing}"
    return listing


def _nearly_named(wanted: str) -> str | None:
    """The one device whose last character is missing, or a board with a suffix such as `WiFi`."""
    completions = {device.name for key, device in _BY_SPELLING.items() if key[:-1] == wanted}
    if len(completions) == 1:
        return completions.pop()
    return max(
        (name for name, *_ in _BOARDS if wanted.startswith(_spelling(name))), key=len, default=None
    )


def kernels_for(device: Device, requested: str | None = None) -> str:
    """The kernels to model: those requested, or else the device's optimized ones."""
    optimized = CORES[device.core].kernels
    if requested is None:
        return optimized
    kernels = requested.lower().replace("_", "-")
    if kernels not in KERNELS:
        raise InputError(f"unknown kernels {quoted(requested)}", suggest(requested, KERNELS))
    if kernels not in (optimized, REFERENCE_KERNELS):
        raise InputError(
            f"{device.name} cannot run the {kernels} kernels",
            f"Use --kernels {optimized}, which is its default, or --kernels {REFERENCE_KERNELS}.",
        )
    return kernels
