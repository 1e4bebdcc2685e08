"""`files` and `restore`: earlier versions of the user's files."""
