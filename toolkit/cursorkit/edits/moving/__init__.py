"""Makes chats follow a folder that was renamed or moved."""
