"""Joins every source of earlier texts into one history for each file."""
