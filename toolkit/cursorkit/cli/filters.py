"""The options that choose conversations, shared by the commands that read many."""

import functools
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import click

from cursorkit.chats.filter import ChatFilter, parse_date
from cursorkit.cli.common import Decorator
from cursorkit.cli.completion import complete_workspace
from cursorkit.errors import UsageError
from cursorkit.format.model import State
from cursorkit.output.text import escape_controls


def _date(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_date(text, end_of_day=option.name == "until")
    except UsageError as error:
        raise click.BadParameter(escape_controls(str(error))) from None


_WORKSPACE_AND_DATES = (
    click.option(
        "--workspace",
        metavar="PATH",
        shell_complete=complete_workspace,
        help="Only chats at or under this path, or workspace id.",
    ),
    click.option(
        "--since", metavar="DATE", callback=_date, help="From this date or time on, in UTC."
    ),
    click.option("--until", metavar="DATE", callback=_date, help="Up to and including this one."),
)
_CHAT = click.option("--chat", metavar="ID", help="Only this chat: its id, or the beginning of it.")
_STATE = click.option(
    "--state",
    multiple=True,
    type=click.Choice([*(state.value for state in State), "all"]),
    help="Only chats in this state; can be repeated. Default: active and damaged.",
)
_TITLE = click.option("--title", metavar="TEXT", help="Only chats whose title contains this.")


def _with_filter(
    options: Sequence[Decorator], function: Callable[..., None]
) -> Callable[..., None]:
    """Add the options, and pass them to the command as one `ChatFilter` named `chosen`."""

    @functools.wraps(function)
    def call(*arguments: Any, **given: Any) -> None:
        chat, workspace, states = (
            given.pop("chat", None),
            given.pop("workspace"),
            given.pop("state", ()),
        )
        chosen = ChatFilter(
            chats=() if chat is None else (chat,),
            workspaces=() if workspace is None else (workspace,),
            since=given.pop("since"),
            until=given.pop("until"),
            states=frozenset(State if "all" in states else map(State, states)) or None,
            title=given.pop("title", None),
        )
        function(*arguments, chosen=chosen, **given)

    decorated: Callable[..., None] = call
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


filter_options = partial(_with_filter, (*_WORKSPACE_AND_DATES, _STATE, _TITLE))
event_filter_options = partial(_with_filter, (_CHAT, *_WORKSPACE_AND_DATES))
