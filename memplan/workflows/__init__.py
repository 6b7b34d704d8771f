"""The pipeline, and what each command does with it."""
