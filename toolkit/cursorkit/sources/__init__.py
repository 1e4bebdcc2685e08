"""Finds Cursor's data in a home, a data directory, a database, a snapshot or a packed file."""
