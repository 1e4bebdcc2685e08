"""Finds the secrets in stored text, and masks them in whatever we print."""
