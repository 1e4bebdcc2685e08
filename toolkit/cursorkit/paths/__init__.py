"""Pure functions over paths: spellings per OS, old-to-new mapping and workspace ids."""
