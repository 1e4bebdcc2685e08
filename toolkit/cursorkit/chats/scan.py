"""Scans all stored text of chats: their messages, and every other row and file that holds some."""

import binascii
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, AnyStr, NamedTuple, TypeVar

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.chats.store import ChatStore, shares_a_row
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import indexes, keys, stores
from cursorkit.format.configuration.secret_members import is_secret_key
from cursorkit.format.keys import CLI_BLOBS, DISK_KV, HEADERS, KEY_VALUE_TABLES
from cursorkit.format.messages import texts
from cursorkit.format.model import Conversation, Source
from cursorkit.format.stores import sdk
from cursorkit.format.stores.cli import PROMPT_HISTORY
from cursorkit.format.stores.transcripts import TOOL_OUTPUT_FOLDERS
from cursorkit.limits import MAX_VALUE_BYTES
from cursorkit.reporting import Topic, Warnings
from cursorkit.sources.folders import Folders
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, map_items
from cursorkit.sqlite.scanning import begin_keys_passing, keys_passing
from cursorkit.system.files import open_buffered, open_text
from cursorkit.text.jsontext import to_bytes

_SEARCHED = (keys.MESSAGE.prefix, keys.RECORD.prefix)
_FEW = 0.2  # below this share of the messages, reading by key beats reading the whole table


@dataclass
class SearchCandidates:
    """Names the chats and message rows whose raw bytes may hold a match."""

    records: set[str] = field(default_factory=set)
    """Chats that may hold a match in their own record or file."""
    rows: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By chat, the ids of the message rows that may hold one."""
    unscanned: set[str] = field(default_factory=set)
    """Chats whose every message must be read."""

    def add(self, other: "SearchCandidates") -> None:
        """Adds the rows that another part of the scan has found to these."""
        self.records |= other.records
        self.unscanned |= other.unscanned
        for chat_id, names in other.rows.items():
            self.rows[chat_id] |= names

    def includes(self, chat_id: str) -> bool:
        """Returns True if a chat may hold a match."""
        return chat_id in self.rows or chat_id in self.records or chat_id in self.unscanned

    def rows_of(self, chat_id: str) -> set[str] | None:
        """Returns the ids of a chat's message rows that may match, or None if all must be read."""
        return None if chat_id in self.unscanned else self.rows.get(chat_id, set())

    def of(self, chat_id: str) -> "SearchCandidates":
        """Returns the candidates within one chat."""
        rows = {chat_id: self.rows[chat_id]} if chat_id in self.rows else {}
        return SearchCandidates(self.records & {chat_id}, rows, self.unscanned & {chat_id})


@dataclass(frozen=True)
class _OrCutShort:
    """Widens a test to pass truncated rows too, whose lost end may have held a match."""

    passes: Callable[[bytes], bool]

    def __call__(self, value: bytes) -> bool:
        """Returns True if a value passes the test, or seems to be JSON that was cut off."""
        return self.passes(value) or not value.endswith(b"}")


def begin_candidates(profile: Profile, passes: Callable[[bytes], bool]) -> None:
    """Starts the scan for `find_candidates` in the background, before the catalog is built."""
    test = _OrCutShort(passes)
    profile.look_ahead(lambda database: begin_keys_passing(database, DISK_KV, _SEARCHED, test))


def find_candidates(
    profile: Profile, chats: list[Conversation], passes: Callable[[bytes], bool] | None
) -> SearchCandidates:
    """Finds the chats and message rows whose raw bytes pass a test, without parsing any."""
    found = SearchCandidates()
    tables: dict[tuple[Path, str], dict[str, Conversation]] = defaultdict(dict)
    for chat in chats:
        has_ambiguous_keys = ":" in chat.id
        if passes is None or chat.is_outside_editor or has_ambiguous_keys:
            found.unscanned.add(chat.id)
            continue
        for source in (chat.record, chat.row_store):
            if source and source.table and not (source is chat.record and shares_a_row(chat)):
                tables[source.file, source.table][chat.id] = chat
            elif source:
                found.records.add(chat.id)
    total = sum(chat.listed_messages + 1 for chat in profile.catalog.conversations.values())
    for (file, table), wanted in tables.items():
        is_few = sum(chat.listed_messages + 1 for chat in wanted.values()) < _FEW * total
        try:
            test = _OrCutShort(passes or bool)
            for key in _keys_of_passing_rows(
                profile, Source(file, table), wanted, test, by_key=is_few
            ):
                family, chat_id, name = keys.parse(key)
                if chat_id in wanted and family is keys.RECORD:
                    found.records.add(chat_id)
                elif chat_id in wanted:
                    found.rows[chat_id].update([name] if name else [])
        except UnreadableError as error:
            # Read chat by chat instead, so that a damaged page costs only the chats on it.
            profile.warnings.add_unreadable(file, str(error))
            found.unscanned.update(wanted)
    return found


def _keys_of_passing_rows(
    profile: Profile,
    source: Source,
    chats: dict[str, Conversation],
    passes: Callable[[bytes], bool],
    *,
    by_key: bool,
) -> Iterator[str]:
    """Yields the keys of the records and messages in a table whose bytes pass a test."""
    database, table = profile.reader.open(source.file), source.table or ""
    if not by_key:
        yield from keys_passing(database, table, _SEARCHED, passes, profile.progress)
        return
    for chat_id in chats:
        rows = keys.chat_rows(database, table, chat_id, (keys.RECORD, keys.MESSAGE))
        yield from (row.key for _, row in rows if row.value and passes(row.value))


_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 16 << 10


SEARCH_INDEX_TEXT = "search index"


class StoredText(NamedTuple):
    """A row, or a piece of a file, that may hold text of a chat."""

    kind: str | None
    """What people call it, such as `plan` or `blob`. None for a part of a chat's own listing."""
    source: Source
    chat_id: str | None
    value: bytes


def stored_texts(profile: Profile, label: str) -> Iterator[StoredText]:
    """Yields all the text that the data holds. `label` names the work for its progress.

    The scan for secrets shares each table between processes, so it calls the functions below.
    """
    owners = {file.path: file.chat_id for file in profile.catalog.databases}
    paths = text_databases(profile)
    for done, path in enumerate(paths):
        profile.progress(label, done, len(paths))
        try:
            database = profile.reader.open(path)
            for table in text_tables(database):
                for key, value in plain_values(database, table, profile.warnings):
                    kind = None if table == HEADERS else texts.kind_of_row(table, key)
                    chat_id = owners.get(path) or indexes.owner_of(table, key)
                    yield StoredText(kind, Source(path, table, key), chat_id, value)
            yield from texts_in_other_tables(database)
        except UnreadableError as error:
            profile.warnings.add_unreadable(path, str(error))
    for kind, file, chat_id in text_files(profile):
        try:
            for piece in file_pieces(file):
                yield StoredText(kind, Source(file), chat_id, piece)
        except OSError as error:
            profile.warnings.add_unreadable(file, explain_os_error(error, file))


def text_databases(profile: Profile, *, with_damaged: bool = False) -> list[Path]:
    """Returns every database that may hold text of a chat, Cursor's search index included."""
    files = profile.catalog.databases
    failed = {file.path for file in files if file.error and (file.is_busy or not with_damaged)}
    paths = [file.path for file in files] + list(profile.layout.agent_host_stores())
    if index := texts.search_index(profile.layout):
        paths.append(index)
    return [path for path in dict.fromkeys(paths) if path not in failed]


def text_tables(database: Database) -> list[str]:
    """Returns the tables of a database that `plain_values` can read."""
    return [table for table in (*KEY_VALUE_TABLES, HEADERS, CLI_BLOBS) if database.has(table)]


def texts_in_other_tables(database: Database) -> Iterator[StoredText]:
    """Yields the texts that the SDK's index and the search index keep in tables of their own."""
    for source, chat_id, text in sdk.index_texts(database):
        yield StoredText("SDK event", source, chat_id, text)
    for source, chat_id, text in texts.indexed_texts(database):
        yield StoredText(SEARCH_INDEX_TEXT, source, chat_id, text)


def text_files(profile: Profile) -> list[tuple[str, Path, str | None]]:
    """Returns each plain file that may hold text of a chat, with its kind and its chat's id."""
    files: list[tuple[str, Path, str | None]] = []
    for file, chat_id in chat_files(profile):
        files.append(("transcript" if chat_id else "tool output", file, chat_id))
    return files + [(kind, file, None) for kind, file in texts.document_files(profile.layout)]


def plain_values(
    database: Database, table: str, warnings: Warnings, rowids: Rowids | None = None
) -> Iterator[tuple[str, bytes]]:
    """Yields the key and decoded value of each row of a table, but never a credential's.

    Within `rowids`, a damaged page is a warning and no error.
    """
    rows = (
        database.scan_past_damage(table, "", rowids, warnings) if rowids else database.scan(table)
    )
    for key, _, size, value in rows:
        if not keys.MESSAGE.has(key) and is_secret_key(key):
            continue
        if value is None:
            if size:
                warnings.add(
                    f"{Source(database.path, table, key)} was not searched: it is "
                    f"larger than {MAX_VALUE_BYTES >> 20} MiB.",
                    Topic.NOT_SEARCHED,
                )
            continue
        yield key, plain_value(key, value)


def plain_value(key: str, value: bytes) -> bytes:
    """Returns a row's value, decoded if it is a blob that is stored as hex text."""
    if value[:64].isalnum() and keys.BLOB.has(key):
        with suppress(binascii.Error):
            return binascii.unhexlify(value)
    return value


def chat_files(profile: Profile) -> Iterator[tuple[Path, str | None]]:
    """Yields each transcript, prompt history and saved tool output, with its chat's id."""
    files = [
        (copy.file if store.is_text else copy.entry / PROMPT_HISTORY, copy.chat_id)
        for chat in profile.catalog.conversations.values()
        for copy in chat.copies
        if (store := stores.file_store(copy.format))
    ]
    listed = partial(profile.layout.list_directory, warnings=profile.warnings)
    outputs = [
        (file, None)
        for project in stores.TRANSCRIPTS.folders(profile.layout, listed)
        for folder in TOOL_OUTPUT_FOLDERS
        for file in listed(project / folder)
        if not file.is_symlink()
    ]
    return ((file, chat_id) for file, chat_id in [*sorted(files), *outputs] if file.is_file())


def file_pieces(file: Path) -> Iterator[bytes]:
    """Yields a JSONL file's lines, or overlapping chunks of any other, so no match is split.

    A file that was saved in another Unicode encoding is yielded in UTF-8 too. It may also be a
    program's output that only begins like one.
    """
    with open_text(file) as opened:
        if not opened.encoding.startswith("utf-8"):
            yield from map(to_bytes, _pieces(opened, file, "\n"))
    with open_buffered(file) as raw:
        yield from _pieces(raw, file, b"\n")


def _pieces(opened: IO[AnyStr], file: Path, newline: AnyStr) -> Iterator[AnyStr]:
    """Yields those pieces of a file that is open, as text or as bytes."""
    if file.suffix == ".jsonl":
        while line := opened.readline(MAX_VALUE_BYTES):
            yield line
        return
    tail = newline[:0]
    while chunk := opened.read(_CHUNK_BYTES) + opened.readline(_CHUNK_BYTES):
        yield tail + chunk
        tail = chunk[-_OVERLAP_BYTES:].partition(newline)[2]


Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_CHATS = 40


def map_chats(
    profile: Profile,
    work: Callable[[ChatStore, Conversation, Item], Result],
    items: Sequence[tuple[Conversation, Item]],
    label: str,
) -> Generator[Result]:
    """Yields `work(store, chat, item)` for each chat in order, using helper processes if many.

    `work` must not ask for another chat.
    """
    database = profile.global_database
    shared = {
        number: (replace(chat, links=[]), item)
        for number, (chat, item) in enumerate(items)
        if database and not database.is_small and _is_wholly_in(chat, database)
    }
    if not database or len(shared) < FEWEST_CHATS:
        for done, (chat, item) in enumerate(items, 1):
            yield work(profile.chats, chat, item)
            profile.progress(label, done, len(items))
        return
    alone = partial(_work_in_helper, profile.catalog.folders, work)
    with closing(
        map_items(database, alone, [*shared.values()], label, profile.progress)
    ) as results:
        for number, (chat, item) in enumerate(items):
            if number in shared:
                result, warnings = next(results)
                profile.warnings.update(warnings)
                yield result
            else:
                yield work(profile.chats, chat, item)


def _is_wholly_in(chat: Conversation, database: Database) -> bool:
    """Returns True if all of a chat's messages are in this one database."""
    files = {source and source.file for source in (chat.record, chat.row_store)}
    return files == {database.path} and not (chat.is_outside_editor or chat.versions)


def _work_in_helper(
    folders: Folders,
    work: Callable[[ChatStore, Conversation, Item], Result],
    database: Database,
    item: tuple[Conversation, Item],
) -> tuple[Result, Warnings]:
    """Runs `work` on one chat in a helper process, and returns its result and warnings."""
    store = ChatStore(Catalog(folders, {}, {}), lambda _: database, Warnings())
    return work(store, *item), store.warnings
