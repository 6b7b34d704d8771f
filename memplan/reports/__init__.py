"""Reports. They format results and compute nothing."""
