"""Finds Cursor's directories, and copies and reads its databases without a trace."""
