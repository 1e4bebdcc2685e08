"""Fuzzes the parsers that cursorkit has of its own. Run it with `make fuzz`."""
