"""Turns results into text, JSON, CSV, Markdown and HTML."""
