"""Defines the `show` command, which prints one conversation."""

import os
from itertools import chain

import click

from cursorkit.cli.console import has_pager
from cursorkit.cli.options import (
    LenientChoice,
    complete_chat,
    data_command,
    dialogue_option,
    redact_option,
    rules_option,
    tail_option,
)
from cursorkit.cli.run import Run
from cursorkit.commands.show import ShownChat, show_chat
from cursorkit.output.chat_terminal import TerminalChat
from cursorkit.output.text import terminal_width


@data_command(
    "show",
    example='cursorkit show 00812842\ncursorkit show "fix the cart" --dialogue\n'
    "cursorkit show last --format markdown --tail 10",
    result=ShownChat,
)
@click.argument("chat_id", metavar="CHAT", shell_complete=complete_chat)
@click.option("--full", is_flag=True, help="Don't shorten tool output and code.")
@click.option(
    "--format",
    "form",
    type=LenientChoice(["text", "markdown"]),
    default="text",
    help="Markdown is for pasting into another chat.",
)
@tail_option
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
    form: str,
    tail: int | None,
    dialogue: bool,
    redact: bool,
    rules: str | None,
    copy: int,
    no_pager: bool,
) -> None:
    """Print one chat in its true order, with thinking, tool calls and code changes.

    CHAT is a chat's id, the start of that, words of its title, or last.
    """
    with run.open() as profile:
        if not redact:
            profile.narrow_to(chat_id)
        shown = show_chat(
            profile, chat_id, copy=copy, dialogue=dialogue, tail=tail, redact=redact, rules=rules
        )
        profile.warnings.drop_other_chats([shown.conversation.id])
        if shown.archived and not run.json:
            run.printer.print_notice(shown.archived, prefix="")
        content = shown.conversation, shown.messages, shown.abridgement
        if form == "markdown":
            from cursorkit.output.chat_files import render_plain_markdown

            pieces = render_plain_markdown(*content, run.clock)
        else:
            colour, width = run.printer.colour, terminal_width()
            pieces = TerminalChat(colour=colour, width=width, full=full, clock=run.clock).render(
                *content
            )
        if has_pager() and not (no_pager or run.json or form == "markdown"):
            run.printer.clear_progress()
            os.environ.setdefault("LESS", "-FRX")  # colours, and no paging for a short chat
            checked_pieces = run.printer.hold_until_consistent(pieces)
            # Fetch one piece now, so that an error or a retry comes before the pager opens.
            first_piece = next(checked_pieces, "")
            click.echo_via_pager(chain([first_piece], checked_pieces), color=run.printer.colour)
        else:
            run.stream(shown, lambda: (piece.removesuffix("\n") for piece in pieces))
    run.exit()
