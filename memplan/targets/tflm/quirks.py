"""The ways in which other copies of TFLite Micro behave unlike upstream's.

Most are what upstream did at an earlier date. `kernels.older` has the memory that each asks for,
and `faults.older` what each gets wrong.
"""

from enum import Enum, auto


class Quirk(Enum):
    CMSIS_NN_2022 = auto()
    """Its convolutions choose among their kernels by other rules, and unpack int4 to scratch."""
    NO_DEPTHWISE_AS_CONVOLUTION = auto()
    """With MVE, a depthwise convolution of one input channel stays one."""
    ONE_DENSE_SCALE = auto()
    """A dense layer has one scale, however many its weights have."""
    NO_KERNEL_SUMS = auto()
    """With MVE, dense layers and `SVDF` need no sums of their weights."""
    NO_SPEED_FLAG = auto()
    """It is built without `KERNELS_OPTIMIZED_FOR_SPEED`, so it keeps no sums of weights."""
    REDUCERS_ON_STACK = auto()
    """`MEAN` and `SUM` keep their indices on the stack, not in scratch."""
    CONCATENATION_KEEPS_SCALES = auto()
    """An int8 `CONCATENATION` keeps its inputs' scales and zero points."""
    FIXED_RESHAPE = auto()
    """`RESHAPE` does not copy a shape of -1 out of the file to fill it in."""
    FIXED_GATHER_ND = auto()
    """`GATHER_ND` does not copy its shape out of the file."""
    LSTM_2022 = auto()
    """Its LSTM is the large one of LiteRT, from before TFLite Micro had its own."""
    NO_INT16_POOLS = auto()
    """Its pools take no int16, and ask for no scratch for it."""
    FIVE_DIMENSIONS = auto()
    """Its `RuntimeShape` holds five dimensions, not six."""
    BEFORE_MID_2026 = auto()
    """This and the next three lack the fixes that upstream made to single kernels since then."""
    BEFORE_MID_2025 = auto()
    BEFORE_LATE_2024 = auto()
    BEFORE_MID_2023 = auto()
    EDGE_IMPULSE_KERNELS = auto()
    """It has convolutions, reducers, a `SELECT_V2` and a `BATCH_MATMUL` of Edge Impulse's own."""
    INFINEON_RUNTIME = auto()
    """It aligns all options to 4 bytes, and has a `RELU6` of its own."""
    INFINEON_KERNELS = auto()
    """It calls CMSIS-NN from kernels of Infineon's own."""
