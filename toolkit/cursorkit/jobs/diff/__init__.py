"""Compares two sets of Cursor data of any kind."""

from cursorkit.jobs.diff.job import diff_profiles
from cursorkit.jobs.diff.result import Diff

__all__ = ["Diff", "diff_profiles"]
