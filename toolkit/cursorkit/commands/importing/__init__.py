"""Implements `import`, which merges in the chats of a snapshot, another profile or a backup."""
