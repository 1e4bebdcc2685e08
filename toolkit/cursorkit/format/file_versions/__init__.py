"""The places that keep earlier texts of files. A new one is a class and a line in `sources`."""
