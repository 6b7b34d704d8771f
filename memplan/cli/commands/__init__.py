"""One module per command. Each defines a click command under the name `command`."""
