"""Turns rows and files into workspaces, conversations and messages."""
