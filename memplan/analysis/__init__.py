"""What a layout means: figures and diagnostics, computed before anything is drawn."""
