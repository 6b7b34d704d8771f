"""The largest inputs memplan accepts."""

MAX_TENSORS = 1_000_000
MAX_TEXT_BYTES = 256 * 2**20
MAX_NESTING = 32
MAX_NODES = 50_000_000
"""Scalars, lists and mappings in a spec once aliases and `repeat` are expanded."""
MAX_RANK = 32
INT_LIMIT = 2**62
"""Steps and total bytes stay below this, so that two of them add up within 64 bits."""
NO_LIMIT = INT_LIMIT - 1
"""The largest distance of a trail, which stands for no upper limit."""
