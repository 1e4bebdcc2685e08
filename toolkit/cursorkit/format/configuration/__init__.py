"""Finds and reads what configures Cursor's agent: MCP servers, hooks, rules, settings and logins.

Nothing that the configuration names is ever run.
"""
