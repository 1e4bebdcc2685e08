"""Defines the `show` command, which prints one conversation."""

import os
from itertools import chain

import click

from cursorkit.cli.console import has_pager
from cursorkit.cli.options import (
    complete_chat,
    data_command,
    dialogue_option,
    redact_option,
    rules_option,
)
from cursorkit.cli.run import Run
from cursorkit.commands.show import ShownChat, show_chat
from cursorkit.output.chat_terminal import TerminalChat
from cursorkit.output.text import terminal_width


@data_command(
    "show",
    example='cursorkit show 00812842\ncursorkit show "fix the cart" --dialogue',
    result=ShownChat,
)
@click.argument("chat_id", metavar="CHAT", shell_complete=complete_chat)
@click.option("--full", is_flag=True, help="Don't shorten tool output and code.")
@dialogue_option
@redact_option
@rules_option
@click.option(
    "--copy",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Of a chat with several copies, this one.",
)
@click.option("--no-pager", is_flag=True, help="Print straight to the terminal.")
def command(
    run: Run,
    chat_id: str,
    full: bool,
    dialogue: bool,
    redact: bool,
    rules: str | None,
    copy: int,
    no_pager: bool,
) -> None:
    """Print one conversation in its true order, with thinking, tool calls and code changes.

    CHAT is a chat's id, the start of that, or words of its title.
    """
    with run.open() as profile:
        if not redact:
            profile.narrow_to(chat_id)
        shown = show_chat(
            profile, chat_id, copy=copy, dialogue=dialogue, redact=redact, rules=rules
        )
        profile.warnings.drop_other_chats([shown.conversation.id])
        if shown.archived and not run.json:
            run.printer.print_notice(shown.archived, prefix="")
        renderer = TerminalChat(colour=run.printer.colour, width=terminal_width(), full=full)
        pieces = renderer.render(shown.conversation, shown.messages)
        if has_pager() and not (no_pager or run.json):
            run.printer.clear_progress()
            os.environ.setdefault("LESS", "-FRX")  # colours, and no paging for a short chat
            checked_pieces = run.printer.hold_until_consistent(pieces)
            # Fetch one piece now, so that an error or a retry comes before the pager opens.
            first_piece = next(checked_pieces, "")
            click.echo_via_pager(chain([first_piece], checked_pieces), color=run.printer.colour)
        else:
            run.stream(shown, lambda: (piece.removesuffix("\n") for piece in pieces))
    run.exit()
