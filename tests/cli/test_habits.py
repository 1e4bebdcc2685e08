import subprocess
import sys

import click
import pytest
from click.shell_completion import ShellComplete

import cursorkit
from cursorkit.cli.main import COMMANDS, cli
from tests.support import file_bytes


def completions(*words):
    complete = ShellComplete(cli, {}, "cursorkit", "_CURSORKIT_COMPLETE")
    return [item.value for item in complete.get_completions(list(words[:-1]), words[-1])]


def test_completion_offers_chats_and_vanished_paths_and_leaves_no_trace(sample, home, tmp_path):
    app = sample.project("code/app")
    sample.chat(app, chat_id="abc-1"), sample.chat(app, chat_id="xyz-2")
    (home / "code/app").rename(home / "code/shop")
    before = file_bytes(tmp_path)
    assert completions("mig") == ["migrate"]
    assert completions("show", "ab") == completions("attach", "a") == ["abc-1"]
    assert [path.lower() for path in completions("migrate", "")] == [str(home / "code/app").lower()]
    assert completions("show", "--data", str(tmp_path / "nowhere"), "") == []
    assert file_bytes(tmp_path) == before


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_the_shared_options(run, name):
    text = run(name, "-h").stdout
    assert f"cursorkit {name}" in text.partition("Example:")[2]
    assert all(option in text for option in ("--data", "--json", "--no-copy", "--quiet"))
    if cli.get_command(click.Context(cli), name).result is cursorkit.Preview:
        assert "--dry-run" in text and "--yes" in text


def test_help_is_grouped_by_task_and_imports_no_job():
    script = (
        "import sys; from cursorkit.cli.main import cli; cli(['--help'], standalone_mode=False);"
        "print([name for name in ('apsw', 'msgspec', 'deepdiff') if name in sys.modules])"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert output.index("Get chats back:") < output.index("  doctor") < output.index("Read:")
    assert output.endswith("[]\n")


def test_version(run):
    assert cursorkit.__version__ in run("--version").stdout


def test_the_demo_runs_the_real_commands_and_touches_nothing_of_the_users(sample, home, run):
    sample.chat(sample.project("code/app"))
    before = file_bytes(home)
    steps = run.json("demo")["steps"]
    assert steps[0]["command"] == "cursorkit migrate --dry-run"
    assert "2 chats listed as planned" in steps[1]["output"]
    assert "Nothing is lost. 1 project moved." in steps[-1]["output"]
    assert file_bytes(home) == before
    assert run.json("log")["operations"] == []
