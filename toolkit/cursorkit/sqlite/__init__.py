"""Connections, private copies, scans, comparison and raw pages. It knows nothing of Cursor."""
