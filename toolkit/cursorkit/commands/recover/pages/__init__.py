"""Finds Cursor's rows in a database's raw pages, free ones included."""
