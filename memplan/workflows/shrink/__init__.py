"""`shrink`: the one command that makes an input need less memory."""
