"""The gate: is each target within its budget, and no larger than its baseline?"""
