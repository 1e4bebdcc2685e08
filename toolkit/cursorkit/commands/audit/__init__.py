"""Audits what the agent saw and did on a machine, and who else could read the record of it."""
