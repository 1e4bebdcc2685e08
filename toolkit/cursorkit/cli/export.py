from collections import Counter
from dataclasses import replace

import click

from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.completion import complete_chat
from cursorkit.cli.filters import filter_options
from cursorkit.commands.export.job import Export
from cursorkit.errors import UsageError
from cursorkit.output.chat_files import FORMATS, FormatName, export_chats
from cursorkit.output.text import one_line
from cursorkit.text.wording import count


@data_command("export", example="cursorkit export ~/chats --workspace .", result=Export)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS)),
    default="markdown",
    help="The format of the files. Default: markdown.",
)
@click.option(
    "--chat",
    "chat_ids",
    shell_complete=complete_chat,
    metavar="CHAT",
    multiple=True,
    help="Only this chat; can be repeated.",
)
@filter_options
def command(
    run: Run, directory: str, form: FormatName, chat_ids: tuple[str, ...], chosen: ChatFilter
) -> None:
    """Write a file per conversation into DIR.

    Exporting again updates those files, and overwrites nothing else: not even one of them that
    you have edited.
    """
    if not directory:
        raise UsageError("DIR is empty. Name a directory; . is the current one.")
    if chat_ids and chosen != EVERY_CHAT:
        raise UsageError("--chat names the chats itself. Leave out either it or the filters.")
    with run.open() as profile:
        export = export_chats(profile, directory, replace(chosen, chats=chat_ids), format=form)
    run.finish(export, lambda: _summary(export))


def _summary(export: Export) -> str:
    if not export.files:
        return "No chat matches, so no file was written."
    outcomes = Counter(file.outcome for file in export.files)
    messages = count(sum(file.messages for file in export.files), "message")
    gaps = sum(file.gaps for file in export.files)
    return (
        f"Exported {count(len(export.files), 'chat')} with {messages} to "
        f"{one_line(str(export.directory))}: "
        f"{', '.join(f'{number:,} {outcome}' for outcome, number in outcomes.items())}."
        + (f"\nMarked {count(gaps, 'gap')} where a message is lost or damaged." if gaps else "")
    )
