"""Implements `prune`, which removes chats and blobs and gives their disk space back."""
