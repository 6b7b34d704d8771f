"""Changes to a spec that can lower its peak. Passes propose, and workflows choose."""
