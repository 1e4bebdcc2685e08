"""What the user asked and what the agent did, read from the messages of every chat."""
