"""Chats, prompts, tool calls and file edits, in the order of their times."""
