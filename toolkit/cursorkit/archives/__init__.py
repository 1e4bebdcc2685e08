"""Archives: small profiles of our own that hold whole chats."""
