"""Reads SQLite's files as bytes, to see what SQLite itself no longer shows.

Written from https://www.sqlite.org/fileformat2.html. Every length and pointer is distrusted.
"""
