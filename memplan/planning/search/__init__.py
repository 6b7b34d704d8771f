"""Making a plan smaller, and proving that it cannot be: the parts of `search` and `best`."""
