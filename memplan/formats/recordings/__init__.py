"""Recordings of PyTorch's allocators: memory snapshots and profiler traces."""
