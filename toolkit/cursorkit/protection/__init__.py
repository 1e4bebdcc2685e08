"""Holds the settings, the schedulers and the record of runs behind `protect`.

A run that finds nothing to do loads only this package, so it must not import the readers of chats.
"""
