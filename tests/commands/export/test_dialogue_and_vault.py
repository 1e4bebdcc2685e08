"""Only what was said, with secrets masked, in a folder of notes."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

from cursorkit.sample import builder as rows
from fixtures.loader import PROFILES, load
from tests.commands.export.exporting import export
from tests.secrets.examples import EXAMPLES
from tests.support import file_bytes, sql


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_run_of_tool_calls_is_one_line(sample, run):
    messages = [
        rows.user("Fix it"),
        rows.assistant("", thinking={"text": "Hmm"}),
        rows.tool("read_file", {"target_file": "a.py"}, "a long file"),
        rows.tool("edit_file", {"target_file": "src/a.py"}),
        *[
            rows.tool("run_terminal_cmd", {"command": "make"}, {"exitCode": code})
            for code in (1, 0)
        ],
        rows.assistant("Fixed."),
    ]
    chat = sample.chat(sample.project("app"), messages=messages)
    shown = run.json("show", chat, "--dialogue")["messages"]
    assert [(each["position"], each["text"] or each["actions"]) for each in shown] == [
        (1, "Fix it"),
        (3, "Ran 2 commands, read 1 file, edited a.py (1 did not succeed)"),
        (7, "Fixed."),
    ]
    assert not re.search("Hmm|make|long file", run("show", chat, "--dialogue").stdout)


def test_a_real_chat_exports_at_under_twice_what_was_said(real_home, run, out):
    database = next(real_home.rglob("globalStorage/state.vscdb"))
    for file in run.json("export", out, "--dialogue", "--data", real_home)["files"]:
        statement = (
            "SELECT sum(length(CAST(value AS TEXT) ->> 'text')) FROM cursorDiskKV WHERE key GLOB ?"
        )
        ((said,),) = sql(database, statement, f"bubbleId:{file['conversation_id']}:*")
        assert said < len(Path(file["path"]).read_text(encoding="utf-8")) < 2 * said


def test_redact_masks_every_kind_of_secret_wherever_it_stands(sample, run, out):
    texts = [template.replace("{}", secret) for _, template, secret, *_ in EXAMPLES]
    secrets = [example[2] for example in EXAMPLES]
    messages = [rows.user(f"walnut {text}") for text in texts]
    messages += [rows.tool("write", {"contents": json.dumps({"a": text})}, text) for text in texts]
    messages += [rows.assistant(f"walnut {secret}") for secret in secrets if "\n" not in secret]
    chat = sample.chat(sample.project("app"), f"About {secrets[3]}", messages)
    printed = [
        run("show", chat, "--redact", flag).stdout for flag in ("--full", "--json", "--dialogue")
    ]
    printed += [
        run("search", *words, "--redact").stdout
        for words in (["walnut"], ["walnut", "a"], [secrets[3][5:15]])
    ]
    for form in ("markdown", "html", "json"):
        printed.append(run("export", out, "--format", form, "--redact", "--by-project").stdout)
    printed += [f"{file} {file.read_text(encoding='utf-8')}" for file in out.rglob("*.*")]
    everything = "".join(printed).lower()
    assert [each for each in secrets if each.strip()[-10:].lower() in everything] == []
    assert "walnut" in printed[0] and secrets[3] in run("show", chat).stdout


def test_front_matter_is_yaml_whatever_the_title(sample, run, out):
    title = 'a: "b" #c\n---\n<i>[x](y)'
    chat = sample.chat(sample.project("app"), title)
    ((file, _),) = export(run, out)
    nothing, matter, _ = file.read_text(encoding="utf-8").split("---\n", 2)
    properties = yaml.safe_load(matter)
    assert (nothing, properties["title"], properties["chat"]) == (
        "",
        title.replace("\n", " "),
        chat,
    )
    assert properties["created"].year == 2026


def links(index):
    found = re.findall(r'\]\((.+)\)|href="\./(.+?)"', index.read_text(encoding="utf-8"))
    return {index.parent / unquote("".join(each)) for each in found}


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_folder_per_project_with_an_index_that_stays_current(sample, run, out, form):
    first = sample.chat(sample.project("work/app"), "Straße")
    ((flat, _),) = export(run, out, "--format", form)
    for name in ("work/app", "play/app", "aux2/Shop"):
        sample.chat(sample.project(name))
    document = run.json("export", out, "--format", form, "--by-project")
    files, index = {Path(each["path"]) for each in document["files"]}, Path(document["index"])
    assert flat in files
    assert {file.parent.name for file in files} == {"out", "work-app", "play-app", "shop"}
    assert links(index) == files
    before = file_bytes(out)
    assert {outcome for _, outcome in export(run, out, "--format", form)} == {"unchanged"}
    export(run, out, "--format", form, "--chat", first)
    assert file_bytes(out) == before
    later = sample.chat(sample.project("new"))
    ((added, _),) = export(run, out, "--format", form, "--chat", later)
    assert links(index) == {*files, added}


def test_the_users_own_index_and_front_matter_are_kept(sample, run, out):
    sample.chat(sample.project("app"))
    ((file, _),) = export(run, out)
    file.write_bytes(b"---\ntags: [mine]\n---\n" + file.read_bytes())
    (out / "index.md").write_bytes(b"Mine")
    before, document = file_bytes(out), run.json("export", out, "--index")
    assert before.items() <= file_bytes(out).items()
    assert f"{file} was edited" in document["warnings"][0]
    assert Path(document["index"]).name == "index-2.md"


@pytest.mark.parametrize("form", ["markdown", "html", "json"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_export_of_each_version_is_updated_in_place(run, out, tmp_path, form, version):
    shutil.copytree(PROFILES.parent / f"export-v{version}", out)
    names, data = {*out.iterdir()}, load("global-list-rows", tmp_path / "Cursor")
    database = data / "User/globalStorage/state.vscdb"
    sql(database, "UPDATE cursorDiskKV SET value = replace(value, '1900', '2100')")
    ((_, outcome),) = export(run, out, "--format", form, "--data", data)
    assert (outcome, {*out.iterdir()}) == ("updated", names)
