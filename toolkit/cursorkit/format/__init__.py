"""Describes how Cursor stores its data: keys, chat indexes, stores, messages and links."""
