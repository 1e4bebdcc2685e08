import pytest

import cursorkit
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
