"""Buffer traces in the CSV dialects of MiniMalloc and OmniMalloc."""
