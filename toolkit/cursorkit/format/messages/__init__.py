"""Reads a chat's record, its messages and their tool calls."""
