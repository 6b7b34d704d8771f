- id: memplan-check
  name: memplan check
  description: Fail if a target of memplan.yaml is over its budget or larger than its baseline.
  entry: memplan check
  language: python
  # A deleted model matters too, and pre-commit matches no deleted file against a pattern.
  always_run: true
  pass_filenames: false
