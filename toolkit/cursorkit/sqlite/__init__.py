"""Opens, copies, scans, compares and parses SQLite databases, with no knowledge of Cursor."""
