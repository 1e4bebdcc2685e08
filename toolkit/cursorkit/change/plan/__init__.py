"""Describes a change as typed steps, previews it, and checks that it loses nothing."""
