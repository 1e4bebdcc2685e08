"""Finds out why chats are not showing, and changes nothing."""
