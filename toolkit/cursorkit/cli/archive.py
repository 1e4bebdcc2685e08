"""Defines the `archive` command, which backs chats up or packs them to hand over."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.console import is_terminal
from cursorkit.cli.options import data_command, filter_options
from cursorkit.cli.run import Run
from cursorkit.commands.archive import Archived, HeldSecret, archive_chats
from cursorkit.errors import CursorkitError
from cursorkit.output.text import one_line, with_tilde
from cursorkit.text.wording import command_line, count, first_few, size

_EXAMPLE = "cursorkit archive ~/cursor-archive\ncursorkit archive fix.zip --chat 00812842 --redact"


def render_secrets(secrets: list[HeldSecret]) -> Iterator[str]:
    """Yields a warning about the secrets that a zip archive will hold, or says none was found."""
    if not secrets:
        yield "No secret was recognised in these chats. Images are not searched."
        return
    kinds = Counter(secret.kind for secret in secrets)
    chats = sorted({chat_id[:8] for secret in secrets for chat_id in secret.conversations})
    where = f", in {count(len(chats), 'chat')} ({first_few(chats)})" if chats else ""
    kind_counts = first_few((f"{number} {kind}" for kind, number in kinds.most_common()), 6)
    yield one_line(f"These chats hold {count(len(secrets), 'secret')}: {kind_counts}{where}.")
    yield "Whoever gets the file can read them. --redact masks them."


def render_earlier_chats(file: str, chat_ids: list[str]) -> Iterator[str]:
    """Yields a warning that a zip archive also keeps chats from earlier runs."""
    yield one_line(
        f"{file} also keeps {count(len(chat_ids), 'chat')} from earlier runs, or earlier versions "
        f"({first_few(chat_id[:8] for chat_id in chat_ids)}). To hand over only these, "
        "name a new file."
    )


def render_archived(result: Archived) -> Iterator[str]:
    """Yields a summary of what was archived, made safe and short for a terminal."""
    return (one_line(with_tilde(line)) for line in _result_lines(result))


def _result_lines(result: Archived) -> Iterator[str]:
    """Yields what the run added to the archive, any caveats, and the commands to run next."""
    counts = {
        "new": len(result.added),
        "updated": len(result.updated),
        "unchanged": result.unchanged,
    }
    changes = ", ".join(f"{number:,} {outcome}" for outcome, number in counts.items() if number)
    contents = f"{count(result.conversations, 'chat')} ({size(result.bytes)})"
    if result.added or result.updated:
        yield f"Archived: {changes}. {result.path} holds {contents}."
    elif result.other_parts:
        parts = count(result.other_parts, "blob or file", "blobs and files")
        yield f"Archived: {parts}, and no new chat. {result.path} holds {contents}."
    else:
        yield f"Nothing is new. {result.path} holds {contents}."
    if versions := [chat_id[:8] for chat_id in result.earlier_versions.values()]:
        yield (
            f"Cut short or rewritten since the last run: {count(len(versions), 'chat')}. "
            f"The earlier text is kept as {first_few(versions)}."
        )
    if result.redacted:
        yield "The secrets that cursorkit recognises are masked, and a second search found none."
    if chats := [chat_id[:8] for chat_id in result.may_not_continue]:
        yield (
            f"{count(len(chats), 'chat')} ({first_few(chats)}) can be read, but may not continue: "
            "what could not be masked without breaking its hash was left out."
        )
    if result.added and not (result.updated or result.unchanged):
        yield f"To read it: {command_line('chats', '--data', result.path)}"
        yield f"To bring chats back: {command_line('import', result.path)}"


@data_command("archive", example=_EXAMPLE, result=Archived)
@click.argument("destination", metavar="DEST", type=click.Path(readable=False))
@filter_options
@click.option("--redact", is_flag=True, help="Mask secrets, and leave out what can't be masked.")
@click.option("--deep", is_flag=True, help="Compare every row, even of chats that seem unchanged.")
@click.option(
    "--yes", "-y", is_flag=True, help="On a terminal, don't ask before writing a zip file."
)
def command(
    run: Run, destination: str, chat_filter: ChatFilter, redact: bool, deep: bool, yes: bool
) -> None:
    """Put whole chats into DEST: a directory, or a name ending in .zip to hand over.

    Run again, it adds what is new or changed, and drops nothing. It holds no credential or setting
    of Cursor's, and Cursor may be running. Every reading command and import take it.
    """

    def warn(lines: Iterable[str], *, must_ask: bool = True) -> None:
        """Prints a warning and, on a terminal, stops the run unless the user confirms it."""
        for line in lines:
            run.printer.echo(line, err=True)
        should_ask = must_ask and not yes and is_terminal(sys.stdin)
        if should_ask and not click.confirm("Write it?", err=True):
            raise CursorkitError("Nothing was written.")

    def warn_of_secrets(secrets: list[HeldSecret]) -> None:
        """Lists the secrets unless they are masked, and asks whether to go on if there are any."""
        lines = () if redact else render_secrets(secrets)
        warn(lines, must_ask=bool(secrets))

    if not os.path.exists(destination) and not chat_filter.is_set:
        run.prefer_whole_copy()  # every chat will be read, which is quicker in a whole copy
    with run.open() as profile:
        result = archive_chats(
            profile,
            destination,
            chat_filter,
            redact=redact,
            deep=deep,
            on_secrets=warn_of_secrets,
            on_others=lambda chat_ids: warn(render_earlier_chats(destination, chat_ids)),
        )
    run.finish(result, lambda: () if run.quiet else render_archived(result))
