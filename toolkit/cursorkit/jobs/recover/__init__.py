"""Recovers deleted rows, and the readable rows of damaged databases, into a new directory."""

from cursorkit.jobs.recover.family import SourceReport
from cursorkit.jobs.recover.job import RecoveredChat, Recovery, RowCounts, recover

__all__ = ["RecoveredChat", "Recovery", "RowCounts", "SourceReport", "recover"]
