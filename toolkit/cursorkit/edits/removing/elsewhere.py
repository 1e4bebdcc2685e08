"""Names the places that still hold some of a chat, once it is destroyed in Cursor's files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.journal import Journal, list_journals
from cursorkit.change.state_directory import kept_directory
from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import chat_files, file_pieces, plain_value, readable_databases
from cursorkit.edits.removing.traces import Traces
from cursorkit.format import indexes
from cursorkit.format.copy_ids import fork_origin, forked_from, lineage
from cursorkit.format.credentials import printable_key
from cursorkit.format.model import Source, State
from cursorkit.format.other_texts import document_files
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import DATABASE_NAME, spare_files
from cursorkit.system.files import SIDECARS, list_directory, walk
from cursorkit.text.wording import some


def note_what_stays(builder: PlanBuilder, traces: Traces) -> None:
    """Call it once all else is planned."""
    profile, chat_ids = builder.profile, traces.chat_ids
    if copies := _copies(profile, chat_ids):
        builder.note(f"Copies stay, with the same text: {some(copies)}.")
    if traces.secrets and (places := list(dict.fromkeys(_with_secrets(builder, traces)))):
        builder.note(f"A secret of theirs also stands in {some(places, 6)}, which this leaves.")
    layout = profile.layout
    for path in (*layout.settings_databases(profile.warnings), *layout.agent_host_stores()):
        with suppress(OSError):
            if traces.text_is_in_database(path):
                builder.intent.uncleaned.append(
                    f"{path} has some of their text, and cursorkit never writes that file."
                )
    journals = _naming_journals(profile, chat_ids)
    for journal in journals:
        builder.note(f"The journal {journal.directory} still holds some of them.")
    for path in dict.fromkeys([*_sources(profile, journals), *_other_copies(profile, traces)]):
        builder.note(f"The copy {path} still holds some of them.")
    builder.note(
        "Snapshots, archives and exports that you made, file history and the disk's own free "
        "space are not touched. Revoke any key that was leaked."
    )


def _copies(profile: Profile, chat_ids: set[str]) -> list[str]:
    origins, lineages = set(map(fork_origin, chat_ids)), set(map(lineage, chat_ids))
    chats = profile.catalog.conversations.values()
    staying = (c.id for c in chats if c.state is not State.DELETED and c.id not in chat_ids)
    return [each for each in staying if forked_from(each) in origins or lineage(each) in lineages]


def _with_secrets(builder: PlanBuilder, traces: Traces) -> Iterator[str]:
    profile, planned = builder.profile, builder.rows_so_far()
    owners = {file.path: file.chat_id for file in profile.catalog.databases}
    for path in filter(builder.pending.exists, readable_databases(profile)):
        database = profile.reader.open(path)
        for table in database.pairs:
            leaving = planned.leaving.get((path, table), ())
            for row in database.scan(table):
                if row.key not in leaving and traces.secrets.are_in(
                    plain_value(row.key, row.value or b"")
                ):
                    owner = indexes.owner_of(table, row.key) or owners.get(path)
                    yield (
                        f"chat {owner}"
                        if owner
                        else str(Source(path, table, printable_key(row.key)))
                    )
    files = [file for file, _ in chat_files(profile)]
    files += [file for _, file in document_files(profile.layout)]
    for file in filter(builder.pending.exists, files):
        if any(map(traces.secrets.are_in, file_pieces(file))):
            yield str(file)


def _naming_journals(profile: Profile, chat_ids: set[str]) -> list[Journal]:
    readable = (journal for journal in list_journals(profile.layout) if journal.is_readable)
    return [
        journal
        for journal in readable
        if not journal.intent.is_final and any(chat.id in chat_ids for chat in journal.intent.chats)
    ]


def _sources(profile: Profile, journals: list[Journal]) -> Iterator[Path]:
    """Yields those that an earlier operation archived the chats to, or brought them from."""
    cleaned = spare_files(profile.layout)
    for intent in (journal.intent for journal in journals):
        name = intent.archive or (intent.command == "import" and intent.arguments[0])
        if name and os.path.exists(name) and Path(name) not in cleaned:
            yield Path(name)


def _other_copies(profile: Profile, traces: Traces) -> Iterator[Path]:
    """Yields what we kept of a backup, and copies that someone made beside the global database."""
    layout = profile.layout
    files = list_directory(kept_directory(layout), Warnings())
    if database := layout.global_database:
        beside = list_directory(database.parent, Warnings())
        cursors_own = {database, *spare_files(layout)}
        files += [file for file in beside if ".vscdb" in file.name and file not in cursors_own]
    for path in files:
        inside = (
            [each for each in walk(path, Warnings()) if each.name == DATABASE_NAME]
            if path.is_dir()
            else [path]
        )
        databases = (each for each in inside if each.is_file() and not each.name.endswith(SIDECARS))
        with suppress(OSError):
            if any(map(traces.are_in_database, databases)):
                yield path
