"""Units, element types, limits, errors, files, names and columns. Imports no other layer."""
