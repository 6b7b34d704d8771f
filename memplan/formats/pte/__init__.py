"""ExecuTorch programs, read and written without ExecuTorch."""
