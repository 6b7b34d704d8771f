"""The whole `analyze` command on an ONNX model, against opening an ONNX Runtime session on it.

    python -m benchmarks.onnx_load [MODEL [OPTION...]]

Without a model it downloads Xenova/all-MiniLM-L6-v2. Each figure is the median of several fresh
processes, run in turn. The exit status is 1 if the command takes more than twice as long.
"""

import os
import subprocess
import sys
import time
from statistics import median

ROUNDS = 7
SESSION = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"


def seconds(arguments: list[str]) -> tuple[float, float]:
    """CPU time, and time by the clock."""
    before, start = os.times(), time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    after, end = os.times(), time.perf_counter()
    return sum(after[2:4]) - sum(before[2:4]), end - start


def main(arguments: list[str]) -> int:
    if not arguments:
        from huggingface_hub import hf_hub_download

        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        arguments = [model, "--set", "batch_size=1", "--set", "sequence_length=128"]
    commands = {
        "memplan analyze": ["-m", "memplan", "analyze", *arguments],
        "ONNX Runtime session": ["-c", SESSION, arguments[0]],
    }
    rounds = [[seconds(command) for command in commands.values()] for _ in range(ROUNDS)]
    totals = []
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        cpu, clock = map(median, zip(*runs, strict=True))
        totals.append(cpu)
        print(f"{name:22} {cpu:5.2f} s of CPU  {clock:5.2f} s by the clock")
    print(f"{'ratio of CPU times':22} {totals[0] / totals[1]:5.2f}")
    return totals[0] > 2 * totals[1]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
