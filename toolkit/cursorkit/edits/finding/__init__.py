"""Works out where the folders of stranded workspaces went."""
