"""Element types, lifespans, byte units, limits and errors. Imports no other layer."""
