from cursorkit.cli.common import Run, data_command, format_option
from cursorkit.cli.filters import filter_options
from cursorkit.cli.streaming import long_document, print_lines
from cursorkit.jobs.chat_filter import ChatFilter
from cursorkit.jobs.chats import ChatList, list_chats
from cursorkit.render.chats import render_chats, short_ids
from cursorkit.render.text import terminal_width


@data_command("chats", example="cursorkit chats --workspace . --since 2026-01-01", result=ChatList)
@filter_options
@format_option("csv", "markdown")
def command(run: Run, chosen: ChatFilter, form: str) -> None:
    """List conversations, newest first. Empty drafts are hidden unless --state asks for them."""
    with run.open() as profile:
        found = list_chats(profile, chosen)
        is_narrow = form == "table" and not run.json and terminal_width() is not None
        shortened = short_ids(profile.catalog.conversations) if is_narrow else {}
    if run.json:
        with long_document(run) as document:
            document.write({}, "conversations", found.conversations)
            document.add("hidden_empty", found.hidden_empty)
    else:
        run.print_warnings()
        print_lines(run, render_chats(found, form, shortened))
    run.exit()
