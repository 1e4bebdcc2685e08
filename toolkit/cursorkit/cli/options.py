"""Declares a command with the options that commands share, and completes their values."""

import functools
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import read_mode
from cursorkit.chats.quick import chat_ids, workspace_paths
from cursorkit.cli.run import Run
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.model import State
from cursorkit.output.text import escape_controls
from cursorkit.sources.locate import locate
from cursorkit.text.dates import has_two_readings, parse_date, parse_period_end
from cursorkit.text.wording import first_few

_MAX_COMPLETIONS = 200
_CHOICE_ALIASES = {"md": "markdown", "htm": "html", "ndjson": "jsonl"}
_PLAIN_TEXT = ("table", "text", "txt", "plain")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
rules_option = click.option(
    "--rules",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Also recognise secrets by the rules of this gitleaks configuration.",
)
redact_option = click.option(
    "--redact", is_flag=True, help="Mask the secrets that `audit` finds. This reads all the data."
)
tail_option = click.option(
    "--tail",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="Only the first prompt, the files that were touched, and the last N messages.",
)
dialogue_option = click.option(
    "--dialogue", is_flag=True, help="Only what was said, with a run of tool calls as one line."
)


class LenientChoice(click.Choice[str]):
    """Takes a choice in any letter case, and a format by its usual suffix."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        """Returns the choice that a typed word stands for."""
        word = str(choice).strip().lstrip(".").lower()
        if word in _PLAIN_TEXT:
            return next((name for name in _PLAIN_TEXT if name in self.choices), word)
        return _CHOICE_ALIASES.get(word, word)


def _completions(names: list[str], incomplete: str) -> list[CompletionItem]:
    """Returns a shell completion for each printable name that starts with the typed text."""
    matching = [name for name in names if name.startswith(incomplete) and name.isprintable()]
    return [CompletionItem(name) for name in matching[:_MAX_COMPLETIONS]]


def complete_chat(
    ctx: click.Context, param: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    """Completes a chat id for the shell. Offers nothing if the data can't be read."""
    try:
        layout = locate(_data_to_complete_from(ctx))
        return _completions(chat_ids(layout, incomplete), incomplete)
    except (CursorkitError, OSError):
        return []


def complete_workspace(
    ctx: click.Context, param: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    """Completes a workspace path for the shell, from the paths that Cursor knows.

    The shell can't offer those itself once they are gone. If none matches, it offers folders.
    """
    try:
        layout = locate(_data_to_complete_from(ctx))
        known_paths = _completions(workspace_paths(layout), incomplete)
    except (CursorkitError, OSError):
        known_paths = []
    return known_paths or [CompletionItem(incomplete, type="dir")]


def _data_to_complete_from(ctx: click.Context) -> str | None:
    """Returns the last `--data` typed so far, or else `$CURSORKIT_DATA`, or else None."""
    data_options: tuple[str, ...] = ctx.params.get("data") or ()
    if data_options:
        return data_options[-1]
    return os.environ.get("CURSORKIT_DATA") or None


def data_command(
    name: str, *, example: str, result: type, for_each_user: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """Returns a decorator that makes a command, with the shared options, out of a function.

    The function takes a `Run` first. `result` is the dataclass that `--json` prints; the published
    JSON Schema is made from it.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        """Wraps the function in a click command that has the example and the shared options."""

        @functools.wraps(function)
        def call(
            data: tuple[str, ...],
            user: str | None,
            json: bool,
            no_copy: bool,
            full_copy: bool,
            quiet: bool,
            **own_options: Any,
        ) -> None:
            """Builds a `Run` from the shared options, and calls the function with it."""
            if no_copy and full_copy:
                raise click.UsageError("Give either --no-copy or --full-copy.")
            default_data = os.environ.get("CURSORKIT_DATA") or None
            data_path = data[-1] if data else default_data
            run = Run(name, data_path, json, read_mode(no_copy, full_copy), quiet, user)
            if ignored := [path for path in data if path != run.data]:
                run.printer.print_notice(
                    f"Only the last --data is used, not {first_few(ignored)}. A folder that "
                    "holds them all is read whole."
                )
            run.retry_until_consistent(lambda: function(run, **own_options))

        example_lines = "".join(f"\n  {line}" for line in example.splitlines())
        epilog = f"\b\nExample:{example_lines}"
        command = click.command(name, cls=DataCommand, epilog=epilog)(call)
        command.result = result
        command.for_each_user = for_each_user
        command.params += shared_options()
        return command

    return decorate


class DataCommand(click.Command):
    """Extends a click command with a description of the JSON that it prints."""

    result: type
    """The dataclass that `--json` prints."""
    for_each_user: bool
    """True if the JSON for several users has a `profiles` array, with a `result` for each user."""


def shared_options() -> list[click.Option]:
    """Returns the options that every command takes, such as `--data` and `--json`."""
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
            help="Copy each database whole first, and not only the parts that are needed.",
        ),
        click.Option(["--quiet", "-q"], is_flag=True, help="Show no progress or minor warnings."),
    ]


def format_option(*other_formats: str) -> Decorator:
    """Returns a `--format` option, passed as `form`: `table`, or one of `other_formats`."""
    choices = LenientChoice(["table", *other_formats])
    return click.option("--format", "form", type=choices, default="table", help="Output format.")


def _parse_period(
    run: Run, since: str | None, until: str | None, *, prefers_past: bool
) -> tuple[datetime | None, datetime | None]:
    """Parses `--since` and `--until`, and names the option in any error."""
    option = "--since"
    try:
        start = None if since is None else parse_date(since, run.clock)
        option = "--until"
        end = None
        if until is not None:
            end = parse_period_end(until, run.clock, start, prefers_past=prefers_past)
    except UsageError as error:
        raise click.BadParameter(escape_controls(str(error)), param_hint=option) from None
    if until and end and has_two_readings(until, run.clock):
        run.printer.print_notice(f"--until is read as {run.clock.with_zone(end)}.", prefix="")
    return start, end


_FILTER_OPTIONS = (
    click.option(
        "--chat",
        metavar="CHAT",
        multiple=True,
        shell_complete=complete_chat,
        help="Only this chat, by its id or title. Can be repeated.",
    ),
    click.option(
        "--workspace",
        metavar="PATH",
        multiple=True,
        shell_complete=complete_workspace,
        help="Only this project's chats: its path, name or id. Can be repeated.",
    ),
    click.option(
        "--since",
        metavar="DATE",
        help="From then on: 2026-01-31, Jan 31, monday, 14:30 or 7d.",
    ),
    click.option("--until", metavar="DATE", help="Up to and including then."),
    click.option("--title", metavar="TEXT", help="Only chats whose title contains this."),
)
_STATE_OPTION = click.option(
    "--state",
    multiple=True,
    type=LenientChoice([*(state.value for state in State), "all"]),
    help="Only chats in this state. Can be repeated. Default: active and damaged.",
)


def _add_filter_options(
    options: Sequence[Decorator], function: Callable[..., None], *, prefers_past: bool = False
) -> Callable[..., None]:
    """Adds filter options to a command, which gets them as one `ChatFilter` named `chat_filter`."""

    @functools.wraps(function)
    def call(run: Run, /, *arguments: Any, **values: Any) -> None:
        """Replaces the filter options' values with a `ChatFilter`, and calls the function."""
        state_names = values.pop("state", ())
        states = frozenset(State if "all" in state_names else map(State, state_names))
        since, until = _parse_period(
            run, values.pop("since"), values.pop("until"), prefers_past=prefers_past
        )
        chat_filter = ChatFilter(
            chats=values.pop("chat"),
            workspaces=values.pop("workspace"),
            since=since,
            until=until,
            states=states or None,
            title=values.pop("title", None),
        )
        function(run, *arguments, chat_filter=chat_filter, **values)

    decorated: Callable[..., None] = call
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


filter_options = partial(_add_filter_options, (*_FILTER_OPTIONS, _STATE_OPTION))
# For a command that removes chats, the reading of `--until` that takes fewer is the safe one.
removal_filter_options = partial(filter_options, prefers_past=True)
# The same options without `--state`.
stateless_filter_options = partial(_add_filter_options, _FILTER_OPTIONS)
