"""memplan: how much memory a network's tensors need, where each one goes, and why."""

__version__ = "0.1.0"
