"""Trying a plan on real memory."""
