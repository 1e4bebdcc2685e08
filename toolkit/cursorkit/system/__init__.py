"""This machine: processes, locks, scratch space, copying, writing and walking files."""
