"""Lists and restores the earlier versions of the user's files, for `files` and `restore`."""
