"""Reads the shared blobs and files that chats cite."""
