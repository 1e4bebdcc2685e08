"""Bounds on sizes. A row past the first two is named, skipped and never rewritten."""

MAX_VALUE_BYTES = 64 * 1024 * 1024
MAX_NESTING = 200
LARGE_VALUE_BYTES = 10 * 1000 * 1000  # worth a warning, but read


SMALL_DATABASE_BYTES = 64 * 1024 * 1024  # reading all of one costs next to nothing
