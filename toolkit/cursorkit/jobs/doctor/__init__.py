"""Finds out why chats are not showing, and changes nothing."""

from cursorkit.jobs.doctor.diagnosis import diagnose
from cursorkit.jobs.doctor.findings import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "diagnose"]
