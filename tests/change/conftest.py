import os

import pytest

from cursorkit.storage import running


@pytest.fixture(autouse=True)
def quick_writes(monkeypatch):
    """Listing this machine's processes and syncing its disk would be a third of each test."""
    monkeypatch.setattr(running, "list_processes", lambda also: iter(()))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
