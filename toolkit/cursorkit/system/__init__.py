"""Deals with this machine: processes, locks, scratch space, and reading and writing files."""
