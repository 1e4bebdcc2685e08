"""Secrets of every kind, stored in every form, reach no output that promises to mask them."""

import base64
import hashlib
import json
import random
import re
import shlex
import shutil
import zipfile
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from cursorkit import CursorkitError, archive_chats, open_data
from cursorkit.paths.location import Platform
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.secrets.masking import Masker
from tests.commands.audit.incident import shell
from tests.homes import write
from tests.secrets.examples import EXAMPLES
from tests.secrets.made_up import github_token, noise, private_key
from tests.support import ROOT, sql

TOKEN = github_token(7)
PASSWORD = "Zx9" + "qT4mv" + "Lr72Kd"


def b64(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


def wrapped(text, width):
    return "\n".join(text[start : start + width] for start in range(0, len(text), width))


FORMS = {
    "bare": lambda secret: secret,
    "base64": b64,
    "base64 after one byte": lambda secret: b64(f"={secret};"),
    "base64 after two bytes": lambda secret: b64(f"k={secret}"),
    "base64 for URLs": lambda secret: b64(f"??>{secret}").replace("+", "-").replace("/", "_"),
    "wrapped base64": lambda secret: wrapped(b64("." * 40 + secret), 64),
    "base64 in a URL": lambda secret: quote(b64(f"??>{secret}"), safe=""),
    "PowerShell's base64": lambda secret: b64(secret, "utf-16-le"),
    "hex": lambda secret: secret.encode().hex(),
    "hex in capitals": lambda secret: secret.encode().hex().upper(),
    "hex in pairs": lambda secret: secret.encode().hex(" "),
    "percent": lambda secret: quote(secret, safe=""),
    "form": quote_plus,
    "percent for every byte": lambda secret: "%" + secret.encode().hex("%"),
    "escaped for a shell": lambda secret: re.sub(r"([^\w\n])", r"\\\1", secret),
    "escaped for HTML": lambda secret: "".join(
        f"&#x{ord(c):x};" if c in "_aZ" else c for c in secret
    ),
    "escaped for JSON": lambda secret: re.sub("[_a-f]", lambda c: f"\\u{ord(c[0]):04x}", secret),
    "coloured": lambda secret: f"{secret[:5]}\x1b[01;31m\x1b[K{secret[5:]}",
    "wrapped": lambda secret: wrapped(secret, 20),
}


def telltale(form, secret):
    """A stretch of a stored form that comes from the middle of the secret, and from no frame."""
    shown = FORMS[form](secret)
    if form == "wrapped base64":
        shown = shown[56:]
    middle = len(shown) // 2
    return max(shown[max(middle - 12, 0) : middle + 12].split("\n"), key=len)


def made_up_secrets(seed):
    """One secret of each kind, with the text that gives it away."""
    for kind, frame, secret, _ in EXAMPLES:
        if kind == "private-key":
            secret = private_key([noise(64, seed * 100 + line) for line in range(5)])
        yield frame.format(secret), secret


def everything_in(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as packed:
            return b"".join(name.encode() + packed.read(name) for name in packed.namelist())
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return b"".join(str(file).encode() + file.read_bytes() for file in files)


def masked_outputs(run, chat_id, *data):
    """Everything that the commands which promise to mask print or write, by command."""
    outputs = {}
    for command in (
        ["show", chat_id, "--redact", "--full"],
        ["show", chat_id, "--redact", "--json"],
        ["search", "planted", "--redact", "--everywhere"],
        ["audit", "--json"],
        ["timeline", "--statements", "--format", "jsonl"],
    ):
        outputs[" ".join(command)] = run(*command, *data).output.encode()
    for command, name, *options in (
        ["archive", "out.zip", "--redact"],
        ["archive", "out", "--redact"],
        ["export", "md", "--redact", "--index"],
        ["export", "html", "--redact", "--format", "html"],
        ["export", "json", "--redact", "--format", "json"],
        ["report", "report.html", "--audit", "--prompts"],
    ):
        printed = run(command, name, *options, *data).output.encode()
        outputs[name] = printed + everything_in(Path(name))
    return outputs


@pytest.mark.parametrize("seed", range(5))
def test_no_secret_in_any_stored_form_reaches_any_output(seed, sample, run):
    choose = random.Random(seed).choice
    app = sample.project("app")
    run("snapshot", "before")
    secrets = list(made_up_secrets(seed))
    sample.chat(app, "Keys", [rows.user(text) for text, _ in secrets])
    messages, lines, texts, telltales = [], [], [], []
    for number, (_, secret) in enumerate(secrets):
        # Five seeds give every kind of secret every form.
        for form in list(FORMS)[(seed + number) % 5 :: 5]:
            text = f"planted {FORMS[form](secret)} here"
            telltales.append((form, telltale(form, secret)))
            texts.append(text)
            place = choose(["prompt", "command", "result", "lines"])
            if place == "prompt":
                messages.append(rows.user(text))
            elif place == "command":
                messages.append(shell(f"curl https://x.test -d '{text}'"))
            elif place == "result":
                messages.append(shell("cat f", {"output": json.dumps({"text": text})}))
            else:
                lines += text.split("\n")
    chat_id = sample.chat(app, f"planted {secrets[7][1]}", messages)
    put(sample.database, "cursorDiskKV", {f"checkpointId:{chat_id}:k": {"modified": lines}})
    sample.transcript(app, chat_id, "Hi", *texts[:9])
    write(sample.home / f".cursor/plans/{secrets[7][1].lower()}.plan.md", "\n".join(texts))
    write(sample.home / ".cursor/rules/notes.mdc", "\n".join(texts[:20]))

    outputs = masked_outputs(run, chat_id)
    outputs["diff"] = run("diff", "before", "--verbose", "--json").output.encode()

    telltales.append(("a file's name", secrets[7][1].lower()[8:]))
    leaks = [
        (name, form, piece)
        for name, output in outputs.items()
        for form, piece in telltales
        if piece.encode() in output
    ]
    assert leaks == []
    assert all(b"[hidden]" in output or b"hidden" in output for output in outputs.values())


def test_the_forms_are_found_where_nothing_is_masked(sample, run):
    texts = [form(TOKEN) for form in FORMS.values()]
    chat_id = sample.chat(sample.project("app"), "Keys", [*map(rows.user, texts)])
    shown = "".join(each["text"] for each in run.json("show", chat_id)["messages"])
    assert all(telltale(form, TOKEN) in shown for form in FORMS)


@pytest.mark.parametrize("form", FORMS)
def test_only_the_secret_is_masked(form):
    masked = Masker([PASSWORD.encode()])(f"before: {FORMS[form](PASSWORD)} :after")
    assert masked.startswith("before: ") and masked.endswith(" :after")
    assert masked.count("[hidden]") == 1


def test_a_list_of_lines_keeps_its_length():
    lines = ["a", *private_key().splitlines(), "", "b"]
    assert Masker().lines(lines) == ["a", *["[hidden]"] * (len(lines) - 3), "", "b"]


@pytest.mark.parametrize("prefix", ["keys/id.pem-3-", "web-1  | ", "2026-09-01T10:00:00Z "])
def test_a_private_key_is_found_behind_a_prefix_on_each_line(prefix, sample, run):
    lines = private_key().splitlines()
    printed = "\n".join(prefix + line for line in lines)
    app = sample.project("app")
    sample.chat(app, "Logs", [rows.user("Go"), shell("grep", {"output": printed})])
    [first] = run.json("audit")["secrets"]
    run("archive", "out", "--redact")
    assert not any(line.encode() in everything_in(Path("out")) for line in lines[1:-1])
    sample.chat(app, "Key", [rows.user(private_key())])
    assert {each["fingerprint"] for each in run.json("audit")["secrets"]} == {first["fingerprint"]}


@pytest.mark.parametrize(
    "text",
    ["postgres://app:Mn4%40Xc7%23Pd1z@db", f"Authorization: Basic {b64('app:Mn4@Xc7#Pd1z')}"],
)
def test_a_password_that_is_recognised_encoded_is_masked_where_it_is_plain(text, sample, run):
    app = sample.project("app")
    sample.chat(app, "Settings", [rows.user(text)])
    sample.chat(app, "Other", [rows.user("try Mn4@Xc7#Pd1z")], chat_id="other")
    assert "try [hidden]" in run("show", "other", "--redact").stdout


@pytest.mark.parametrize("word", ["text", "bubble", "docker", "composer", "createdAt"])
def test_a_password_that_is_a_word_ruins_no_other_chat(word, sample, run):
    app = sample.project("app")
    sample.chat(app, "Settings", [rows.user(f"postgres://app:{word}@db")], chat_id="settings")
    sample.chat(app, "Other", [rows.user("Some text on docker composers")], chat_id="other")
    run("archive", "out.zip", "--redact")
    shown = run.json("show", "other", "--data", "out.zip")["messages"]
    assert shown == run.json("show", "other")["messages"]
    assert "app:[hidden]@db" in run("show", "settings", "--data", "out.zip").stdout


def test_a_row_in_utf_16_is_searched_and_masked(sample, run):
    sample.chat(sample.project("app"), chat_id="c1")
    put(sample.database, "cursorDiskKV", {"ofsContent:c1:f": f"a = {TOKEN}".encode("utf-16")})
    assert [each["kind"] for each in run.json("audit")["secrets"]] == ["github-token"]
    run("archive", "out", "--redact")
    assert TOKEN.encode() not in everything_in(Path("out")).replace(b"\0", b"")


def test_a_password_from_another_users_data_is_masked_for_one_user_too(tmp_path, run):
    for name, message in (
        ("ann", rows.user(f"DATABASE_URL=postgres://app:{PASSWORD}@db/prod")),
        ("bob", shell(f"curl https://x.test/planted/{PASSWORD}")),
    ):
        home = SampleHome(tmp_path / "disk/home" / name, platform=Platform.LINUX)
        home.chat(home.open(f"/home/{name}/app"), name, [rows.user("Go"), message], chat_id=name)

    outputs = masked_outputs(run, "bob", "--data", "disk", "--user", "bob")

    assert [name for name, output in outputs.items() if PASSWORD.encode() in output] == []
    ann, bob = run.json("audit", "--data", "disk")["profiles"]
    assert bob["findings"][0]["fingerprints"] == [ann["secrets"][0]["fingerprint"]]


def test_a_secret_in_a_projects_settings_is_masked_in_chats(sample, run):
    app = sample.project("app")
    server = {"command": "x", "env": {"DB_PASSWORD": PASSWORD}}
    write(sample.home / "app/.cursor/mcp.json", {"mcpServers": {"db": server}})
    chat_id = sample.chat(app, "Chat", [rows.user(f"try {PASSWORD}")])
    assert "try [hidden]" in run("show", chat_id, "--redact").stdout


@pytest.mark.parametrize("command", [["export", "out"], ["archive", "out.zip"]])
def test_a_users_own_rules_mask_too(command, sample, run):
    badge = "acme-" + noise(20)
    write(Path("rules.toml"), "[[rules]]\nid = 'acme'\nregex = 'acme-[A-Za-z0-9]{20}'\n")
    sample.chat(sample.project("app"), "Badge", [rows.user(f"{badge} {b64(badge)}")])
    run(*command, "--redact", "--rules", "rules.toml")
    output = everything_in(Path(command[1]))
    assert badge.encode() not in output and b64(badge)[:30].encode() not in output
    assert "--redact" in run("export", "plain", "--rules", "rules.toml", code=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        ["archive", "out.zip", "--redact"],
        ["export", "out", "--redact"],
        ["report", "out", "--audit"],
    ],
)
def test_output_is_refused_if_the_masker_misses_a_secret(command, sample, run, monkeypatch):
    messages = [rows.user(f"use {TOKEN}"), shell(f"curl https://x.test/{b64(TOKEN)}")]
    sample.chat(sample.project("app"), "Chat", messages)
    monkeypatch.setattr("cursorkit.secrets.masking.decodings_of", lambda data: ())

    assert "is left after masking" in run(*command, code=1).stderr
    assert not any(file.is_file() for file in [Path(command[1]), *Path("out").glob("*")])


def test_an_error_masks_the_titles_that_it_lists(sample, run):
    for ending in "ab":
        sample.chat(sample.project("app"), f"use {TOKEN} {ending}")
    output = run("show", "use", "--json", code=1).output
    assert "use [hidden] a" in output and TOKEN not in output


def test_cursors_own_tokens_are_printed_by_no_command(sample, run):
    login, key = noise(60, 1), noise(40, 2)
    put(sample.database, "ItemTable", {"cursorAuth/accessToken": login})
    write(sample.home / ".cursor/auth.json", {"refreshToken": key})
    output = {"output": f"found {login} and {key}, not {TOKEN}"}
    chat_id = sample.chat(sample.project("app"), "Chat", [rows.user("Go"), shell("cat", output)])
    run("export", "out")

    for printed in (
        run("show", chat_id, "--full").stdout,
        run("show", chat_id, "--json").stdout,
        run("query", "SELECT result FROM tool_calls", "--json").stdout,
        run("search", "found", "--json").stdout,
        everything_in(Path("out")).decode(),
    ):
        assert login[:20] not in printed and key[:20] not in printed
        assert "found [hidden] and [hidden], not gh" in printed


class TestFingerprints:
    def fingerprints(self, run, *options):
        return {
            each["kind"]: each["fingerprint"] for each in run.json("audit", *options)["secrets"]
        }

    @pytest.fixture(autouse=True)
    def _chat(self, sample):
        text = f"DB_PASSWORD=Winter2026! and {TOKEN}"
        sample.chat(sample.project("app"), "Chat", [rows.user(text)])

    def test_a_token_has_its_plain_hash_and_a_password_does_not(self, run):
        found = self.fingerprints(run)
        assert found["github-token"] == hashlib.sha256(TOKEN.encode()).hexdigest()[:12]
        assert found["env-secret"] != hashlib.sha256(b"Winter2026!").hexdigest()[:12]

    def test_a_passwords_is_the_same_throughout_a_case_and_for_nobody_else(self, run, monkeypatch):
        run("snapshot", "taken")
        found = self.fingerprints(run)
        assert self.fingerprints(run, "--data", "taken") == found
        monkeypatch.setenv("CURSORKIT_STATE_DIR", "another-examiner")
        assert self.fingerprints(run)["env-secret"] != found["env-secret"]

    def test_a_stored_key_is_used(self, run, tmp_path):
        (tmp_path / "state").mkdir()
        key = tmp_path / "state/fingerprint-key.json"
        shutil.copyfile(ROOT / "fixtures/fingerprint-key-1.json", key)
        # As `openssl dgst -sha256 -hmac KEY` gives it.
        assert self.fingerprints(run)["env-secret"] == "de60e0d597f4"


class TestHandingOver:
    def test_a_zip_with_a_password_that_another_chat_gives_away_needs_a_yes(self, sample, run):
        app = sample.project("app")
        sample.chat(app, "Settings", [rows.user(f"DB_PASSWORD={PASSWORD}")])
        sample.chat(app, "Fix", [rows.user("Go"), shell(f"db {b64(PASSWORD)}")], chat_id="fix")
        assert "1 secret" in run("archive", "fix.zip", "--chat", "fix", code=1).stderr
        [held] = run.json("archive", "fix.zip", "--chat", "fix", "--yes")["secrets"]
        assert (held["kind"], held["conversations"]) == ("env-secret", ["fix"])

    def test_the_library_writes_no_secret_into_a_zip_unasked(self, sample):
        sample.chat(sample.project("app"), "Chat", [rows.user(TOKEN)])
        with open_data() as profile:
            with pytest.raises(CursorkitError, match="would hold 1 secret"):
                archive_chats(profile, "fix.zip")
            assert not Path("fix.zip").exists()
            assert archive_chats(profile, "fix.zip", on_secrets=lambda secrets: None).secrets

    @pytest.mark.parametrize("options", [[], ["--format", "html"], ["--by-project"]])
    def test_a_plain_export_refuses_a_redacted_folder(self, options, sample, run):
        app = sample.project("app")
        sample.chat(app, "Clean", [rows.user("Hi")])
        run("export", "notes", "--redact")
        sample.chat(app, "Keys", [rows.user(TOKEN)])
        assert "redacted export" in run("export", "notes", *options, code=1).stderr
        assert TOKEN.encode() not in everything_in(Path("notes"))

    def test_a_redacted_export_names_plain_files_of_another_format(self, sample, run):
        sample.chat(sample.project("app"), "Keys", [rows.user(TOKEN)])
        run("export", "notes")
        assert "may show secrets" in run("export", "notes", "--redact", "--format", "html").stderr

    def test_an_audit_says_that_an_archive_is_redacted(self, sample, run):
        sample.chat(sample.project("app"), "Keys", [rows.user(TOKEN)])
        run("archive", "out", "--redact")
        assert "is redacted" in run("audit", "--data", "out").stderr

    def test_so_it_does_if_the_stamps_are_too_old_to_say(self, sample, run):
        sample.chat(sample.project("app"), "Keys", [rows.user(TOKEN)])
        run("export", "notes", "--redact")
        [file] = Path("notes").iterdir()
        text = file.read_bytes().replace(b"export/3", b"export/2").replace(b" redacted=1", b"")
        file.write_bytes(text)
        assert "redacted export" in run("export", "notes", code=1).stderr
        assert file.read_bytes() == text


class TestMaskedFiles:
    def grades(self, run, folder, *options):
        return {
            name: [each["grade"] for each in run.json("files", folder / name, *options)["versions"]]
            for name in ("key.txt", "site.css")
        }

    def test_masked_text_is_not_exact_wherever_it_travels(self, sample, run, tmp_path):
        folder = sample.home / "app"
        app = sample.project("app")
        for name, text in (("key.txt", f"use({TOKEN})"), ("site.css", "[hidden] { top: 0 }")):
            call = rows.tool("write", {"file_path": str(folder / name), "contents": text}, {})
            sample.chat(app, name, [rows.user("Go"), call], chat_id=name)
        assert self.grades(run, folder) == {"key.txt": ["exact"], "site.css": ["exact"]}
        run("archive", "fix.zip", "--redact", "--chat", "key.txt")
        run("archive", "site.zip", "--chat", "site.css")

        sources = ["fix.zip", "site.zip"]
        for machine in ("second", "third"):
            data = ["--data", SampleHome(tmp_path / machine).home]
            for source in sources:
                run("import", source, "--yes", *data)
            assert self.grades(run, folder, *data) == {
                "key.txt": ["partial"],
                "site.css": ["exact"],
            }
            assert "Nothing" in run("import", sources[0], "--yes", *data).stdout
            sources = [f"{machine}.zip"]
            run("archive", sources[0], *data)

    def test_so_it_is_in_a_copy_of_the_archive(self, sample, run):
        path = sample.home / "app/key.txt"
        call = rows.tool("write", {"file_path": str(path), "contents": f"use({TOKEN})"}, {})
        sample.chat(sample.project("app"), "Key", [rows.user("Go"), call])
        run("archive", "out", "--redact")
        run("archive", "again", "--data", "out"), run("snapshot", "taken", "--data", "out")
        shutil.copyfile("out/User/globalStorage/state.vscdb", "lone.vscdb")
        for data in ("again", "taken", "lone.vscdb"):
            versions = run.json("files", path, "--data", data)["versions"]
            assert [each["grade"] for each in versions] == ["partial"]

    def test_so_it_is_in_a_fork_that_has_no_mark(self, sample, run):
        path = sample.home / "app/.env"
        call = rows.tool("write", {"file_path": str(path), "contents": "API_TOKEN=[hidden]\n"}, {})
        sample.chat(sample.project("app"), "Fork", [rows.user("Go"), call])
        assert [each["grade"] for each in run.json("files", path)["versions"]] == ["partial"]


KEY_LINE_FRAMES = {
    "a coloured diff": lambda line: f"\x1b[32m+{line}\x1b[m",
    "a log in JSON": lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
    "echo commands": lambda line: f'echo "{line}" >> key.pem',
    "cat -A": lambda line: line + "^M$",
    "two services' logs": lambda line: f"web-1  | {line}\ndb-1   | ready to accept connections",
}


@pytest.mark.parametrize("frame", KEY_LINE_FRAMES)
def test_a_private_key_is_masked_whatever_stands_between_its_lines(frame, sample, run):
    body = [noise(64, line) for line in range(25)]
    output = "\n".join(map(KEY_LINE_FRAMES[frame], private_key(body).splitlines()))
    messages = [rows.user(output), rows.user(f"planted {body[7]} here")]
    sample.chat(sample.project("app"), "Keys", messages, chat_id="keys")

    for name, written in masked_outputs(run, "keys").items():
        assert [line for line in body if line.encode() in written] == [], name


SIGNS = "pH2kK&9a'E3d$H7gH6"


@pytest.mark.parametrize(
    ("recognised", "elsewhere"),
    [
        ("export DB_PASSWORD=pH2kK\\&9aE3dH7gH6", "pH2kK&9aE3dH7gH6"),
        ("<password>pH2kK&amp;9aE3dH7gH6</password>", "pH2kK&9aE3dH7gH6"),
        ("kind: Secret\ndata:\n  password: " + b64("pH2kK&9aE3dH7gH6"), "pH2kK&9aE3dH7gH6"),
        (f'DB_PASSWORD="{SIGNS}"', shlex.quote(SIGNS)),
        (f'DB_PASSWORD="{SIGNS}"', SIGNS.replace("'", "'\\''")),
        (f'DB_PASSWORD="{SIGNS}"', SIGNS.replace("'", "''")),
        (f'DB_PASSWORD="{SIGNS}"', SIGNS.replace("$", "$$")),
        (f'DB_PASSWORD="{SIGNS}"', SIGNS.replace("$", "`$")),
        (f'DB_PASSWORD="{SIGNS}"', SIGNS.replace("&", "^&")),
        (f'DB_PASSWORD="{SIGNS}"', f"{SIGNS[:5]}\x1b(B\x1b[m{SIGNS[5:]}"),
    ],
)
def test_a_password_is_masked_in_another_spelling(recognised, elsewhere, sample, run):
    app = sample.project("app")
    sample.chat(app, "One", [rows.user(recognised)])
    sample.chat(app, "Two", [rows.user(f"planted {elsewhere} here")], chat_id="two")

    assert "H7gH6" in run("show", "two").stdout
    assert "H7gH6" not in run("show", "two", "--redact").stdout


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_token_in_a_row_of_wide_text_does_not_leave(encoding, sample, run):
    sample.chat(sample.project("app"), chat_id="wide")
    saved = f"T={TOKEN}\n".encode(encoding)
    sql(sample.database, "INSERT INTO cursorDiskKV VALUES ('ofsContent:wide:file:///x', ?)", saved)

    run("archive", "out", "--redact")

    assert saved[16:-8] not in everything_in(Path("out"))


def test_a_password_that_is_a_keys_prefix_breaks_no_other_chat(sample, run):
    app = sample.project("app")
    sample.chat(app, "One", [rows.user("postgres://app:bubbleId@db:5432/x")])
    sample.chat(app, "Two", [rows.user("hello there")], chat_id="two")

    run("archive", "out", "--redact")

    assert "hello there" in run("show", "two", "--data", "out").stdout


@pytest.mark.parametrize("command", ["snapshot", "archive"])
def test_the_audit_of_a_copy_of_a_redacted_archive_says_so(command, sample, run):
    sample.chat(sample.project("app"), "One", [rows.user(f"use {TOKEN}")])
    run("archive", "masked", "--redact")
    run(command, "again", "--data", "masked")

    assert "is redacted" in run("audit", "--data", "again").stderr
