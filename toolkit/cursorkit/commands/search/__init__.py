"""Finds text in conversations."""
