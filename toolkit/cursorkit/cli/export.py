"""Defines the `export` command, which saves chats to a folder, to one file or to stdout."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.options import (
    LenientChoice,
    data_command,
    dialogue_option,
    filter_options,
    redact_option,
    rules_option,
    tail_option,
)
from cursorkit.cli.run import Run
from cursorkit.commands.export.document import export_file, export_text, format_named_by
from cursorkit.commands.export.formats import FORMATS, FormatName
from cursorkit.commands.export.job import Export, export_chats
from cursorkit.errors import UsageError
from cursorkit.output.text import one_line
from cursorkit.text.wording import count

_STDOUT = "-"
_EXAMPLE = """cursorkit export ~/chats --workspace .
cursorkit export ~/notes/cursor --dialogue --index
cursorkit export note.md --chat last
cursorkit export - --chat last --tail 10"""


@data_command(
    "export",
    example=_EXAMPLE,
    result=Export,
)
@click.argument("destination", metavar="DEST", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--format",
    "form",
    type=LenientChoice(list(FORMATS)),
    help="Default: what a file's name says, or else markdown.",
)
@tail_option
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
    destination: str,
    form: FormatName | None,
    tail: int | None,
    dialogue: bool,
    redact: bool,
    rules: str | None,
    by_project: bool,
    index: bool,
    chat_filter: ChatFilter,
) -> None:
    """Save chats to DEST: a directory, one file such as note.md, or - for stdout.

    Exporting again updates those files, and overwrites nothing else: not even one of them that
    you have edited.
    """
    if not destination:
        raise UsageError("DEST is empty. Name a directory or a file; . is the current directory.")
    named_format = None if destination == _STDOUT else format_named_by(destination)
    is_document = destination == _STDOUT or named_format is not None
    if is_document and (index or by_project):
        raise UsageError("--index and --by-project need a directory as DEST.")
    if tail is not None and not is_document:
        raise UsageError("--tail needs one file, such as note.md, or - as DEST.")
    if form and named_format and form != named_format:
        raise UsageError(f"{destination} is not named as {form}. Leave out --format, or rename it.")
    if destination == _STDOUT and run.json:
        raise UsageError("With - as DEST, give --format json in place of --json.")
    shared: dict[str, Any] = {"dialogue": dialogue, "redact": redact, "rules": rules}
    shared["format"] = form or named_format or "markdown"
    with run.open() as profile:
        if destination == _STDOUT:
            pieces = export_text(profile, chat_filter, tail=tail, **shared)
            run.printer.print_lines(_whole_lines(pieces))
        elif is_document:
            export = export_file(profile, destination, chat_filter, tail=tail, **shared)
        else:
            export = export_chats(
                profile, destination, chat_filter, by_project=by_project, index=index, **shared
            )
    if destination == _STDOUT:
        run.exit()
    else:
        run.finish(export, lambda: _summary(export, is_document=is_document))


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Regroups pieces of text so that each ends with a line, whose line break it leaves off."""
    pending = ""
    for piece in pieces:
        lines, line_break, rest = piece.rpartition("\n")
        if line_break:
            yield pending + lines
            pending = ""
        pending += rest
    if pending:
        yield pending


def _summary(export: Export, *, is_document: bool) -> str:
    """Returns a report of how many chats were exported, and what happened to their files."""
    if not export.files:
        return "No chat matches, so no file was written."
    outcomes = Counter(file.outcome for file in export.files)
    messages = count(sum(file.messages for file in export.files), "message")
    chats = count(len({file.conversation_id for file in export.files}), "chat")
    gaps = sum(file.gaps for file in export.files)
    directory = one_line(str(export.directory))
    outcome_counts = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.items())
    place = one_line(str(export.files[0].path)) if is_document else f"{directory}: {outcome_counts}"
    lines = [f"Exported {chats} with {messages} to {place}."]
    if export.index:
        lines.append(f"They are listed in {export.index.name}.")
    if gaps:
        lines.append(f"Marked {count(gaps, 'gap')} where a message is lost or damaged.")
    return "\n".join(lines)
