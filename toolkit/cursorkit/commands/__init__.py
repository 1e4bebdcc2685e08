"""A module or folder per command. Each call takes a `Profile` and returns a typed result."""
