"""The log that IREE prints before it lays out its slices."""
