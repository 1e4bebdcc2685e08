from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import data_command, format_option
from cursorkit.cli.filters import filter_options
from cursorkit.cli.run import Run
from cursorkit.commands.chats import ChatList, list_chats
from cursorkit.output.chats import render_chats, short_ids
from cursorkit.output.text import terminal_width


@data_command("chats", example="cursorkit chats --workspace . --since 2026-01-01", result=ChatList)
@filter_options
@format_option("csv", "markdown")
def command(run: Run, chosen: ChatFilter, form: str) -> None:
    """List conversations, newest first. Empty drafts are hidden unless --state asks for them."""
    with run.open() as profile:
        found = list_chats(profile, chosen, sizes=run.json or form == "csv")
        is_narrow = form == "table" and not run.json and terminal_width() is not None
        shortened = short_ids(profile.catalog.conversations) if is_narrow else {}
    run.finish(found, lambda: render_chats(found, form, shortened))
