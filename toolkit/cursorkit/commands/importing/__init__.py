"""Merges chats from a snapshot, another profile or a backup into this data."""
