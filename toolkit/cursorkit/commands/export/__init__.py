"""Writes a file per conversation."""
