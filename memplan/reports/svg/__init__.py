"""A layout as an SVG figure."""
