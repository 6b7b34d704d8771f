"""A plan in the forms that a build can use."""
