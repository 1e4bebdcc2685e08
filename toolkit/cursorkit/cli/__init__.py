"""A small module per command: parse, call, print."""
