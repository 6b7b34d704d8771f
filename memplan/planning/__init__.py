"""Planning on integers alone: problems, planners, bounds and the verifier."""
