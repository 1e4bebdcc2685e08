"""A state machine over every command that writes."""
