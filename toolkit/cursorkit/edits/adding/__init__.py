"""Adds a chat from other data: its rows, blobs and files."""
