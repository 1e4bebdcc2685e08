"""Captures an installation's chat data, with a manifest that shows its integrity."""

from cursorkit.jobs.snapshot.capture import Snapshot, take_snapshot

__all__ = ["Snapshot", "take_snapshot"]
