import click

from cursorkit.cli.common import Run, data_command
from cursorkit.cli.completion import complete_chat
from cursorkit.cli.streaming import long_document, page
from cursorkit.jobs.chats import summarise
from cursorkit.jobs.conversation import ShownChat, shown_messages
from cursorkit.render.chat_terminal import TerminalChat
from cursorkit.render.text import terminal_width


@data_command("show", example="cursorkit show 00812842", result=ShownChat)
@click.argument("chat_id", metavar="CHAT", shell_complete=complete_chat)
@click.option("--full", is_flag=True, help="Don't shorten tool output and code.")
@click.option("--no-pager", is_flag=True, help="Print straight to the terminal.")
def command(run: Run, chat_id: str, full: bool, no_pager: bool) -> None:
    """Print one conversation in its true order, with thinking, tool calls and code changes.

    CHAT is a chat's id, or enough of its start to tell it from the others.
    """
    if run.json:
        with long_document(run) as document, run.open() as profile:
            chat = profile.catalog.find_chat(chat_id)
            members = {"conversation": summarise(chat, profile.catalog)}
            document.write(members, "messages", shown_messages(profile, chat))
    else:
        with run.open() as profile:
            chat = profile.catalog.find_chat(chat_id)
            style = TerminalChat(colour=run.colour, width=terminal_width(), full=full)
            pieces = style.render(summarise(chat, profile.catalog), shown_messages(profile, chat))
            page(run, pieces, use_pager=not no_pager)
    run.exit()
