"""Snapshots and profiler traces in the shapes that PyTorch writes."""

import json
import pickle

MIB = 2**20
SITE = "/venv/lib/python3.12/site-packages"


def frame(file, line=1, name="f"):
    return {"filename": file, "line": line, "name": name}


def native(name):
    return frame("??", 0, name)


def at(line):
    return [frame(f"{SITE}/torch/nn/modules/linear.py"), frame("/home/me/train.py", line, "step")]


def event(action, address, size, frames=(), **more):
    return {"action": action, "addr": address, "size": size, "frames": list(frames), **more}


def alloc(address, size, line=1):
    return event("alloc", address, size, at(line))


def free(address, size):
    return [event(action, address, size) for action in ("free_requested", "free_completed")]


def oom(size, device_free=0, line=9):
    return {"action": "oom", "size": size, "device_free": device_free, "frames": at(line)}


def block(address, size, state="active_allocated", frames=()):
    rounded = {"size": size + -size % 512, "requested_size": size}
    return {"address": address, **rounded, "state": state, "frames": list(frames)}


def segment(size, *blocks, **more):
    fields = {"device": 0, "address": 0, "stream": 0, "segment_pool_id": (0, 0), **more}
    return {**fields, "total_size": size, "blocks": list(blocks)}


def snapshot(segments, *traces, protocol=4):
    return pickle.dumps({"segments": segments, "device_traces": list(traces)}, protocol)


def memory(time, address, size, allocated, reserved=0, name="[memory]", device=(1, 0), thread=1):
    fields = {"Device Type": device[0], "Device Id": device[1], "Addr": address, "Bytes": size}
    totals = {"Total Allocated": allocated, "Total Reserved": reserved}
    return {"ph": "i", "name": name, "pid": 1, "tid": thread, "ts": time, "args": fields | totals}


def span(name, start, end, category="cpu_op", thread=1, sequence=None):
    fields = {} if sequence is None else {"Sequence number": sequence}
    times = {"ts": start, "dur": end - start}
    return dict(ph="X", cat=category, name=name, pid=1, tid=thread, args=fields, **times)


def trace(*events):
    return json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()
