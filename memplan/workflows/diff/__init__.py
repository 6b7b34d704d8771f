"""What changed between two inputs or saved analyses, and which tensors did it."""
