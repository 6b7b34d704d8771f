"""Interactive pages: one file each, which works offline."""
