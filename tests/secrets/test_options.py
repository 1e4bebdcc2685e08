"""`--rules`, and secrets in the titles that commands other than `audit` print."""

import subprocess
import sys

from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome
from tests.secrets.examples import ACME, BADGE
from tests.secrets.made_up import github_token


def test_a_users_rules_find_and_mask_in_each_command(sample, run, tmp_path):
    rules, page = tmp_path / "rules.toml", tmp_path / "report.html"
    rules.write_text(f"[extend]\nuseDefault = true\n{ACME}", encoding="utf-8")
    sample.chat(sample.project("app"), f"Badge {BADGE}", [rows.user(f"Mine is\n{BADGE}")])
    assert run.json("audit")["secrets"] == []

    document = run.json("audit", "--rules", rules)
    run("report", page, "--audit", "--rules", rules)

    assert {each["kind"] for each in document["secrets"]} == {"acme"}
    assert any("`extend` is ignored" in warning for warning in document["warnings"])
    for output in (
        str(document),
        run("timeline", "--rules", rules).output,
        page.read_text("utf-8"),
    ):
        assert "Badge [hidden]" in output
        assert BADGE not in output
    assert "missing.toml" in run("audit", "--rules", tmp_path / "missing.toml", code=2).output


def test_a_token_in_a_title_is_masked_in_lists_and_previews(sample, home, run, tmp_path):
    token = github_token()
    sample.chat(sample.project("app"), f"Use {token}")
    other = SampleHome(tmp_path / "other")
    other.chat(other.project("lib"), f"Use {token} too")
    (home / "app").rename(home / "shop")
    for command in (
        ["chats"],
        ["chats", "--format", "csv"],
        ["inventory", "--all"],
        ["migrate", home / "app", home / "shop", "--dry-run", "--verbose"],
        ["import", other.home, "--dry-run", "--verbose"],
    ):
        for form in ([], ["--json"])[: 1 if "csv" in command else 2]:
            output = run(*command, *form).output
            assert "Use [hidden]" in output
            assert token[4:12] not in output


def test_ordinary_titles_load_no_rules(sample):
    sample.chat(sample.project("app"), "Fix: the cart")
    script = (
        "import atexit, sys; atexit.register(lambda: print('re2' in sys.modules)); "
        "from cursorkit.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "chats"]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert "Fix: the cart" in output
    assert output.endswith("False\n")
