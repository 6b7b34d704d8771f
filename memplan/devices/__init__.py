"""What a runtime adds to a plan on the machine that runs it."""
