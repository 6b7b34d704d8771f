"""Files in and out: a folder per format, and the registry that finds it."""
