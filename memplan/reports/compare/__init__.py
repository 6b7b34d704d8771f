"""Reports of a `Comparison`."""
