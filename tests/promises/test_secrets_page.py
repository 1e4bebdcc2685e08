"""The promises of the two pages on secrets that no other test holds cursorkit to."""

import base64
import re
import socket
import tomllib
import uuid
from pathlib import Path

import pytest

from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from cursorkit.secrets import rules as patterns
from cursorkit.secrets.leaks import LeakCheck
from cursorkit.secrets.matching import Hit
from tests.homes import write
from tests.secrets.examples import ACME, BADGE, hits
from tests.secrets.made_up import HEX, github_token, noise, password
from tests.support import ROOT, slug_directory
from tools.measure.secret_rates import measure

pytestmark = pytest.mark.usefixtures("quick_writes")

TOKEN = github_token(4)


@pytest.fixture(scope="module")
def manual():
    return " ".join((ROOT / "docs/development/secrets.md").read_text(encoding="utf-8").split())


@pytest.fixture
def say(sample):
    def add_chat(*texts, title="Chat"):
        return sample.chat(sample.project("app"), title, [*map(rows.user, texts)])

    return add_chat


def found(run, *options):
    return run.json("audit", "--reveal", *options)["secrets"]


def kinds_by_value(run, rules):
    write(Path("rules.toml"), rules)
    return {each["value"]: each["kind"] for each in found(run, "--rules", "rules.toml")}


@pytest.mark.parametrize("command", ["show", "search"])
def test_show_and_search_mask_by_a_users_rules(command, say, run):
    chat = say(f"walnut {BADGE}")
    words = [command, chat if command == "show" else "walnut", "--redact"]
    write(Path("rules.toml"), ACME)
    assert BADGE in run(*words).stdout
    masked = run(*words, "--rules", "rules.toml").stdout
    assert "[hidden]" in masked and BADGE not in masked


@pytest.mark.parametrize(
    ("value", "is_sought"),
    [
        (noise(7), False),
        (noise(8), True),
        ("w" * 19, False),
        ("w" * 20, True),
        ("4" * 19, False),
        ("4" * 20, True),
    ],
)
def test_the_last_search_passes_over_short_secrets_words_and_numbers(value, is_sought):
    check = LeakCheck([Hit("env-secret", value.encode())])
    for stored in (value, value.encode().hex()):
        assert bool(check.secrets_in(f"<p>{stored}</p>".encode())) == is_sought


def test_a_redacted_archive_in_a_folder_fails_if_a_secret_is_left(say, run, monkeypatch):
    say(f"use {TOKEN}", f"or {base64.b64encode(TOKEN.encode()).decode()}")
    monkeypatch.setattr("cursorkit.secrets.masking.decodings_of", lambda data: ())
    assert "is left after masking" in run("archive", "out", "--redact", code=1).stderr


def test_each_editor_database_is_searched_but_not_cursors_credentials(sample, home, run):
    app = sample.project("app")
    databases = [sample.database, app.database, home / "app/.cursor/state.vscdb"]
    expected = {github_token(seed): str(database) for seed, database in enumerate(databases)}
    for token, database in expected.items():
        put(Path(database), "ItemTable", {"some.extension": {"note": token}})
    put(sample.database, "ItemTable", {"cursorAuth/accessToken": github_token(9)})

    secrets = found(run)

    assert {each["value"]: each["source"]["file"] for each in secrets} == expected
    assert [each["time"] for each in secrets] == [None] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32", "utf-32-be"])
def test_a_file_is_searched_in_each_encoding(encoding, sample, home, run):
    sample.chat(sample.project("app"))
    project = slug_directory(home, home / "app")
    files = [project / "terminals/1.txt", project / "agent-tools/1.txt"]
    files.append(home / ".cursor/plans/a.plan.md")
    expected = {github_token(seed): str(file) for seed, file in enumerate(files)}
    for token, file in expected.items():
        write(Path(file), f"Log in with {token}\n".encode(encoding))

    assert {each["value"]: each["source"]["file"] for each in found(run)} == expected


def test_a_secret_in_shared_content_is_given_to_one_chat_that_cites_it(sample, run):
    app, key = sample.project("app"), "composer.content." + noise(64, 0, HEX)
    edit = rows.tool("edit_file_v2", {"path": "a"}, {"afterContentId": key})
    sample.chat(app, "Cites nothing")
    citing = [sample.chat(app, title, [edit]) for title in ("One", "Two")]
    put(sample.database, "cursorDiskKV", {key: TOKEN})

    [secret] = found(run)

    assert secret["conversation_id"] in citing


def test_the_kinds_are_as_many_as_stated_and_those_named_exist(manual):
    book = tomllib.loads((ROOT / "toolkit/cursorkit/secrets/rules.toml").read_text("utf-8"))
    groups = [group for group in book.values() if isinstance(group, list)]
    kinds = {rule["kind"] for group in groups for rule in group}
    table = manual[manual.index("| Kind |") : manual.index("These raise no alarm")]
    named = set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"\| \| ([^|]+)", table))))

    assert f"There are {len(kinds)} kinds" in manual
    assert len(named) > 20 and named <= kinds


@pytest.mark.parametrize("value", [noise(32, 0, HEX), str(uuid.UUID(noise(32, 1, HEX)))])
def test_a_hash_or_uuid_is_a_secret_only_under_a_name_such_as_api_key(value):
    assert hits(f"BUILD={value}") == []
    assert hits(f"API_KEY={value}") == [("env-secret", value)]


@pytest.mark.parametrize("value", ["your_key_here", "changeme", "$TOKEN", "process.env.KEY"])
def test_the_placeholders_and_references_that_are_named_raise_no_alarm(value):
    assert hits(f"API_KEY={value}") == []


def test_an_assigned_secret_needs_8_mixed_characters():
    value = password()[-8:]
    assert hits(f'password = "{value}"') == [("assigned-secret", value)]
    assert hits(f'password = "{value[1:]}"') == []


@pytest.mark.parametrize(("words", "alarms"), [(11, 0), (12, 1), (24, 1)])
def test_a_recovery_phrase_has_12_to_24_words(words, alarms):
    phrase = " ".join(f"oak{letter}" for letter in "abcdefghijklmnopqrstuvwx"[:words])
    assert hits(f'mnemonic = "{phrase}"') == [("recovery-phrase", phrase)] * alarms


def test_no_key_is_checked_with_its_service(say, run, monkeypatch):
    say(TOKEN)
    attempts = []
    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, lambda *given: attempts.append(given))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given, **_: attempts.append(given) or [])

    assert [each["kind"] for each in found(run)] == ["github-token"]
    assert attempts == []


class TestYourOwnRules:
    def test_the_example_on_the_page_works_on_rows_and_files(self, say, home, run):
        page = (ROOT / "docs/secrets.md").read_text(encoding="utf-8")
        [example] = re.findall(r"(?s)```toml\n(.*?)```", page)
        in_a_file = "acme-" + noise(20, 1)
        say(f"Mine is {BADGE}, and not acme-{'ab' * 10}")
        write(home / ".cursor/plans/a.plan.md", f"Use {in_a_file}\n")
        assert kinds_by_value(run, example) == {BADGE: "acme-badge", in_a_file: "acme-badge"}

    def test_a_built_in_rule_names_a_token_that_it_knows_by_its_prefix(self, say, run):
        say(f"{TOKEN} and {BADGE}")
        rules = "[[rules]]\nid = 'ours'\nregex = '(?:ghp_|acme-)[A-Za-z0-9]+'"
        assert kinds_by_value(run, rules) == {TOKEN: "github-token", BADGE: "ours"}

    def test_an_allowlist_never_hides_what_a_built_in_rule_finds(self, say, run):
        say(f"{TOKEN} and {BADGE}")
        rules = f"[allowlist]\nregexes = ['.']\n{ACME}"
        assert kinds_by_value(run, rules) == {TOKEN: "github-token"}

    @pytest.mark.parametrize("rules", ["[[rules]\n", ACME + "entropy = 'high'"])
    def test_a_bad_file_stops_the_command_with_exit_code_2(self, rules, say, run):
        say("Hi")
        write(Path("rules.toml"), rules)
        assert "rules.toml" in run("report", "r.html", "--rules", "rules.toml", code=2).stderr
        assert not Path("r.html").exists()

    def test_a_character_outside_ascii_works_as_a_literal(self, say, run):
        value = "clé-" + noise(20)
        say(f"Use {value}")
        rules = "[[rules]]\nid = 'ours'\nregex = 'clé-[A-Za-z0-9]{20}'\nkeywords = ['clé']"
        assert kinds_by_value(run, rules) == {value: "ours"}

    @pytest.mark.parametrize("has_re2", [True, False])
    def test_only_re2_takes_unicode_classes(self, has_re2, say, run, monkeypatch, request):
        if has_re2:
            pytest.importorskip("re2")
        else:
            monkeypatch.setattr(patterns, "_re2", lambda: None)
        patterns.compiled.cache_clear()
        request.addfinalizer(patterns.compiled.cache_clear)
        say("Use acme-QwErTy")
        write(Path("rules.toml"), "[[rules]]\nid = 'ours'\nregex = 'acme-\\p{L}{6}'")

        audit = run.json("audit", "--rules", "rules.toml")

        assert [each["kind"] for each in audit["secrets"]] == ["ours"] * has_re2
        assert any("'ours' is not used" in each for each in audit["warnings"]) != has_re2


def test_the_measured_rates_are_those_of_the_current_rules(manual):
    rates = measure([0])
    caught, alarms = rates.secrets - len(rates.missed), len(rates.false_alarms)
    assert f"has {rates.secrets} made-up secrets" in manual
    assert f"and {rates.harmless} harmless look-alikes" in manual
    assert f"blind | {caught} | {alarms} | {rates.recall:.1%} | {rates.precision:.1%} |" in manual
