"""`prune`: removes chats and blobs, and gives their space back."""
