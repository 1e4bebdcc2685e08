"""The options that narrow an audit or a timeline."""

import functools
from collections.abc import Callable
from typing import Any

import click

from cursorkit.errors import UsageError
from cursorkit.jobs.activity.scope import Scope
from cursorkit.jobs.chat_filter import parse_date


def scope_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and pass them to the command as one `Scope` named `scope`."""

    @click.option("--chat", metavar="ID", help="Only this chat: its id, or the beginning of it.")
    @click.option("--workspace", metavar="PATH", help="Only chats at or under this path.")
    @click.option("--since", metavar="DATE", help="Nothing dated before this day or time, in UTC.")
    @click.option("--until", metavar="DATE", help="Nothing dated after this one.")
    @functools.wraps(function)
    def call(
        *arguments: Any,
        chat: str | None,
        workspace: str | None,
        since: str | None,
        until: str | None,
        **others: Any,
    ) -> None:
        start = None if since is None else parse_date(since)
        end = None if until is None else parse_date(until, end_of_day=True)
        if start and end and start > end:
            raise UsageError("--since is later than --until, so nothing can match. Swap them.")
        function(*arguments, scope=Scope(chat, workspace, start, end), **others)

    return call
