"""Holds the command line: a module for each command, and the code that those modules share.

A command's module parses its options, calls the library and prints the result.
"""
