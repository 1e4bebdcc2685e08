"""The options that choose conversations, shared by the commands that read many."""

import functools
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import click

from cursorkit.chats.dates import parse_date
from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import Decorator
from cursorkit.cli.completion import complete_chat, complete_workspace
from cursorkit.errors import UsageError
from cursorkit.format.model import State
from cursorkit.output.text import escape_controls


def _date(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_date(text, end_of_day=option.name == "until")
    except UsageError as error:
        raise click.BadParameter(escape_controls(str(error))) from None


_CHATS_AND_DATES = (
    click.option(
        "--chat",
        metavar="CHAT",
        multiple=True,
        shell_complete=complete_chat,
        help="Only this chat, by id or title; can be repeated.",
    ),
    click.option(
        "--workspace",
        metavar="PATH",
        multiple=True,
        shell_complete=complete_workspace,
        help="Only chats at or under this path, or of this workspace id; can be repeated.",
    ),
    click.option(
        "--since", metavar="DATE", callback=_date, help="From then on: 2026-01-31, 2026-01 or 7d."
    ),
    click.option("--until", metavar="DATE", callback=_date, help="Up to and including then."),
    click.option("--title", metavar="TEXT", help="Only chats whose title contains this."),
)
_STATE = click.option(
    "--state",
    multiple=True,
    type=click.Choice([*(state.value for state in State), "all"]),
    help="Only chats in this state; can be repeated. Default: active and damaged.",
)


def _with_filter(
    options: Sequence[Decorator], function: Callable[..., None]
) -> Callable[..., None]:
    """Add the options, and pass them to the command as one `ChatFilter` named `chosen`."""

    @functools.wraps(function)
    def call(*arguments: Any, **given: Any) -> None:
        states = given.pop("state", ())
        chosen = ChatFilter(
            chats=given.pop("chat"),
            workspaces=given.pop("workspace"),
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


filter_options = partial(_with_filter, (*_CHATS_AND_DATES, _STATE))
stateless_filter_options = partial(_with_filter, _CHATS_AND_DATES)
redact_option = click.option(
    "--redact", is_flag=True, help="Mask the secrets that `audit` finds. This reads all the data."
)
dialogue_option = click.option(
    "--dialogue", is_flag=True, help="Only what was said, with a run of tool calls as one line."
)
