"""Specs in YAML or JSON."""
