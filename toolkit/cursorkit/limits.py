"""Sets the size limits that the whole package shares."""

# A row that is larger, or more deeply nested, than these is reported, skipped and never rewritten.
MAX_VALUE_BYTES = 64 * 1024 * 1024
MAX_NESTING = 200

# A value larger than this gets a warning, but is still read.
LARGE_VALUE_BYTES = 10 * 1000 * 1000

# Reading all of a database up to this size costs next to nothing.
SMALL_DATABASE_BYTES = 64 * 1024 * 1024
