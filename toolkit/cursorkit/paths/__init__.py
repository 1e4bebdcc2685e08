"""Parses, compares and maps paths by each system's rules, and derives ids from them. No I/O."""
