"""Plans the removal of chats: into an archive, or for good from every file of Cursor's."""
