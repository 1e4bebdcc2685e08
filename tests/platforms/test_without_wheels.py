"""On a Python that two compiled dependencies have no wheels for, every command works."""

import json
import subprocess
import sys

from tests.secrets.made_up import github_token
from tests.support import listed

WITHOUT = (
    "import sys; sys.modules.update(re2=None, stringzilla=None); "
    "from cursorkit.cli.main import main; main()"
)


def cursorkit(*arguments):
    command = [sys.executable, "-c", WITHOUT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_migrate_and_search_work(sample, home):
    chat = sample.chat(sample.project("app"), "Fix the Parser")
    new = (home / "app").rename(home / "shop")
    assert cursorkit("migrate", home / "app", new, "--yes").returncode == 0
    assert listed(sample.data, new) == {chat}
    assert chat in cursorkit("search", "the parser", "--json").stdout


def test_secrets_are_found_and_masked_just_as_with_them(sample, home, tmp_path, run):
    workspace, token = sample.project("app"), github_token(1)
    sample.chat(workspace, f"Use {token} to push")
    run("snapshot", tmp_path / "before")
    sample.chat(workspace, f"And DB_PASSWORD=hunter2x9Qz with {token}")
    for command in (["audit"], ["timeline"], ["diff", tmp_path / "before", "--verbose"]):
        done = cursorkit(*command, "--json")
        assert token not in done.stdout
        slow, fast = json.loads(done.stdout), run.json(*command)
        assert slow | {"warnings": []} == fast | {"warnings": []}
    assert len(json.loads(cursorkit("audit", "--json").stdout)["secrets"]) >= 3
    assert cursorkit("report", tmp_path / "report.html", "--audit").returncode == 0
    assert token not in (tmp_path / "report.html").read_text(encoding="utf-8")
