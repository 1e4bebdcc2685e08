"""Compares two sets of Cursor data of any kind."""
