"""Links change; history, opaque rows and a row's own form do not."""

import json

import pytest

from cursorkit.sample import builder as messages
from cursorkit.sample.builder import Era, SampleHome, append_to_list, put
from tests.commands.migrate.scenes import LIST, migrate_and_check, move_inward, rename
from tests.support import cursor_id, link, listed, rows, sql, uri, value

KV = "cursorDiskKV"


@pytest.fixture
def moved(sample, home, run):
    """A project that has been renamed, and `migrate()` to follow it."""

    class Moved:
        workspace = sample.project("code/app")
        old, new = home / "code/app", rename(home / "code/app", home / "code/shop")

        def migrate(self):
            return run.json("migrate", self.old, self.new, "--yes")

    return Moved()


def native(path):
    return str(path)[0].lower() + str(path)[1:]


def message_with(live, past):
    """`live` stands in every link, and `past` in everything that is history."""
    file, old = native(live / "a.py"), native(past / "a.py")
    selection = json.dumps({"uri": uri(live / "a.py"), "text": old})
    mention = {"type": "mention", "text": old, "metadata": {"uri": link(live / "a.py")}}
    arguments = {"targetFile": file, "command": old, "parsingResult": {"words": [old]}}
    return {
        "text": old,
        "thinking": {"text": old, "signature": old},
        "richText": json.dumps({"root": {"children": [mention]}}),
        "conversationState": f"~{old}",
        "context": {
            "fileSelections": [{"uri": link(live / "a.py")}],
            "folderSelections": [{"relativePath": native(live)}],
            "selections": [{"uri": link(live / "a.py"), "text": old, "rawText": old}],
            "quotes": [{"markdown": f"{old} is broken"}],
            "mentions": {"fileSelections": {uri(live / "a.py"): []}, "selections": {selection: []}},
        },
        "allAttachedFileCodeChunksUris": [uri(live / "a.py")],
        "codeBlocks": [{"uri": {**link(live / "a.py"), "_fsPath": file}, "content": old}],
        "toolFormerData": {
            "params": json.dumps(arguments | {"pattern": old, "contents": old}),
            "rawArgs": json.dumps({"target_file": old}),
            "result": {"uri": link(past / "a.py")},
            "toolCallBinary": old,
        },
    }


def test_each_live_field_moves_and_no_history_does(sample, moved):
    chat = sample.chat(moved.workspace)
    plain = {"richText": f"{moved.old}/a.py is broken"}
    stored = {
        f"bubbleId:{chat}:m0": message_with(moved.old, moved.old),
        f"bubbleId:{chat}:x": plain,
    }
    put(sample.database, KV, stored)
    assert moved.migrate()["history_paths"] >= 12
    assert value(sample.database, f"bubbleId:{chat}:m0") == message_with(moved.new, moved.old)
    assert value(sample.database, f"bubbleId:{chat}:x") == plain


def review_state(chat, workspace_id, folder):
    file, key = folder / "a b.py", f"ofsContent:{chat}:{uri(folder / 'a b.py')}"
    resources = [{"uri": link(file)}]
    names = ("files", "nonExistentFiles", "newlyCreatedFolders", "activeInlineDiffs")
    edit = {"uri": link(file), "composerMetadata": {"composerId": chat}}
    return {
        key: "original text",
        f"composerData:{chat}": {
            "composerId": chat,
            "originalFileStates": {uri(file): {"contentKey": key}},
            "codeBlockData": {uri(file): {"b1": {"uri": link(file)}}},
            "newlyCreatedFiles": resources,
        },
        f"checkpointId:{chat}:k": dict.fromkeys(names, resources)
        | {"inlineDiffNewlyCreatedResources": {"files": resources, "folders": []}},
        f"inlineDiff:{workspace_id}:d1": edit,
        f"inlineDiffs-{workspace_id}": [edit],
        f"patch-graph:{workspace_id}:p": "opaque",
        "inlineDiffUndoRedo-1": edit,
    }


def test_checkpoints_saved_files_and_pending_edits_move_together(sample, moved):
    chat = sample.chat(moved.workspace, messages=[])
    put(sample.database, KV, review_state(chat, moved.workspace.id, moved.old))
    moved.migrate()
    stored = {key: row[0] for (table, key), row in rows(sample.database).items() if table == KV}
    del stored["composer.composerHeaders.migratedToTable"]
    parsed = {key: json.loads(text) if text[0] in "[{" else text for key, text in stored.items()}
    assert parsed == review_state(chat, cursor_id(moved.new), moved.new)


def test_opaque_rows_and_unowned_rows_keep_their_bytes(sample, moved):
    chat = sample.chat(moved.workspace)
    linking = {"uri": link(moved.old / "a.py")}
    owned = ["composerConversationState:", "agentKv:checkpoint:", "messageRequestContext:"]
    keys = [prefix + chat for prefix in owned]
    keys += [f"codeBlockDiff:{chat}:1", "composer.content.ab", f"bubbleId:{chat}0:m", "unknown:1"]
    put(sample.database, KV, dict.fromkeys(keys, linking))
    put(sample.database, KV, {"agentKv:blob:ab": b"\x0a\xff" + uri(moved.old).encode()})
    put(sample.database, "ItemTable", {"content.trust.model.key": {"uriTrustInfo": [linking]}})
    kept = [(KV, key) for key in (*keys, "agentKv:blob:ab")]
    kept.append(("ItemTable", "content.trust.model.key"))
    before = rows(sample.database)
    moved.migrate()
    after = rows(sample.database)
    assert [after[key] for key in kept] == [before[key] for key in kept]


def test_a_rewritten_row_keeps_its_storage_class_order_and_spellings(sample, moved):
    chat = sample.chat(moved.workspace)

    def text(folder):
        file = json.dumps(link(folder / "a.py"))
        return f'{{"z": 1.50, "big":1e21,"s":"\\ud83d é \\u00e9\\/", "uri": {file},"a":-0}}'

    put(sample.database, KV, {f"bubbleId:{chat}:t": text(moved.old)})
    put(sample.database, KV, {f"bubbleId:{chat}:b": text(moved.old).encode()})
    moved.migrate()
    stored = rows(sample.database)
    assert stored[KV, f"bubbleId:{chat}:t"] == (text(moved.new),)
    assert stored[KV, f"bubbleId:{chat}:b"] == (text(moved.new).encode(),)


@pytest.mark.parametrize("damage", ["cut", b"\xff\x00", "", "7"])
def test_a_damaged_row_is_named_and_left_while_its_chat_moves(sample, moved, damage):
    chat = sample.chat(moved.workspace)
    damage = json.dumps(link(moved.old))[:-3] if damage == "cut" else damage
    put(sample.database, KV, {f"bubbleId:{chat}:m1": damage, f"bubbleId:{chat}:m2": None})
    notes = moved.migrate()["notes"]
    assert [note for note in notes if "Left as it is" in note and f"{chat}:m1" in note] == notes
    assert notes
    assert rows(sample.database)[KV, f"bubbleId:{chat}:m1"] == (damage,)
    assert listed(sample.data, moved.new) == {chat}


def test_a_damaged_header_is_not_claimed_as_listed(sample, moved):
    good, bad = sample.chat(moved.workspace), sample.chat(moved.workspace)
    sql(sample.database, "UPDATE composerHeaders SET value = '{\"cut' WHERE composerId = ?", bad)
    result = moved.migrate()
    assert {chat["id"]: chat["listed"] for chat in result["chats"]} == {good: True, bad: False}
    assert any(bad in note for note in result["notes"])


def test_a_key_that_would_collide_stays_with_its_link(sample, moved):
    chat = sample.chat(moved.workspace)
    ours, theirs = (f"ofsContent:{chat}:{uri(f / 'main.py')}" for f in (moved.old, moved.new))
    put(sample.database, KV, {theirs: "other text"})
    assert any("would collide" in note for note in moved.migrate()["notes"])
    stored = rows(sample.database)
    assert (stored[KV, ours], stored[KV, theirs]) == (("print('hi')\n",), ("other text",))
    states = value(sample.database, f"composerData:{chat}")["originalFileStates"]
    assert states == {uri(moved.new / "main.py"): {"contentKey": ours}}


def saved_files(chat, folder):
    """Files whose names differ by just the subfolder that the project moves into or out of."""
    names = ("a.py", "v2/a.py", "v2/v2/a.py", "b.py")
    keys = {name: f"ofsContent:{chat}:{uri(folder / name)}" for name in names}
    states = {uri(folder / name): {"contentKey": key} for name, key in keys.items()}
    return {key: f"text of {name}" for name, key in keys.items()}, states


@pytest.mark.parametrize("direction", ["inward", "outward"])
def test_saved_files_may_land_on_each_others_keys(sample, home, run, direction):
    outer, inner = home / "app", home / "app/v2"
    old, new = (outer, inner) if direction == "inward" else (inner, outer)
    texts, states = saved_files("c1", old)
    workspace = sample.project(old.relative_to(home))
    sample.chat(workspace, messages=[], chat_id="c1", originalFileStates=states)
    put(sample.database, KV, texts)
    move_inward(outer, "v2") if direction == "inward" else inner.rename(home / "gone")

    def check():
        texts, states = saved_files("c1", new)
        stored = rows(sample.database).items()
        assert {key: row[0] for (_, key), row in stored if key.startswith("ofs")} == texts
        assert value(sample.database, "composerData:c1")["originalFileStates"] == states

    assert migrate_and_check(run, home, old, new, check=check)["notes"] == []


def test_the_table_and_a_stale_list_are_both_updated(sample, moved):
    chats = [sample.chat(moved.workspace) for _ in range(3)]
    header = json.loads(sql(sample.database, "SELECT value FROM composerHeaders")[0][0])
    append_to_list(sample.database, "composer.composerHeaders", "allComposers", header)
    columns = "composerId, createdAt, lastUpdatedAt, recency, isArchived, rowid"
    before = sql(sample.database, f"SELECT {columns} FROM composerHeaders")
    moved.migrate()
    assert listed(sample.data, moved.new) == set(chats)
    assert listed(sample.data, moved.workspace.id) == set()
    (entry,) = value(sample.database, "composer.composerHeaders", "ItemTable")["allComposers"]
    assert entry["workspaceIdentifier"]["id"] == cursor_id(moved.new)
    assert sql(sample.database, f"SELECT {columns} FROM composerHeaders") == before


@pytest.mark.parametrize("identifier", ["absent", "id alone"])
def test_a_header_with_a_bare_identifier_or_none_moves(sample, moved, identifier):
    chat = sample.chat(moved.workspace)
    header = {"composerId": chat, "name": "Draft"}
    if identifier == "id alone":
        header["workspaceIdentifier"] = {"id": moved.workspace.id}
    sql(sample.database, "UPDATE composerHeaders SET value = ?", json.dumps(header))
    moved.migrate()
    assert listed(sample.data, moved.new) == {chat}


def test_eras_mix_and_no_global_index_is_created(home, run):
    sample = SampleHome(home, Era.WORKSPACE_LIST)
    workspace = sample.project("app")
    chats = {sample.chat(workspace), sample.chat(workspace, era=Era.CHAT_TABS)}
    new = rename(home / "app", home / "shop")
    opened = sample.open(new)
    put(opened.database, "ItemTable", {LIST: {"hasMigratedComposerData": True}})
    run("migrate", home / "app", new, "--yes")
    assert listed(sample.data, new) == chats
    assert value(opened.database, LIST, "ItemTable")["hasMigratedComposerData"] is True
    assert {table for table, _ in rows(sample.database)} == {KV}


def test_a_stale_pointer_is_reported(sample, moved):
    chat = sample.chat(moved.workspace)
    put(moved.workspace.database, "ItemTable", {LIST: {"selectedComposerIds": [chat, "Z"]}})
    result = moved.migrate()
    assert [each["id"] for each in result["chats"]] == [chat]
    assert any("Stale pointer" in note and "Z" in note for note in result["notes"])


def test_subagents_without_a_header_follow_their_parent(sample, moved):
    sample.chat(moved.workspace, chat_id="top", subagentComposerIds=["task-1"])
    for child, members in {
        "task-1": {"subComposerIds": ["best"]},
        "best": {},
        "task-2": {"subagentInfo": {"parentComposerId": "top"}},
    }.items():
        sample.chat(
            moved.workspace, chat_id=child, era=Era.WORKSPACE_LIST, indexed=False, **members
        )
    moved.migrate()
    for child in ("task-1", "best", "task-2"):
        states = value(sample.database, f"composerData:{child}")["originalFileStates"]
        assert list(states) == [uri(moved.new / "main.py")]


def test_a_worktree_chat_changes_only_what_names_the_moved_folder(sample, home, moved):
    tree = sample.project(".cursor/worktrees/app/x1")
    chat = sample.chat(tree)
    header = json.loads(sql(sample.database, "SELECT value FROM composerHeaders")[0][0])

    def with_source(workspace_id, folder):
        place = {"type": "worktree", "worktreePath": str(home / ".cursor/worktrees/app/x1")}
        path = str(folder)[0].lower() + str(folder)[1:]  # Cursor's spelling of a drive
        place["sourceRepoRootPath"] = path
        place["sourceEnvironment"] = {"id": workspace_id, "uri": link(folder)}
        repos = [{"repoPath": path, "branches": []}]
        return header | {"agentLocation": place, "trackedGitRepos": repos}

    stored = json.dumps(with_source(moved.workspace.id, moved.old))
    sql(sample.database, "UPDATE composerHeaders SET value = ?", stored)
    assert any("git worktree repair" in note for note in moved.migrate()["notes"])
    ((after,),) = sql(sample.database, "SELECT value FROM composerHeaders")
    assert json.loads(after) == with_source(cursor_id(moved.new), moved.new)
    assert listed(sample.data, tree.id) == {chat}


def test_a_chat_that_both_sides_list_moves_once_and_can_be_undone(each_era, home, run):
    old = each_era.project("app")
    new = rename(home / "app", home / "shop")
    chat = each_era.chat(each_era.open(new), messages=[messages.user("Hi")], chat_id="twin")
    append_to_list(old.database, LIST, "allComposers", {"composerId": chat, "name": "Twin"})

    def check():
        assert listed(each_era.data, new) == {chat}

    migrate_and_check(run, home, home / "app", new, check=check)
