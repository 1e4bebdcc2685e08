"""Defines the `export` command, which writes a file for each conversation."""

from collections import Counter

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.options import (
    data_command,
    dialogue_option,
    filter_options,
    redact_option,
    rules_option,
)
from cursorkit.cli.run import Run
from cursorkit.commands.export import FORMATS, Export, FormatName, export_chats
from cursorkit.errors import UsageError
from cursorkit.output.text import one_line
from cursorkit.text.wording import count

_EXAMPLE = """cursorkit export ~/chats --workspace .
cursorkit export ~/notes/cursor --dialogue --index"""


@data_command(
    "export",
    example=_EXAMPLE,
    result=Export,
)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS)),
    default="markdown",
    help="The format of the files. Default: markdown.",
)
@dialogue_option
@redact_option
@rules_option
@click.option(
    "--by-project",
    is_flag=True,
    help="Put new files in a folder for each project. Implies --index.",
)
@click.option("--index", is_flag=True, help="Add a page that lists the chats, and keep it current.")
@filter_options
def command(
    run: Run,
    directory: str,
    form: FormatName,
    dialogue: bool,
    redact: bool,
    rules: str | None,
    by_project: bool,
    index: bool,
    chat_filter: ChatFilter,
) -> None:
    """Write a file per conversation into DIR.

    Exporting again updates those files, and overwrites nothing else: not even one of them that
    you have edited.
    """
    if not directory:
        raise UsageError("DIR is empty. Name a directory; . is the current one.")
    with run.open() as profile:
        export = export_chats(
            profile,
            directory,
            chat_filter,
            format=form,
            dialogue=dialogue,
            redact=redact,
            rules=rules,
            by_project=by_project,
            index=index,
        )
    run.finish(export, lambda: _summary(export))


def _summary(export: Export) -> str:
    """Returns a report of how many chats were exported, and what happened to their files."""
    if not export.files:
        return "No chat matches, so no file was written."
    outcomes = Counter(file.outcome for file in export.files)
    messages = count(sum(file.messages for file in export.files), "message")
    chats = count(len({file.conversation_id for file in export.files}), "chat")
    gaps = sum(file.gaps for file in export.files)
    directory = one_line(str(export.directory))
    outcome_counts = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.items())
    lines = [f"Exported {chats} with {messages} to {directory}: {outcome_counts}."]
    if export.index:
        lines.append(f"They are listed in {export.index.name}.")
    if gaps:
        lines.append(f"Marked {count(gaps, 'gap')} where a message is lost or damaged.")
    return "\n".join(lines)
