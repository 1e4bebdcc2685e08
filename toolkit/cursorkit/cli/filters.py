"""The options that choose conversations, shared by the commands that read many."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from cursorkit.cli.completion import complete_workspace
from cursorkit.errors import UsageError
from cursorkit.history.model import State
from cursorkit.jobs.chat_filter import WITH_CONTENT, ChatFilter, parse_date
from cursorkit.render.text import inert


def _date(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_date(text, end_of_day=option.name == "until")
    except UsageError as error:
        raise click.BadParameter(inert(str(error))) from None


_OPTIONS = (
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
    click.option(
        "--state",
        "states",
        multiple=True,
        type=click.Choice([*(state.value for state in State), "all"]),
        help="Only chats in this state; can be repeated. Default: active and damaged.",
    ),
    click.option("--title", metavar="TEXT", help="Only chats whose title contains this."),
)


def filter_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and pass them to the command as one `ChatFilter` named `chosen`."""

    @functools.wraps(function)
    def call(
        *arguments: Any,
        workspace: str | None,
        since: datetime | None,
        until: datetime | None,
        states: tuple[str, ...],
        title: str | None,
        **others: Any,
    ) -> None:
        if since and until and since > until:
            raise UsageError("--since is later than --until, so nothing can match. Swap them.")
        wanted = frozenset(State if "all" in states else map(State, states)) or WITH_CONTENT
        function(*arguments, chosen=ChatFilter(workspace, since, until, wanted, title), **others)

    decorated: Callable[..., None] = call
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
