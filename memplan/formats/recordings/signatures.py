"""Patterns for the first bytes of each kind of recording."""

GZIP = rb"\x1f\x8b\x08"
PICKLE = rb"\x80[\x02-\x05]"
_JSON = rb"(?:\xef\xbb\xbf)?\s*+"
_SNAPSHOT_KEY = rb"(?:segments|device_traces|total_size)"
JSON_SNAPSHOT = (
    _JSON + rb'(?:\[\s*+\{[^{]{0,999}?"total_size"\s*:|\{.{0,9999}?"device_traces"\s*:\s*\[\s*[][]'
    rb'|\{.{0,9999}?"segments"\s*:\s*\[\s*\{[^{]{0,999}?"(?:total_size|blocks)"\s*:)'
)
TRACE = (
    _JSON + rb'(?:\{.{0,65536}?"traceEvents"\s*:\s*\[\s*[]{]|\[\s*+\{[^{]{0,999}?"ph"\s*:'
    rb'|\{\s*"schemaVersion"\s*:\s*\d+,\s*"deviceProperties")'
)
RECORDING = b"|".join([GZIP, PICKLE + rb".{0,9999}?" + _SNAPSHOT_KEY, JSON_SNAPSHOT, TRACE])
