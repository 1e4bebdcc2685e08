"""Declares a command, with the options that commands share."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from cursorkit.cli.run import Run
from cursorkit.text.wording import some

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
                run.tell(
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
