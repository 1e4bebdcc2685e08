"""Declares a command with the options that commands share, and completes their values."""

import functools
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem

from cursorkit.chats.filter import ChatFilter, parse_date
from cursorkit.chats.quick import chat_ids, workspace_paths
from cursorkit.cli.run import Run
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import State
from cursorkit.output.text import escape_controls
from cursorkit.sources.locate import locate
from cursorkit.text.wording import some

_MOST = 200


def _offer(names: list[str], incomplete: str) -> list[CompletionItem]:
    matching = [name for name in names if name.startswith(incomplete) and name.isprintable()]
    return [CompletionItem(name) for name in matching[:_MOST]]


def complete_chat(
    ctx: click.Context, param: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    try:
        return _offer(chat_ids(locate(_data(ctx)), incomplete), incomplete)
    except (CursorkitError, OSError):
        return []


def complete_workspace(
    ctx: click.Context, param: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    """Paths that Cursor knows, which the shell can't offer once they are gone; else folders."""
    try:
        known = _offer(workspace_paths(locate(_data(ctx))), incomplete)
    except (CursorkitError, OSError):
        known = []
    return known or [CompletionItem(incomplete, type="dir")]


def _data(ctx: click.Context) -> str | None:
    given: tuple[str, ...] = ctx.params.get("data") or ()
    return given[-1] if given else os.environ.get("CURSORKIT_DATA") or None


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def data_command(
    name: str, *, example: str, result: type, for_each_user: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """Declare a command whose function takes a `Run` first.

    `result` is the dataclass that `--json` prints; the published JSON Schema is made from it.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def call(
            data: tuple[str, ...],
            user: str | None,
            json: bool,
            no_copy: bool,
            full_copy: bool,
            quiet: bool,
            **others: Any,
        ) -> None:
            if no_copy and full_copy:
                raise click.UsageError("Give either --no-copy or --full-copy.")
            run = Run(
                name,
                data[-1] if data else os.environ.get("CURSORKIT_DATA") or None,
                json,
                no_copy,
                quiet,
                full_copy,
                user,
            )
            if ignored := [each for each in data if each != run.data]:
                run.printer.tell(
                    f"Only the last --data is used, not {some(ignored)}. A folder that holds them "
                    "all is read whole."
                )
            run.until_consistent(lambda: function(run, **others))

        lines = "".join(f"\n  {line}" for line in example.splitlines())
        command = click.command(name, cls=DataCommand, epilog=f"\b\nExample:{lines}")(call)
        command.result, command.for_each_user = result, for_each_user
        command.params += _shared_options()
        return command

    return decorate


class DataCommand(click.Command):
    result: type
    for_each_user: bool
    """Over several users its JSON has `profiles`, with a `result` for each."""


def _shared_options() -> list[click.Option]:
    return [
        click.Option(
            ["--data"],
            multiple=True,
            type=click.Path(readable=False),
            help="A home, Cursor's data directory, a .vscdb file, a snapshot, an archive or a tree "
            "of homes, packed or not. Default: $CURSORKIT_DATA, else this user's Cursor.",
        ),
        click.Option(["--user"], metavar="NAME", help="Whose data, if --data has several users'."),
        click.Option(["--json"], is_flag=True, help="Print one JSON document."),
        click.Option(
            ["--no-copy"],
            is_flag=True,
            help="Read databases in place. Cursor must be closed.",
        ),
        click.Option(
            ["--full-copy"],
            is_flag=True,
            help="Copy each database whole first, and not only the pages that are needed.",
        ),
        click.Option(["--quiet", "-q"], is_flag=True, help="Show no progress or minor warnings."),
    ]


rules_option = click.option(
    "--rules",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Also look for secrets by the rules of this gitleaks configuration.",
)


def format_option(*others: str) -> Decorator:
    """`--format`, passed as `form`: `table` by default, or one of `others`."""
    choices = click.Choice(["table", *others])
    return click.option("--format", "form", type=choices, default="table", help="Output format.")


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
