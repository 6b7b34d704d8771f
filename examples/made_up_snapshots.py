"""Writes two small snapshots in PyTorch's format, to try memplan on without a GPU.

The run is made up. In `batch16.pickle` a training step succeeds. In `batch32.pickle` the same step
runs out of memory on a device of 8 GiB.
"""

import pickle
from pathlib import Path

MIB = 2**20
ROOM_BYTES, WEIGHT_BYTES, CACHED_BYTES = 7600 * MIB, 2048 * MIB, 180 * MIB
LAYER = [("attention", 31, 24 * MIB), ("mlp", 48, 8 * MIB)]
"""The function, the line, and the bytes for each sample."""


def snapshot(batch):
    events, sizes = [], [WEIGHT_BYTES]
    for function, line, size in LAYER * 8:
        frames = [
            {"filename": "/venv/site-packages/torch/nn/functional.py", "line": 9, "name": "linear"},
            {"filename": "/home/me/model.py", "line": line, "name": function},
        ]
        request = {"size": size * batch, "frames": frames}
        if sum(sizes) + request["size"] > ROOM_BYTES:
            events.append({"action": "oom", "device_free": ROOM_BYTES - sum(sizes), **request})
            break
        events += [{"action": a, "addr": sum(sizes), **request} for a in ("segment_alloc", "alloc")]
        sizes.append(request["size"])
    blocks = [{"size": size, "state": "active_allocated"} for size in sizes]
    blocks.append({"size": CACHED_BYTES, "state": "inactive"})
    segment = {"address": 0, "total_size": sum(sizes) + CACHED_BYTES, "blocks": blocks}
    return {"segments": [segment], "device_traces": [events]}


for batch in 16, 32:
    Path(f"batch{batch}.pickle").write_bytes(pickle.dumps(snapshot(batch)))
