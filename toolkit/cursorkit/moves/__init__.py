"""Finds out where a renamed or moved folder went."""
