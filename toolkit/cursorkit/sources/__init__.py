"""Where the data is: a home, a data directory, one database or a snapshot."""
