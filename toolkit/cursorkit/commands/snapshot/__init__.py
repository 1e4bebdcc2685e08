"""Captures an installation's chat data, with a manifest that shows its integrity."""
