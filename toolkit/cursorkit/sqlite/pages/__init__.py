"""Reads SQLite's files as bytes, to see what SQLite itself no longer shows.

It follows https://www.sqlite.org/fileformat2.html, and trusts no length or pointer in a file.
"""
