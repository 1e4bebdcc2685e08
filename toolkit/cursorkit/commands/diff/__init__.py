"""Compares two sets of Cursor data, such as live profiles, snapshots or archives."""
