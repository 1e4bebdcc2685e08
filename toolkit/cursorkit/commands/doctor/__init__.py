"""Implements `doctor`, which finds out why chats are not showing and changes nothing."""
