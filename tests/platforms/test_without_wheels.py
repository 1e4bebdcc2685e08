"""On a Python that two compiled dependencies have no wheels for, chats can still be rescued."""

import subprocess
import sys

from tests.support import listed

WITHOUT = (
    "import sys; sys.modules.update(re2=None, stringzilla=None); "
    "from cursorkit.cli.main import main; main()"
)


def cursorkit(*arguments):
    command = [sys.executable, "-c", WITHOUT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_migrate_and_search_work_and_audit_says_what_it_needs(sample, home):
    chat = sample.chat(sample.project("app"), "Fix the Parser")
    new = (home / "app").rename(home / "shop")
    assert cursorkit("migrate", home / "app", new, "--yes").returncode == 0
    assert listed(sample.data, new) == {chat}
    assert chat in cursorkit("search", "the parser", "--json").stdout
    refused = cursorkit("audit")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "needs google-re2" in refused.stderr
