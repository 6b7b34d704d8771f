"""The process that runs two programs on the same inputs. It prints each stage that it reaches."""

import hashlib
import json
import sys
from importlib import import_module
from typing import Any


def _say(word: str) -> None:
    print(f"\nmemplan:{word}", flush=True)


def _argument(torch: Any, entry: Any, integers: int) -> Any:
    if not isinstance(entry, dict):
        return entry
    dtype, order = getattr(torch, entry["dtype"]), entry["order"]
    stored = [entry["dims"][axis] for axis in order]
    if dtype.is_floating_point:
        values = torch.randn(stored)
    else:
        values = torch.randint(min(integers, 2) if dtype == torch.bool else integers, stored)
    return values.to(dtype).permute([order.index(axis) for axis in range(len(order))])


def _digests(torch: Any, runtime: Any, request: Any, path: str, integers: int) -> list[bytes]:
    """A digest for each call, over the outputs of all the methods."""
    digests = [hashlib.sha256() for _ in range(request["calls"])]
    for name, inputs in request["methods"].items():
        torch.manual_seed(0)
        # The methods of one loaded program would share their buffers.
        method = runtime.load_program(path).load_method(name)
        for call, digest in enumerate(digests):
            arguments = [_argument(torch, entry, integers) for entry in inputs]
            for argument in arguments:
                if torch.is_tensor(argument) and argument.is_floating_point():
                    argument += (0, 1, -1)[call % 3]  # so that both arms of a branch may be taken
            for output in method.execute(arguments):
                if torch.is_tensor(output):
                    digest.update(output.flatten().view(torch.uint8).numpy().tobytes())
                    output = output.shape
                digest.update(repr(output).encode())
    return [digest.digest() for digest in digests]


def main() -> None:
    request = json.load(sys.stdin)
    torch, runtime = import_module("torch"), import_module("executorch.runtime").Runtime.get()
    _say("started")
    # An integer may be an index, so smaller ones are tried until the program takes them.
    for integers in (100, 8, 2, 1):
        try:
            expected = _digests(torch, runtime, request, request["old"], integers)
        except RuntimeError:
            continue
        _say("ran")
        if _digests(torch, runtime, request, request["new"], integers) == expected:
            _say("identical" if len(set(expected)) > 1 else "constant")
        else:
            is_steady = _digests(torch, runtime, request, request["old"], integers) == expected
            _say("differ" if is_steady else "random")
        return


if __name__ == "__main__":
    main()
