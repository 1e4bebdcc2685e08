"""What the agent saw and did on a machine, and who else could read the record of it."""

from cursorkit.jobs.audit.examine import audit
from cursorkit.jobs.audit.model import Audit

__all__ = ["Audit", "audit"]
