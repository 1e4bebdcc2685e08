"""What planners share: finding a move, and placing, moving and adding chats."""
