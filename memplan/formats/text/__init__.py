"""YAML, JSON and CSV syntax, as specs, configs, baselines and saved plans use it."""
