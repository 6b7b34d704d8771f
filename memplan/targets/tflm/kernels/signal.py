"""The kernels of the signal library, which every build has in the same form."""

from math import prod

from memplan.core.units import align_up
from memplan.formats.tflite.graph import type_name
from memplan.targets.tflm.kernels.base import Call, Kernel, UnknownNeedsError

_SAMPLE_BYTES = {"int16": 2, "int32": 4, "float32": 4}
_FFT_PLAN_BYTES = 4 * (2 + 64)  # KISS FFT's length, direction and factors


def _option(call: Call, position: int) -> int:
    """These kernels take options by their position among the sorted keys, whatever their names."""
    return list(call.options.values())[position]


def _sample_bytes(call: Call) -> int:
    return _SAMPLE_BYTES[type_name(call.options["T"])]


def _ring_bytes(call: Call, capacity: int) -> int:
    """A ring holds each 16-bit sample twice, so that any window of it is contiguous."""
    return call.structs.size_of("CircularBuffer") + 4 * capacity


def _rings(call: Call, capacity: int) -> None:
    """Keeps a ring buffer for each row of the input, and two pointers to each."""
    rows = prod(call.input().shape[:-1])
    call.keep(call.pointer_bytes * rows, times=2)
    call.keep(_ring_bytes(call, capacity), times=rows)


def _delay(call: Call) -> None:
    _rings(call, call.input().shape[-1] + _option(call, 0))


def _framer(call: Call) -> None:
    size, step = _option(call, 0), _option(call, 1)
    _rings(call, align_up(size, step))


def _stacker(call: Call) -> None:
    channels, left, right = (_option(call, position) for position in range(3))
    call.keep(_ring_bytes(call, channels * (left + right + 1)))


def _overlap_add(call: Call) -> None:
    *outer, _, frame = call.input().shape
    call.keep(call.pointer_bytes * prod(outer))
    call.keep(frame * _sample_bytes(call), times=prod(outer))


def _fft_plan(call: Call, extra: int = 0) -> None:
    half, is_odd = divmod(_option(call, 1), 2)
    if is_odd or half <= 0:
        raise UnknownNeedsError
    twiddles = 2 * _sample_bytes(call) * (half + half * 3 // 2)
    call.keep(call.structs.size_of("kiss_fftr_state") + _FFT_PLAN_BYTES + twiddles + extra)


def _inverse_fft_plan(call: Call) -> None:
    is_float = type_name(call.options["T"]) == "float32"
    _fft_plan(call, call.structs.size_of("IrfftFloatState") if is_float else 0)


def _rfft(call: Call) -> None:
    call.scratch(_option(call, 1) * _sample_bytes(call))


def _filter_bank(call: Call) -> None:
    call.keep(8 * (_option(call, 0) + 1))


def _noise_estimate(call: Call) -> None:
    call.keep(4 * _option(call, 4))


KERNELS = {
    "SignalDelay": Kernel("delay", prepare=_delay),
    "SignalEnergy": Kernel("energy"),
    "SignalFftAutoScale": Kernel(),
    "SignalFilterBank": Kernel("filter_bank", init=_filter_bank),
    "SignalFilterBankLog": Kernel("filter_bank_log"),
    "SignalFilterBankSpectralSubtraction": Kernel(
        "filter_bank_spectral_subtraction", init=_noise_estimate
    ),
    "SignalFilterBankSquareRoot": Kernel(),
    "SignalFramer": Kernel("framer", prepare=_framer),
    "SignalIrfft": Kernel("irfft", init=_inverse_fft_plan),
    "SignalOverlapAdd": Kernel("overlap_add", prepare=_overlap_add),
    "SignalPCAN": Kernel("pcan"),
    "SignalRfft": Kernel("rfft", prepare=_rfft, init=_fft_plan),
    "SignalStacker": Kernel("stacker", init=_stacker),
    "SignalWindow": Kernel("window"),
}
