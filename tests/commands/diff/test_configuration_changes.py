import getpass
import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from cursorkit.chats.profile import Profile
from cursorkit.commands.snapshot.capture import take_snapshot
from cursorkit.sample.builder import SampleHome, put
from cursorkit.sample.demo import HOOK
from cursorkit.sources.locate import locate
from tests.commands.audit.incident import SETTINGS
from tests.homes import write
from tests.secrets.made_up import github_token, noise
from tests.support import ROOT

OLD_SNAPSHOT = ROOT / "fixtures/snapshot-v1"


@pytest.fixture
def app(sample, home):
    sample.chat(sample.project("app"))
    return home / "app"


def manifest(name):
    return json.loads(Path(name, "cursorkit-manifest.json").read_bytes())


def test_the_case_the_examiner_and_what_was_left_out_are_recorded(app, home, run):
    login = write(home / ".cursor/auth.json", {"accessToken": noise(30)})
    write(home / ".cursor/extensions/a/main.js", "code")

    run("snapshot", "taken", "--case", "IR-7 \x1b[2J", "--examiner", "first responder")

    found, text = manifest("taken"), run("verify", "taken").stdout
    assert (found["case"], found["examiner"]) == ("IR-7 \x1b[2J", "first responder")
    assert (found["subject_user"], found["subject_host"]) == (
        getpass.getuser(),
        socket.gethostname(),
    )
    left_out = [each["source"] for each in found["not_collected"]]
    assert left_out == [str(login), str(home / ".cursor/extensions")]
    assert "Case: IR-7 \\x1b[2J\nExaminer: first responder\n" in text
    assert "auth.json, extensions" in text


def test_the_subject_comes_from_the_evidence_or_is_unknown(tmp_path):
    layout = locate(SampleHome(tmp_path / "other").home)
    for name, (user, host) in {"a": (None, None), "b": ("bob", "LAPTOP-7")}.items():
        with Profile(replace(layout, user=user, host=host)) as profile:
            take_snapshot(profile, name)
        found = manifest(name)
        assert (found["subject_user"], found["subject_host"]) == (user, host)
        assert (found["user"], found["host"]) == (getpass.getuser(), socket.gethostname())


def test_a_manifest_cannot_point_its_configuration_outside(app, run):
    write(app / "AGENTS.md", "Hi")
    run("snapshot", "taken")
    edited = manifest("taken")
    edited["configuration"]["files"][0]["path"] = str(app / "AGENTS.md")
    write(Path("taken/cursorkit-manifest.json"), edited)

    assert "outside the snapshot" in run("audit", "--data", "taken", code=1).stderr


def test_changes_are_shown_and_masked(sample, app, home, run):
    old, new, token = noise(20, 1), noise(20, 2), github_token()

    def configure(key, allowed, rule, is_full):
        write(home / ".cursor/mcp.json", {"mcpServers": {"db": {"env": {"K": key}}}})
        write(home / ".cursor/permissions.json", {"terminalAllowlist": allowed})
        write(app / "AGENTS.md", rule)
        state = {"modes4": [{"id": "agent", "fullAutoRun": is_full}]}
        put(sample.database, "ItemTable", {SETTINGS: {"composerState": state}})

    configure(old, ["git"], "One\nTwo\n", False)
    write(app / ".cursorrules", "Old")
    write(app / ".cursor/sandbox.json", "{}")
    run("snapshot", "before")
    configure(new, ["git", "curl"], f"One\nUse {token}\u200b\nTwo\n", True)
    (app / ".cursorrules").unlink()
    write(app / ".cursor/sandbox.json", '{"unknown": 1}')
    write(app / ".cursor/hooks.json", {"hooks": {"stop": [{"command": f"{HOOK} {token}"}]}})

    diff = run.json("diff", "before", "--exit-code", code=4)

    changes = {
        (each["change"], each["what"], each["name"]): [tuple(f.values()) for f in each["fields"]]
        for each in diff["configuration"]
    }
    assert changes.pop(("changed", "file", ".cursor/sandbox.json"))
    assert changes == {
        ("changed", "mcp-server", "db"): [("environment.K", "[hidden]", "[hidden, changed]")],
        ("changed", "allow-list", "command"): [("entries", None, ["curl"])],
        ("changed", "setting", "run-mode"): [("value", "ask-every-time", "run-everything")],
        ("changed", "rule", "AGENTS.md"): [
            ("invisible_characters", 0, 1),
            ("line 2", None, "Use [hidden]<1 invisible>"),
        ],
        ("removed", "rule", ".cursorrules"): [],
        ("added", "hook", "stop"): [],
    }
    printed = json.dumps(diff) + run("diff", "before").output + run("diff", "before", "-v").output
    assert f"{HOOK} [hidden]" in run("diff", "before").stdout
    assert [each for each in (old, new, token) if each[4:16] in printed] == []


def test_what_one_side_did_not_collect_is_not_called_added(sample, app, home, run):
    write(home / ".cursor/mcp.json", {"mcpServers": {"db": {"command": "a"}}})

    for sides in ([OLD_SNAPSHOT, home], [home, OLD_SNAPSHOT], [sample.database, home]):
        diff = run.json("diff", *sides)
        assert (diff["configuration"], len(diff["configuration_not_compared"])) == ([], 1)
    assert "Not compared" in run("diff", OLD_SNAPSHOT).stdout


def test_configuration_that_moved_with_its_project_has_not_changed(app, home, run):
    write(app / "AGENTS.md", "Hi")
    run("snapshot", "before")
    run("migrate", app, app.rename(home / "shop"), "--yes")

    diff = run.json("diff", "before")

    assert (len(diff["workspaces"]["moved"]), diff["configuration"]) == (1, [])
