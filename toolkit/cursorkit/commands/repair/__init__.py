"""Implements `repair`, which brings back lost chats and makes the fixes that lose nothing."""
