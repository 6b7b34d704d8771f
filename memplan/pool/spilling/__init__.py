"""Choosing a pool for each buffer that has a choice."""
