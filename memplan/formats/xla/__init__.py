"""The dumps that XLA writes with `--xla_dump_to`."""
