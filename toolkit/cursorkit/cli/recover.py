"""Defines the `recover` command. It prints counts and file names, never a key or a value."""

from collections.abc import Iterator

import click

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import one_line
from cursorkit.salvage.job import Recovery, recover_rows
from cursorkit.salvage.with_backups import SourceReport
from cursorkit.sources.layout import DataKind
from cursorkit.text.wording import command_line, count, size

_MAX_SOURCES = 10


def render_recovery(recovery: Recovery, *, import_command: str) -> str:
    """Returns a report of what was recovered, with a table of the sources if any is damaged.

    `import_command` is the command that brings the chats back into Cursor.
    """
    blocks = ["\n".join(map(one_line, _summary_lines(recovery)))]
    notable_sources = [
        source for source in recovery.sources if source.exact or source.set_aside or source.damage
    ]
    if any(source.damage for source in notable_sources):
        headers = ("File", "Size", "Free pages", "Pages in its log", "State", "Exact", "Set aside")
        rows = [_source_row(source) for source in notable_sources[:_MAX_SOURCES]]
        table = Table(headers, rows, ["File"]).render()
        hidden = len(notable_sources) - _MAX_SOURCES
        if hidden > 0:
            table += f"\n... and {hidden:,} more (--json)"
        blocks.append(table)
    blocks.append(recovery.limits)
    if recovery.conversations or recovery.rows.doubtful:
        list_command = command_line("chats", "--data", recovery.directory)
        blocks.append(
            f"To list the chats:   {one_line(list_command)}\n"
            f"To bring them back:  {one_line(import_command)}"
        )
    return "\n\n".join(blocks)


def _summary_lines(recovery: Recovery) -> Iterator[str]:
    """Yields how many chats and rows were recovered, and where each kind was written."""
    rows = recovery.rows
    chats = recovery.conversations
    searched = size(sum(source.bytes for source in recovery.sources))
    if chats:
        messages = count(sum(chat.messages for chat in chats), "message")
        yield f"Recovered {messages} of {count(len(chats), 'chat')}."
    else:
        yield "No deleted chat was found."
    yield f"Searched {count(len(recovery.sources), 'database')} ({searched})."
    if rows.exact:
        yield f"{count(rows.exact, 'row')} came back exactly: {recovery.database}"
    if databases := recovery.workspace_databases:
        folder = databases[0].parents[1]
        yield f"Rows of {count(len(databases), 'workspace database')} are under {folder}"
    if rows.derived:
        yield f"Rebuilt {count(rows.derived, 'index header')}, so that chats keep their workspace."
    if included := recovery.doubtful_included:
        yield f"Included {count(included, 'doubtful row')} as well, which may be wrong."
    if rows.older or rows.doubtful > included or rows.partial:
        older = count(rows.older, "older version")
        fragments = count(rows.partial, "fragment")
        doubtful = count(rows.doubtful - included, "doubtful row")
        yield f"Set aside {older}, {doubtful} and {fragments}: {recovery.set_aside}"
    if rows.doubtful and not included:
        yield (
            "A long row in free pages can't be proven whole, though most are. `cursorkit import` "
            "also takes those that fit their chat."
        )
    if rows.exact or rows.derived or rows.older or rows.doubtful or rows.partial:
        yield f"Where each row was found: {recovery.provenance}"


def _source_row(source: SourceReport) -> list[Cell]:
    """Returns the table row of one database file that was searched."""
    return [
        str(source.path),
        size(source.bytes),
        source.free_pages,
        source.log_frames,
        "damaged" if source.damage else "sound",
        source.exact,
        source.set_aside,
    ]


@data_command(
    "recover",
    example="cursorkit recover ~/recovered\ncursorkit recover ~/salvaged --data broken.vscdb",
    result=Recovery,
)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option(
    "--include-doubtful",
    is_flag=True,
    help="Fill gaps with whole, well-formed rows that can't be proven exact. A few may be wrong.",
)
def command(run: Run, directory: str, include_doubtful: bool) -> None:
    """Find deleted rows, and the readable rows of damaged databases, and write them under DIR.

    DIR must be new or empty. Run it soon, before you quit Cursor: each write can overwrite what
    is left. Exact rows go into DIR/state.vscdb; older versions, doubtful rows and fragments are
    kept apart. Cursor's own files are never changed.
    """
    with run.open() as profile:
        recovery = recover_rows(profile, directory, include_doubtful=include_doubtful)
    # A lone file or a snapshot is evidence, not somewhere to import into.
    is_live = profile.layout.kind is DataKind.PROFILE
    suggest = run.suggest if is_live else command_line
    import_command = suggest("import", recovery.directory)
    if is_live and any(source.damage for source in recovery.sources):
        import_command = suggest("repair")  # no import can be made into a damaged database
    run.finish(recovery, lambda: render_recovery(recovery, import_command=import_command))
