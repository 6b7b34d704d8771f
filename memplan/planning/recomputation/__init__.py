"""Which operators to run again, so that a sequence of them fits a limit at the least cost."""
