"""Implements `protect`, which archives the chats on a schedule and can follow moved folders."""
