import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

RECIPES = ROOT / "recipes"
EXPECTED = {
    "renamed-folder.sh": [r"2 chats listed as planned", r"Fix the cart total +\S+/code/shop"],
    "moved-projects-folder.sh": [
        r"4 chats listed",
        r"Clean the build +\S+/projects/api",
        "applied",
    ],
    "new-laptop.sh": [r"Import 4 chats", r"Add a checkout page +\S+/home/work/app", r"\n4 chats\."],
    "backup.sh": [r"4 new", r"Nothing is new", r"brought back.*\n  Fix the cart total"],
    "two-machines.sh": [
        r"Import 4 chats",
        r"Import 1 chat",
        r"(?s)(Nothing to do: the data already has the 5.*){2}",
    ],
    "worktree.sh": [r"Copy 2 chats", r"\(1\) Fix the cart total +\S+/app-feature"],
    "colleague.sh": [
        r"search for their bytes found none",
        r"Import 1 chat from \S+cart.zip into \S+/colleague/code/app",
    ],
    "shrink-database.sh": [
        r"would free about",
        r"Prune 2 chats",
        r"1 match in 1 chat",
        r"Import 1 chat",
    ],
    "overwritten-file.sh": [
        r"1 missing",
        r"\n-    return round\(",
        r"Wrote 3 files",
        r"\ndef total.*\n.*round",
        r"notes.md is back: Ask about VAT",
    ],
    "corrupted-database.sh": [
        r"4 chats are missing. 4 can come back whole.",
        r"\n4 chats\.",
        r"(?s)4 chats are whole\..*4 chats are whole\.",
    ],
    "audit-with-custody.sh": [r"rm -rf dist", r"[1-9]\d* timeline.jsonl", r"(?i)intact|unchanged"],
    "collected-incident.sh": [
        r"3 users, 3 chats",
        r"passed verification",
        r"Around each finding\ndev2 on build-7, .*\n.* chat began\n.* sent a prompt\n"
        r".* Fetched https.*\n.* Read github-token .*\.env.*\n"
        r".* Sent github-token .*collect.*\n.* Edited .*hooks.json.*\n.*curl -s",
        r"Tokens in the page: 0",
    ],
    "diff-snapshots.sh": [r"2 changed", r"code/shop"],
    "inventory-report.sh": [r"conversations,active,,,4", r"<title>\w"],
    "notes-vault.sh": ["1 chat holds every word", r"\[Fix the cart total\]\(app/"],
    "many_machines.py": [
        r"me@.* \(macos\): 2 workspaces, 4 active",
        r"\(windows\): 2 workspaces",
        r"held by dev2@build-7, dev3@build-7\n",
    ],
    "python_api.py": ["Fix the cart total: user, assistant", "12 messages", "2 chats changed"],
}


def test_every_recipe_is_checked_and_listed():
    names = {path.name for path in RECIPES.iterdir()} - {"README.md", "sample.sh", "__pycache__"}
    assert {name for name in names if name.endswith((".sh", ".py"))} == set(EXPECTED)
    assert all(f"({name})" in (RECIPES / "README.md").read_text() for name in names)


@pytest.mark.parametrize("name", EXPECTED)
def test_recipe(name, home, monkeypatch):
    if name.endswith(".sh") and os.name == "nt":
        pytest.skip("the shell recipes need bash")
    if name == "many_machines.py":
        pytest.importorskip("duckdb")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    program = "bash" if name.endswith(".sh") else sys.executable
    done = subprocess.run([program, RECIPES / name], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for pattern in EXPECTED[name]:
        assert re.search(pattern, done.stdout), done.stdout
    assert list(home.iterdir()) == []
