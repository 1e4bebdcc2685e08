import json
import typing
from datetime import datetime

import pytest

import cursorkit
from cursorkit.paths.location import Platform
from cursorkit.sample.builder import SampleHome
from tests.support import contents, listed

RELEASED = """Conversation CursorkitError Diff Inventory Message Plan Preview Profile __version__
apply_plan diff_profiles open_data plan_migration plan_undo preview_plan take_inventory"""


def test_every_released_name_is_there():
    assert set(RELEASED.split()) <= set(cursorkit.__all__)
    assert all(getattr(cursorkit, name) for name in cursorkit.__all__)
    with pytest.raises(AttributeError):
        cursorkit.no_such_name  # noqa: B018


def test_migrate_and_undo_through_one_open_profile(sample, home, capsys):
    chat = sample.chat(sample.project("app"))
    shop = (home / "app").rename(home / "shop")
    before = contents(home)
    with cursorkit.open_data() as profile:
        plan = cursorkit.plan_migration(profile, home / "app", shop)
        assert [each.id for each in cursorkit.preview_plan(plan).chats] == [chat]
        assert contents(home) == before
        assert cursorkit.apply_plan(plan).startswith("0001-")
        assert listed(sample.data, shop) == {chat}
        assert next(profile.conversations()).location.name == "shop"
        with pytest.raises(cursorkit.CursorkitError, match="has been applied"):
            cursorkit.apply_plan(plan)
        cursorkit.apply_plan(cursorkit.plan_undo(profile))
    assert contents(home) == before
    assert capsys.readouterr() == ("", "")


def types_in(annotation):
    if isinstance(annotation, type) and annotation.__module__.startswith("cursorkit."):
        yield annotation
    for inner in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from types_in(inner)


def test_every_type_that_a_call_takes_or_gives_is_public_and_says_what_it_is():
    public = [getattr(cursorkit, name) for name in cursorkit.__all__ if name != "__version__"]
    opaque = (cursorkit.Plan, cursorkit.Profile, cursorkit.Conversation, cursorkit.Warnings)
    hints = [typing.get_type_hints(each) for each in public if each not in opaque]
    used = {kind for each in hints for hint in each.values() for kind in types_in(hint)}
    assert len(used) > 60
    assert sorted(kind.__name__ for kind in used if kind not in public) == []
    made_up = ("An enumeration", "Enum where")
    assert [
        e.__name__
        for e in public
        if not e.__doc__ or e.__doc__.startswith((f"{e.__name__}(", *made_up))
    ] == []


def test_a_name_that_is_not_listed_is_not_there():
    assert not hasattr(cursorkit, "locate")
    assert set(cursorkit.__all__) <= set(dir(cursorkit))


def test_each_reading_command_has_a_call(sample, home, tmp_path, capsys):
    app = sample.project("app")
    chat, _ = sample.chat(app, "Fix the parser"), sample.chat(sample.project("other"), "Else")
    chosen = cursorkit.ChatFilter(workspaces=[str(home / "app")])
    with cursorkit.open_data() as profile:
        assert [each.id for each in cursorkit.list_chats(profile, chosen).conversations] == [chat]
        shown = cursorkit.show_chat(profile, chat[:8])
        assert next(iter(shown.messages)).text.startswith("Fix the parser")
        found = cursorkit.search_chats(profile, "pars.r", regex=True, limit=1)
        assert ([each.conversation_id for each in found.matches], found.truncated) == ([chat], True)
        with cursorkit.run_query(profile, "SELECT count(*) FROM conversations") as answer:
            assert list(answer.rows) == [[2]]
        (file,) = cursorkit.export_chats(profile, tmp_path / "out", chosen, format="json").files
        assert json.loads(file.path.read_bytes())["conversation"]["id"] == chat
        assert cursorkit.write_report(profile, tmp_path / "report.html").conversations == 2
        assert cursorkit.audit_profile(profile, chosen).coverage.conversations == 1
        assert {e.conversation_id for e in cursorkit.build_timeline(profile, chosen).events} == {
            chat
        }
        assert cursorkit.diagnose(profile).findings == []
        assert cursorkit.recover_rows(profile, tmp_path / "recovered").conversations == []
        snapshot = cursorkit.take_snapshot(profile, tmp_path / "snapshot")
    assert cursorkit.verify_snapshot(snapshot.directory).ok
    assert capsys.readouterr() == ("", "")


def test_each_writing_command_has_a_call(sample, home, tmp_path):
    chat, other = sample.chat(sample.project("app")), sample.project("other")
    laptop = SampleHome(tmp_path / "laptop", platform=Platform.WINDOWS)
    brought = laptop.chat(laptop.open("C:/Work/other"))
    shop = (home / "app").rename(home / "shop")
    with cursorkit.open_data() as profile:
        cursorkit.apply_plan(cursorkit.plan_repair(profile, accept=lambda move: True))
        assert listed(sample.data, shop) == {chat}
        cursorkit.apply_plan(cursorkit.plan_attachment(profile, [chat], home / "other"))
        maps = [("C:/Work/other", str(home / "other"))]
        cursorkit.apply_plan(cursorkit.plan_import(profile, laptop.home, maps=maps))
        assert listed(sample.data, other.id) == {chat, brought}
        log = cursorkit.read_log(profile)
        assert [each.command for each in log.operations] == ["import", "attach", "repair"]
        with pytest.raises(cursorkit.UsageError):
            cursorkit.plan_migration(profile, shop, shop)


def test_reading_on_after_the_profile_has_closed_is_an_error(sample):
    chat = sample.chat(sample.project("app"))
    with cursorkit.open_data() as profile:
        shown = cursorkit.show_chat(profile, chat)
    with pytest.raises(cursorkit.CursorkitError, match="before the profile closes"):
        list(shown.messages)


def test_a_filter_takes_paths_and_plain_times_and_names_other_mistakes(sample, home):
    chat = sample.chat(sample.project("app"))
    chosen = cursorkit.ChatFilter(
        workspaces=[home / "app"], since=datetime(2020, 1, 1), states=[cursorkit.State.ACTIVE]
    )
    with cursorkit.open_data() as profile:
        assert [each.id for each in cursorkit.list_chats(profile, chosen).conversations] == [chat]
    for wrong in ({"chats": chat}, {"states": "all"}, {"since": "2026-01-31"}):
        with pytest.raises(cursorkit.UsageError):
            cursorkit.ChatFilter(**wrong)


def test_a_closed_profile_makes_no_new_copy(sample, tmp_path):
    sample.chat(sample.project("app"))
    with cursorkit.open_data() as profile:
        pass
    with pytest.raises(cursorkit.CursorkitError, match="closed"):
        cursorkit.list_chats(profile)
    assert list((tmp_path / "scratch").iterdir()) == []
