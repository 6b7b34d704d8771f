"""TFLite Micro's arena: measured in the real interpreter, and shrunk by an offline plan."""
