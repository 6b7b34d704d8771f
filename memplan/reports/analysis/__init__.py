"""Reports of one `Analysis`."""
