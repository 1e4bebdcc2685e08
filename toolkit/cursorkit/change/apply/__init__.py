"""Carries a plan out on Cursor's files."""
