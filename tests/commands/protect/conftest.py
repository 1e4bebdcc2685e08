import os
import sys

import pytest

from cursorkit.protection import notifying
from cursorkit.protection.schedulers import Cron
from tests.commands.protect.scheduling import Tools
from tests.rescue.losing import Victim


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Stand-ins for the schedulers' programs, so that no test touches this machine's jobs."""
    tools = Tools(tmp_path / "tools")
    monkeypatch.setenv("PATH", str(tools.directory), prepend=os.pathsep)
    monkeypatch.setattr(Cron, "why_idle", lambda self: None)
    if sys.platform != "linux":
        pytest.skip("the stand-ins are those of Linux")
    return tools


@pytest.fixture
def notices(monkeypatch):
    """The desktop notifications that runs in this process have shown."""
    shown = []
    monkeypatch.setattr(notifying, "notify", lambda text: shown.append(text) or True)
    return shown


@pytest.fixture
def victim(home, tools, notices, run, vault):
    """Three chats that are protected, with moves followed."""
    victim = Victim(home)
    run("protect", vault, "--follow-moves", "--yes")
    return victim
