"""The catalog of an installation's chats, and the one way to choose and read them."""
