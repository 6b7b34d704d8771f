"""Reports of a run of `check`."""
