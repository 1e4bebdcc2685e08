"""Rules from a gitleaks configuration."""

import base64
import json
import re

import pytest

from cursorkit.chats.profile import open_data
from cursorkit.errors import UsageError
from cursorkit.reporting import Warnings
from cursorkit.sample import builder as rows
from cursorkit.secrets import rules as patterns
from cursorkit.secrets.gitleaks import for_python, read_gitleaks
from cursorkit.secrets.scan import sift_rows
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sqlite import parallel
from cursorkit.system import workers
from tests.secrets.examples import ACME, BADGE
from tests.secrets.made_up import noise


@pytest.fixture(params=["re2", "re"])
def load(request, tmp_path, monkeypatch):
    if request.param == "re":
        monkeypatch.setattr(patterns, "_re2", lambda: None)
    patterns.compiled.cache_clear()

    def load(text):
        (tmp_path / "rules.toml").write_text(text, encoding="utf-8")
        warnings = Warnings()
        return read_gitleaks(tmp_path / "rules.toml", warnings), warnings.messages

    yield load
    patterns.compiled.cache_clear()


def found(rules, text):
    return [v.decode() for rule in rules.cued(text.encode()) for _, v in rule.values(text.encode())]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", ["pin", "pin", "pin"]),
        ("secretGroup = 2", ["1111", "1234", "9870"]),
        ("secretgroup = 2\nentropy = 1", ["1234", "9870"]),
        ("keywords = ['DOOR']", ["pin", "pin", "pin"]),
        ("keywords = ['window']", []),
        ("secretGroup = 2\n[rules.allowlist]\nregexes = ['^1']", ["9870"]),
        ("secretGroup = 2\n[[rules.allowlists]]\nstopwords = ['23']", ["1111", "9870"]),
        (
            "secretGroup = 2\n[allowlist]\nregexTarget = 'match'\nregexes = ['n 9']",
            ["1111", "1234"],
        ),
        ("secretGroup = 2\n[allowlist]\nregexTarget = 'line'\nregexes = ['ok$']", ["1111", "9870"]),
        ("[[allowlists]]\ntargetRules = ['other']\nregexes = ['.']", ["pin", "pin", "pin"]),
        ("[[allowlists]]\ntargetRules = ['pin']\nregexes = ['.']", []),
        ("[allowlist]\ncondition = 'AND'\npaths = ['a']\nregexes = ['.']", ["pin", "pin", "pin"]),
        (
            "secretGroup = 2\n[allowlist]\ncondition = 'AND'\nregexes = ['^1']\nstopwords = ['4']",
            ["1111", "9870"],
        ),
    ],
)
def test_each_setting_has_its_effect(load, settings, expected):
    rules, _ = load(f"[[rules]]\nid = 'pin'\nregex = '(pin) (\\d+)'\n{settings}")
    assert found(rules, "Door: pin 1111\npin 1234 ok\npin 9870") == expected


def test_whatever_is_ignored_is_named(load):
    rules, warnings = load(
        f"title = 'Ours'\n[extend]\nuseDefault = true\n"
        "[allowlist]\ncommits = ['a']\npaths = ['b']\n"
        f"{ACME}path = 'x'\ntags = ['t']\nnewThing = 1\n[[rules.required]]\nid = 'a'\n"
        "[[rules]]\nid = 'by-name'\npath = 'p12$'\n[[rules]]\nid = 'broken'\nregex = '(a'\n"
        "[[rules]]\nid = 'helper'\nregex = 'a'\nskipReport = true"
    )
    assert found(rules, f"a {BADGE}") == [BADGE]
    assert {*re.findall(r"`(\w+)` is ignored", " ".join(warnings))} == {
        *("extend", "commits", "paths", "path", "tags", "newThing", "required")
    }
    assert re.findall(r"rule '([\w-]+)' is not used", " ".join(warnings)) == ["by-name", "broken"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rules]\n", "line 1"),
        ("rules = 3", "`rules` of the file"),
        ("[[rules]]\nregex = 'a'", "rule 1 has no `id`"),
        (ACME + "secretGroup = 1", "rule 'acme' has no group 1"),
        (ACME + "keywords = 'a'", "`keywords` of rule 'acme'"),
        (ACME + "[rules.allowlist]\nregexTarget = 'file'", "'file' for one of"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, text, cause):
    with pytest.raises(UsageError, match=f"rules.toml .*{cause}"):
        load(text)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("a(?i)b|c", ["aB", "C"], ["AB"]),
        ("(a(?i)b)c", ["aBc"], ["aBC"]),
        ("(?i)a(?-i)b", ["Ab"], ["AB"]),
        (r"(?<n>[[:digit:]x[]+)\z", ["1x["], ["d"]),
        (r"\Qa.(\E[]|]", ["a.(|", "a.(]"], ["ab(|"]),
    ],
)
def test_gos_syntax_is_rewritten_for_python(pattern, matching, other):
    assert list(filter(re.compile(for_python(pattern)).fullmatch, matching + other)) == matching


@pytest.mark.parametrize("keywords", ["", "keywords = ['pin']"])
def test_a_rule_for_plain_text_finds_its_row_under_escapes(load, keywords):
    rules, _ = load(f"[[rules]]\nid = 'pin'\nregex = '^pin\\s\"(\\d+)\"$'\n{keywords}")
    once = json.dumps({"text": 'pin\t"1234"'})
    binary = json.dumps(
        {"toolCallBinary": base64.b64encode(b'\n\npin "1234"').decode()}, separators=",:"
    )
    values = [once, json.dumps({"result": once}), binary, '{"text":"pin"}']
    sifted = sift_rows([(str(n), value.encode()) for n, value in enumerate(values)], rules)
    assert [key for each in sifted for key, _ in each.suspects] == ["0", "1", "2"]


def test_the_rules_reach_a_helper_process(sample, tmp_path, every_database_is_large, monkeypatch):
    (tmp_path / "rules.toml").write_text(ACME, encoding="utf-8")
    badges = ["acme-" + noise(20, seed) for seed in range(30)]
    sample.chat(sample.project("app"), "Badges", [rows.user(f"one\n{each}") for each in badges])
    shared = []

    def all_elsewhere(here, elsewhere, items):
        shared.append(len(items))
        yield from map(workers.pickle.loads(workers.pickle.dumps(elsewhere)), items)

    monkeypatch.setattr(parallel, "FEWEST_ROWIDS", 1)
    monkeypatch.setattr(workers, "map_shared", all_elsewhere)
    with (
        open_data(sample.home) as profile,
        survey_secrets(profile, tmp_path / "rules.toml") as seen,
    ):
        assert sorted(each.hit.value.decode() for each in seen.survey.sightings) == sorted(badges)
        assert seen.mask(f"is acme-{noise(20, 99)} new?") == "is [hidden] new?"
    assert shared
