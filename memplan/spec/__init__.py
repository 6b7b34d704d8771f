"""The `Spec` that every input becomes, and one reader per format."""
