"""The whole `analyze` command on large recordings of PyTorch's allocator.

    python -m benchmarks.recordings [EVENTS]

The snapshot has 100,000 events by default, each with a stack of 120 frames. The profiler trace has
as many memory events, each inside two calls. The exit status is 1 if either takes more than 10 s of
CPU for each 100,000 events, or more than 1 GiB.
"""

import json
import os
import pickle
import random
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory


def requests(count: int) -> Iterator[tuple[int, int]]:
    """Addresses and sizes, negative for a free. Activations pile up, and then go in reverse."""
    rng, held, address = random.Random(0), [], 1 << 40
    for made in range(count):
        is_forward = made % 3000 < 1500
        if held and rng.random() < (0.3 if is_forward else 0.7):
            at, size = held.pop(-1 - min(int(rng.expovariate(0.3)), len(held) - 1))
            yield at, -size
        else:
            held.append((address, 512 * rng.randrange(1, 1 << rng.randrange(1, 16))))
            address += held[-1][1]
            yield held[-1]


def write_snapshot(path: Path, count: int) -> None:
    """As in PyTorch's own, frames are shared, and each allocation has its own list of them."""
    rng = random.Random(0)
    native = [{"filename": "??", "line": 0, "name": f"at::native::f{n}()"} for n in range(400)]
    library = "/venv/lib/python3.12/site-packages/torch/nn/modules/module.py"
    torch = [{"filename": library, "line": n, "name": "_call_impl"} for n in range(100)]
    own = [{"filename": "/home/me/model.py", "line": n, "name": "forward"} for n in range(200)]
    events = []
    for address, size in requests(count):
        frames = [*rng.sample(native, 60), *rng.sample(torch, 10), *rng.sample(own, 50)]
        for action in ["alloc"] if size > 0 else ["free_requested", "free_completed"]:
            events.append({"action": action, "addr": address, "size": abs(size), "frames": frames})
        if len(events) >= count:
            break
    path.write_bytes(pickle.dumps({"segments": [], "device_traces": [events]}))


def write_trace(path: Path, count: int) -> None:
    events, total = [], 0
    for number, (address, size) in enumerate(requests(count)):
        total += size
        fields = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size}
        call = {"ph": "X", "tid": 1, "ts": 10 * number, "dur": 9}
        events += [
            {**call, "cat": "python_function", "name": f"model.py({number % 200}): forward"},
            {**call, "cat": "cpu_op", "name": "aten::linear", "dur": 8},
            {**call, "ph": "i", "name": "[memory]", "args": {**fields, "Total Allocated": total}},
        ]
    path.write_text(json.dumps({"traceEvents": events}, indent=2))


def main(count: int = 100_000) -> int:
    is_missed = False
    with TemporaryDirectory() as folder:
        for name, write in ("snapshot.pickle", write_snapshot), ("trace.json", write_trace):
            path = Path(folder, name)
            writer = Process(target=write, args=(path, count))  # or its memory would be counted
            writer.start()
            writer.join()
            command = [sys.executable, "-m", "memplan", "analyze", path]
            _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            seconds, mebibytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
            size = path.stat().st_size / 2**20
            print(
                f"{name:16} {size:4.0f} MiB  {seconds:5.1f} s of CPU  {mebibytes:4.0f} MiB resident"
            )
            is_missed |= bool(status) or seconds > count / 10_000 or mebibytes > 1024
    return is_missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
