"""Implements the commands, one to a module or folder. Each call returns a typed result.

Nearly every call takes the `Profile` to work on.
"""
