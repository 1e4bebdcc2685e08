"""Works out which chats are lost, and how much of each the backups and other sources still hold."""
