"""What the user declared: the `Spec` that every input becomes, stored by column."""
