"""Defines the `archive` command, which backs chats up or packs them to hand over."""

import os
import sys
from collections import Counter
from collections.abc import Iterator

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.console import is_terminal
from cursorkit.cli.options import data_command, filter_options, rules_option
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
        parts = count(result.other_parts, "shared item")
        yield f"Archived: {parts}, and no new chat. {result.path} holds {contents}."
    else:
        yield f"Nothing is new. {result.path} holds {contents}."
    if versions := [chat_id[:8] for chat_id in result.earlier_versions.values()]:
        yield (
            f"Cut short or rewritten since the last run: {count(len(versions), 'chat')}. "
            f"The earlier text is kept as {first_few(versions)}."
        )
    if result.redacted:
        yield (
            "The secrets that cursorkit recognises are masked, and a search for their bytes "
            "found none."
        )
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
@rules_option
@click.option("--deep", is_flag=True, help="Compare every row, even of chats that seem unchanged.")
@click.option("--add", is_flag=True, help="Keep the other chats that a zip file holds already.")
@click.option("--yes", "-y", is_flag=True, help="Write a zip file even if it will hold secrets.")
def command(
    run: Run,
    destination: str,
    chat_filter: ChatFilter,
    redact: bool,
    rules: str | None,
    deep: bool,
    add: bool,
    yes: bool,
) -> None:
    """Put whole chats into DEST: a directory, or a name ending in .zip to hand over.

    Run again, it adds what is new or changed, and drops nothing. It holds no credential or setting
    of Cursor's, and Cursor may be running. Every reading command and import take it.
    """

    def ask_about_secrets(secrets: list[HeldSecret]) -> None:
        """Lists the secrets that a zip file will hold, and stops unless the user agrees."""
        if not redact:
            for line in render_secrets(secrets):
                run.printer.echo(line, err=True)
        if yes or not secrets:
            return
        if not is_terminal(sys.stdin):
            raise CursorkitError("Nothing was written. Give --redact, or --yes to write them.")
        if not click.confirm("Write it?", err=True):
            raise CursorkitError("Nothing was written.")

    if not os.path.exists(destination) and not chat_filter.is_set:
        run.prefer_whole_copy_while_in_use()  # every chat will be read
    with run.open() as profile:
        result = archive_chats(
            profile,
            destination,
            chat_filter,
            redact=redact,
            rules=rules,
            deep=deep,
            add=add,
            on_secrets=ask_about_secrets,
        )
    run.finish(result, lambda: () if run.quiet else render_archived(result))
