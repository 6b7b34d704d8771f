"""Where a block came from, and which files are the user's own."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

_LONGEST = 200


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Origin(NamedTuple):
    """The blocks of one frame and remark are counted together, as one `module`."""

    frame: Frame | None
    remark: str = ""
    """Such as `backward pass`."""
    detail: Frame | str = ""
    """What the frame had called, which only the tensor's name says."""


BEFORE_RECORDING = Origin(None, "before the recording")
BACKWARD = "backward pass"


class Owner(IntEnum):
    """Whose code a file is. A stack is known by its innermost frame of the first kind it has."""

    USER = 0
    PACKAGE = 1
    PLUMBING = 2
    """PyTorch, the standard library and generated code."""
    NATIVE = 3


_NATIVE = re.compile(
    r"^\?*$|/include/c\+\+/|\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|inc|tcc|rs|S|o|dll|so[.\d]*)$"
)
_PLUMBING = re.compile(
    r"(?:^|-packages/)torch/|/torch/(?:_\w+|functional)\.py$"
    r"|/torch/(?:_\w+|amp|ao|autograd|cuda|distributed|export|func|fx|jit|nn|optim|utils|xpu)/"
    r"|(?:^|/)torchinductor_|/torch_compile_cache/|^<(?:frozen |string>|eval_with_key>)"
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/bin/[^/.]+$")
_STANDARD_LIBRARY = re.compile(r"/lib(?:64)?/python3\.\d+t?/|^[A-Za-z]:/(?:.*/)?Lib/")
_WELL_KNOWN = frozenset(
    "IPython accelerate apex bitsandbytes click datasets debugpy deepspeed diffusers einops "  # noqa: SIM905
    "fairscale fire flash_attn hydra ipykernel ipykernel_launcher jax lightning lightning_fabric "
    "megatron numpy peft pytorch_lightning ray sglang timm torch_geometric torchaudio "
    "torchmetrics torchrec torchvision tornado tqdm traitlets transformer_engine transformers "
    "triton trl vllm xformers".split()
)


def normalized(file: str) -> str:
    return file[-4 * _LONGEST :].replace("\\", "/")


def owner_of(file: str) -> Owner:
    """For a whole path, as a snapshot gives it."""
    if _NATIVE.search(file):
        return Owner.NATIVE
    if _PLUMBING.search(file):
        return Owner.PLUMBING
    if _INSTALLED.search(file):
        return Owner.PACKAGE
    return Owner.PLUMBING if _STANDARD_LIBRARY.search(file) else Owner.USER


def owner_of_import(file: str) -> Owner:
    """The profiler cuts a path where `sys.path` ends, so only its first name tells a package."""
    package = file.partition("/")[0].removesuffix(".py")
    if package in sys.stdlib_module_names:
        return Owner.PLUMBING
    return max(owner_of(file), Owner.PACKAGE if package in _WELL_KNOWN else Owner.USER)


class Labels:
    """Words for origins. Paths are cut short, so that they are alike on every machine."""

    def __init__(self, origins: Iterable[Origin]) -> None:
        files = {origin.frame.file for origin in origins if origin.frame}
        self._endings = Counter(ending for file in files for ending in _endings(file))

    def module(self, origin: Origin) -> str:
        """Such as `train.py:42 in forward`."""
        return self._words(origin.frame, origin.remark)

    def name(self, origin: Origin) -> str:
        """The module, with the detail in place of the remark if there is one."""
        detail = origin.detail
        if isinstance(detail, Frame):
            detail = f"{_endings(detail.file)[0]}:{detail.line}"
        return self._words(origin.frame, detail or origin.remark)

    def _words(self, frame: Frame | None, remark: str) -> str:
        remark = remark and f"({remark[:_LONGEST]})"
        if frame is None:
            return remark
        endings = _endings(frame.file)
        file = next((each for each in endings if self._endings[each] == 1), endings[-1])
        return f"{file}:{frame.line} in {frame.function[:_LONGEST]} {remark}".rstrip()


def _endings(file: str) -> list[str]:
    """The ends of a path that could name it, the shortest first."""
    if cell := re.search(r"(?:/ipykernel_\d+/|^<ipython-input-\d+-)(\w+)(?:\.py|>)$", file):
        return [f"cell-{cell[1]}"]  # the other number changes from run to run
    parts = file.split("/")
    endings = ["/".join(parts[-count:]) for count in range(1, min(len(parts), 6) + 1)]
    return endings[1:] if parts[-1] == "__init__.py" and endings[1:] else endings
