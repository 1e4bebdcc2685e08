"""One library call per command, each returning a typed result."""
