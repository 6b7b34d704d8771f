"""Layouts as pictures: steps along one axis, addresses along the other, a box for each tensor."""
