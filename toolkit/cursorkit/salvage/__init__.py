"""Recovers deleted rows, and the readable rows of damaged databases, into a new directory."""
