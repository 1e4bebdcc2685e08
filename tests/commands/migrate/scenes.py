"""What the migration tests set up and look at. Expected values use none of cursorkit's code."""

import json

from cursorkit.sample.builder import put
from tests.support import contents, rows, slug_directory, uri

LIST = "composer.composerData"
TABS = "workbench.panel.aichat.view.aichat.chatdata"


def history_directory(sample, file):
    value = 149417
    for letter in uri(file):
        value = (value * 31 + ord(letter) + 2**31) % 2**32 - 2**31
    return sample.data / "User/History" / format(value, "x")


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = data if isinstance(data, str | bytes) else json.dumps(data)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def add_history(sample, file, name, timestamp=1):
    directory = history_directory(sample, file)
    write(directory / name, f"version {name}")
    entries = [{"id": name, "timestamp": timestamp}]
    write(directory / "entries.json", {"version": 1, "resource": uri(file), "entries": entries})


def rename(old, new):
    new.parent.mkdir(parents=True, exist_ok=True)
    return old.rename(new)


def move_inward(folder, name):
    """`app` becomes `app/v2`, and keeps its inode."""
    return rename(folder.rename(folder.with_name("aside")), folder / name)


def first_message(data, workspace_id, chat):
    """The first message of a chat, from its own row or from an old tab."""
    stored = rows(data / "User/globalStorage/state.vscdb").get(
        ("cursorDiskKV", f"bubbleId:{chat}:m0")
    )
    if stored:
        return json.loads(stored[0])
    local = rows(data / "User/workspaceStorage" / workspace_id / "state.vscdb")
    tabs = json.loads(local["ItemTable", TABS][0])["tabs"]
    return next(tab for tab in tabs if tab["tabId"] == chat)["bubbles"][0]


def linked_file(data, workspace_id, chat):
    return first_message(data, workspace_id, chat)["context"]["fileSelections"][0]["uri"]


def migrate_and_check(run, home, *arguments, check, data=()):
    """Migrate, `check()`, see that a second run changes nothing, and undo back to the start."""
    before = contents(home)
    result = run.json("migrate", *arguments, *data, "--yes")
    assert result["applied"]
    check()
    after = contents(home)
    assert "already migrated" in run("migrate", *arguments, *data, "--yes").stdout
    assert contents(home) == after
    run("undo", *data, "--yes")
    assert contents(home) == before
    return result


def busy_project(sample, relative="code/app", tag="old"):
    """A project with a chat and one of everything else that is tied to its path."""
    workspace, folder = sample.project(relative), sample.home / relative
    chat = sample.chat(workspace, f"The {tag} chat")
    sample.transcript(workspace, chat)
    sample.cli_chat(workspace.location, f"cli-{tag}")
    write(workspace.directory / "images/shot.png", f"{tag} pixels")
    write(slug_directory(sample.home, folder) / "terminals/1.txt", f"{tag} output")
    add_history(sample, folder / "main.py", f"{tag}.py")
    put(workspace.database, "ItemTable", {f"setting.{tag}": "1"})
    windows = {"windowsState": {"lastActiveWindow": {"folder": uri(folder)}}}
    write(sample.database.with_name("storage.json"), windows)
    return workspace, chat
