"""The tensor pool: the one place where orders and lifespans become lifetimes."""
