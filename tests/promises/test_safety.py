"""The promises of docs/safety.md that no other test holds cursorkit to, or only for one command."""

import shutil
from pathlib import Path

import apsw
import pytest

from cursorkit import Format
from cursorkit.change.apply import applying, live_database
from cursorkit.cli import writing
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.sources import running
from cursorkit.system import copying
from tests.secrets.made_up import github_token, noise
from tests.support import contents, file_bytes, listed, posix_only, sql

pytestmark = pytest.mark.usefixtures("quick_writes")

MB = 1024 * 1024
TOKEN = github_token(3)


@posix_only
@pytest.mark.parametrize(
    ("megabytes", "can_clone", "options", "is_whole"),
    [
        (63, False, [], True),
        (65, False, [], False),
        (65, True, [], True),
        (65, False, ["--full-copy"], True),
    ],
)
def test_a_database_is_copied_whole_if_small_or_cloned_or_asked_for(
    sample, run, tmp_path, monkeypatch, megabytes, can_clone, options, is_whole
):
    sample.chat(sample.project("app"), "Small talk")
    sql(sample.database, "PRAGMA journal_mode = delete")
    filler = "INSERT INTO cursorDiskKV VALUES ('agentKv:blob:0', zeroblob(?))"
    sql(sample.database, filler, megabytes * MB)
    taken, connect = [], apsw.Connection

    def measure_and_connect(*arguments, **keywords):
        taken.append(sum(file.stat().st_blocks * 512 for file in tmp_path.glob("scratch/**/*")))
        return connect(*arguments, **keywords)

    def clone(source, target):
        return can_clone and bool(shutil.copyfile(source, target))

    monkeypatch.setattr(copying, "clone_file", clone)
    monkeypatch.setattr(apsw, "Connection", measure_and_connect)

    assert "Small talk" in run("chats", *options).stdout
    assert max(taken) >= megabytes * MB if is_whole else max(taken) < MB
    sample.database.unlink()


@pytest.fixture(params=["migrate", "repair", "attach", "import", "copy", "prune", "undo"])
def change(request, sample, home, run, tmp_path):
    """The words of a command that has something to write to the global database."""
    app = sample.project("app")
    sample.chat(app, "First", [rows.user("Hi")], chat_id="c1", form=Format.MESSAGE_ROWS)
    (home / "other").mkdir()
    attach = ["attach", "c1", "--to", home / "other"]
    match request.param:
        case "migrate":
            return ["migrate", home / "app", (home / "app").rename(home / "shop")]
        case "repair":
            sample.chat(app, "In no index", indexed=False)
            return ["repair"]
        case "attach":
            return attach
        case "import":
            laptop = SampleHome(tmp_path / "laptop")
            laptop.chat(laptop.open(home / "app"), "From the laptop")
            return ["import", laptop.home]
        case "copy":
            return ["copy", *attach[1:]]
        case "prune":
            return ["prune", "--chat", "c1", "--archive", tmp_path / "vault"]
        case "undo":
            run(*attach, "--yes")
            return ["undo"]


def lose_a_chat_that_the_backup_has(sample):
    workspace = sample.project("lib")
    sample.chat(workspace, "Lost", [rows.user("Only here")], chat_id="lost")
    backup = Path(shutil.copyfile(sample.database, f"{sample.database}.backup"))
    sql(sample.database, "DELETE FROM cursorDiskKV WHERE instr(key, ':lost')")
    sql(sample.database, "DELETE FROM composerHeaders WHERE composerId = 'lost'")
    sql(sample.database, "VACUUM")
    return backup


def start_cursor(monkeypatch):
    editor = running.Process(4_000_000, "/usr/share/cursor/cursor")
    monkeypatch.setattr(running, "list_processes", lambda also: iter([editor]))


class TestEveryCommandThatWrites:
    def test_no_byte_changes_without_a_yes(self, change, home, run, monkeypatch):
        before = file_bytes(home)
        monkeypatch.setattr(writing, "can_ask", lambda: True)
        assert "Nothing was changed" in run(*change, input="n\n", code=1).stderr
        assert file_bytes(home) == before
        assert "Done" in run(*change, input="y\n").stdout
        assert file_bytes(home) != before

    def test_yes_does_not_skip_the_check_for_cursor(self, change, home, run, monkeypatch):
        before = file_bytes(home)
        start_cursor(monkeypatch)
        run(*change, "--yes", code=11)
        assert file_bytes(home) == before

    def test_the_journal_is_on_disk_first_and_blocks_other_changes(
        self, change, home, run, tmp_path, monkeypatch
    ):
        def plans():
            return set(tmp_path.glob("state/journals/*/*/plan.json"))

        def interrupt(*_):
            written.extend(plans() - earlier)
            raise KeyboardInterrupt

        before, earlier, written = contents(home), plans(), []
        with monkeypatch.context() as patch:
            patch.setattr(applying, "_run_step", interrupt)
            run(*change, "--yes", code=130)

        assert len(written) == 1
        assert "is unfinished" in run("copy", "c1", "--to", home, "--yes", code=1).stderr
        assert contents(home) == before

    def test_done_is_not_said_if_the_rows_do_not_read_back(self, change, run, monkeypatch):
        monkeypatch.setattr(live_database, "write_changes", lambda database, changes: None)
        result = run(*change, "--yes", code=1)
        assert "did not read back" in result.stderr
        assert "Done" not in result.stdout

    def test_what_only_a_backup_has_is_kept_before_the_advice_to_quit(
        self, change, sample, run, tmp_path, monkeypatch
    ):
        lose_a_chat_that_the_backup_has(sample)
        start_cursor(monkeypatch)
        run(*change, "--yes", code=11)
        [kept] = tmp_path.glob("state/journals/*/kept")
        assert any(b"Only here" in (data or b"") for data in file_bytes(kept).values())

    # `repair` rebuilds such a database instead, as docs/recovery.md describes.
    @pytest.mark.parametrize(
        "change", ["migrate", "attach", "import", "copy", "prune", "undo"], indirect=True
    )
    def test_a_damaged_database_is_refused(self, change, sample, home, run):
        statement = "SELECT rootpage FROM sqlite_master WHERE name = 'cursorDiskKV'"
        [(root,)] = sql(sample.database, statement)
        [(page_bytes,)] = sql(sample.database, "PRAGMA page_size")
        with sample.database.open("r+b") as file:
            file.seek((root - 1) * page_bytes)
            file.write(bytes(page_bytes))
        before = file_bytes(home)
        assert "damaged" in run(*change, "--yes", code=1).stderr
        assert file_bytes(home) == before

    @pytest.mark.parametrize("kind", ["snapshot", "archive", "packed", "single database"])
    def test_frozen_data_is_refused(self, change, kind, sample, home, run, tmp_path):
        data = tmp_path / "frozen/it"
        data.parent.mkdir()
        if kind == "packed":
            data = shutil.make_archive(data, "zip", home)
        elif kind == "single database":
            data = shutil.copy(sample.database, data.parent)
        else:
            run(kind, data)
        before = file_bytes(tmp_path / "frozen")
        assert kind in run(*change, "--data", data, "--yes", code=1).stderr
        assert file_bytes(tmp_path / "frozen") == before


def test_kept_copies_outlast_a_repair_and_can_then_be_deleted(sample, home, run, tmp_path):
    backup = lose_a_chat_that_the_backup_has(sample)
    sample.chat(sample.project("app"), chat_id="c1")
    run("copy", "c1", "--to", home / "lib", "--yes")
    shutil.copyfile(sample.database, backup)
    [kept] = tmp_path.glob("state/journals/*/kept")
    before = file_bytes(kept)

    run("repair", "--yes")
    run("prune", "--chat", "c1", "--archive", "vault", "--yes")
    run("doctor")

    assert before and file_bytes(kept) == before
    shutil.rmtree(kept)
    run("doctor")
    assert "lost" in listed(sample.data, home / "lib")
    assert "Only here" in run("show", "lost").stdout


def write_call(path, text):
    return rows.tool("write", {"file_path": str(path), "contents": text}, {})


@pytest.mark.parametrize("kind", ["snapshot", "archive"])
@pytest.mark.parametrize("name", ["doctor", "query", "files", "restore"])
def test_the_other_commands_notice_evidence_of_the_wrong_size(kind, name, sample, home, run):
    app, file = sample.project("app"), home / "app/a.txt"
    sample.chat(app, "Chat", [rows.user("Go"), write_call(file, "text")], chat_id="c1")
    sample.transcript(app, "c1", "Go")
    run(kind, "evidence")
    with next(Path("evidence").rglob("c1.jsonl")).open("ab") as transcript:
        transcript.write(b"\n")
    arguments = {
        "query": ["SELECT 1"],
        "files": [file],
        "restore": [file, "--to", "restored.txt"],
    }.get(name, [])

    result = run(name, *arguments, "--data", "evidence", "--quiet", code=3)

    assert "c1.jsonl" in result.stderr


def test_a_pasted_secret_is_part_of_its_chat(sample, run):
    sample.chat(sample.project("app"), "Chat", [rows.user(f"walnut {TOKEN}")], chat_id="c1")
    run("export", "out")
    [exported] = Path("out").iterdir()

    assert TOKEN in run("query", "SELECT text FROM messages").stdout
    assert TOKEN in run("search", "walnut").stdout
    assert TOKEN in exported.read_text(encoding="utf-8")


def test_files_and_restore_give_a_secret_in_a_file_as_it_was(sample, home, run):
    file, text = home / "app/.env", f"GITHUB_TOKEN={TOKEN}\n"
    sample.chat(sample.project("app"), "Chat", [rows.user("Go"), write_call(file, text)])
    [version] = run.json("files", file)["versions"]

    run("restore", file, "--to", "restored")

    assert Path("restored").read_bytes() == text.encode()
    assert TOKEN in run("files", file, "--show", version["id"]).stdout


@pytest.mark.parametrize(
    "command",
    [
        ["show", "c1"],
        ["search", "walnut"],
        ["query", "SELECT * FROM conversations"],
    ],
    ids=lambda command: command[0],
)
def test_commands_that_print_messages_hide_cursors_token_in_a_title(command, sample, run):
    login = noise(40, 1)
    put(sample.database, "ItemTable", {"cursorAuth/accessToken": login})
    sample.chat(sample.project("app"), f"Try {login}", [rows.user("walnut")], chat_id="c1")
    output = run(*command, "--json").output
    assert "Try " in output and login[:12] not in output
