"""Builds the catalog: reads each store in order, then settles who owns each chat."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cursorkit.errors import DataNotFoundError, UnreadableError
from cursorkit.history import cli_chats, index, transcripts
from cursorkit.history.catalog import Catalog, Role, Store
from cursorkit.history.gather import Gatherer
from cursorkit.history.model import (
    Attribution,
    Claim,
    Conversation,
    Format,
    Source,
    State,
    Workspace,
)
from cursorkit.history.workspaces import read_workspace
from cursorkit.jsontext import BadJsonError, as_text
from cursorkit.paths import ids
from cursorkit.paths.location import Location, parse_native
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.storage.database import HEADERS, KEY_VALUE_TABLES, Database
from cursorkit.storage.files import list_directory, may_exist
from cursorkit.storage.folders import Folders, guess_platform
from cursorkit.storage.layout import PROJECT_STORE, DataKind, Layout
from cursorkit.wording import count

_RANK = {attribution: rank for rank, attribution in enumerate(Attribution)}


def build_catalog(
    layout: Layout,
    open_database: Callable[[Path], Database],
    warnings: Warnings,
    progress: Progress,
    *,
    sizes: bool = True,
) -> Catalog:
    return _Builder(layout, open_database, warnings, progress, sizes).build()


class _Builder:
    def __init__(
        self,
        layout: Layout,
        open_database: Callable[[Path], Database],
        warnings: Warnings,
        progress: Progress,
        sizes: bool,
    ) -> None:
        self._layout = layout
        self._open = open_database
        self._warnings = warnings
        self._progress = progress
        self._gathered = Gatherer(warnings, progress, sizes=sizes)
        self._workspaces = self._gathered.workspaces
        self._chats = self._gathered.conversations
        self._stores: list[Store] = []

    def build(self) -> Catalog:
        layout = self._layout
        for directory in layout.workspace_directories(self._warnings):
            self._workspaces[directory.name] = read_workspace(layout, directory, self._warnings)
        on_disk = list(self._workspaces.values())
        ruling_index = None
        path = layout.global_database
        if path and may_exist(path) and self._read(Store(path, Role.GLOBAL)):
            ruling_index = index.ruling_index(self._open(path))
        for done, workspace in enumerate(on_disk, 1):
            if workspace.database:
                self._read(Store(workspace.database, Role.WORKSPACE, workspace.id))
            self._progress("Reading workspaces", done, len(on_disk))
        known = [each.location for each in self._workspaces.values() if each.location]
        folders = Folders(layout, guess_platform(layout, known), known)
        self._read_project_stores(folders)
        found = list(
            transcripts.find_transcripts(layout, partial(list_directory, warnings=self._warnings))
        )
        self._add_cli_chats(folders)
        self._add_transcripts(found, folders)
        self._settle()
        if self._stores and not self._chats and all(store.error for store in self._stores):
            raise UnreadableError(self._stores[0].error)
        return Catalog(folders, self._workspaces, self._chats, self._stores, found, ruling_index)

    def _read(self, store: Store) -> bool:
        self._stores.append(store)
        try:
            database = self._open(store.path)
            self._check_tables(store, database)
            self._gathered.add_store(store, database)
        except UnreadableError as error:
            self._fail(store, error)
        return store.error is None

    def _check_tables(self, store: Store, database: Database) -> None:
        if any(map(database.has, (*KEY_VALUE_TABLES, HEADERS))):
            return
        if store.role is Role.GLOBAL and not database.scalar("PRAGMA page_count"):
            raise UnreadableError(
                f"{store.path} has zero length. `cursorkit doctor` looks for a backup of it."
            )
        cause = f"{store.path} has none of the tables that Cursor keeps chats in."
        if self._layout.lone_database:
            raise DataNotFoundError(f"{cause} Give --data a state.vscdb, or a home directory.")
        self._warnings.add(cause)

    def _fail(self, store: Store, error: UnreadableError) -> None:
        store.error = str(error)
        self._warnings.add_unreadable(store.path, store.error)

    def _best_first(self, folders: Folders) -> list[tuple[Workspace, Location]]:
        """Several ids may name one path. What is found by path goes to the current one."""
        located = [(each, each.location) for each in self._workspaces.values() if each.location]
        return sorted(located, key=lambda pair: not folders.is_current(pair[0].id, pair[1]))

    def _read_project_stores(self, folders: Folders) -> None:
        seen = set()
        for workspace, location in self._best_first(folders):
            path = self._layout.project_stores.get(workspace.id)
            if self._layout.kind is DataKind.PROFILE and not workspace.is_file:
                folder = folders.inside_data(location)
                path = folder / PROJECT_STORE if folder and may_exist(folder / ".cursor") else None
            if path and may_exist(path) and path not in seen:
                seen.add(path)
                workspace.project_store = path
                self._read(Store(path, Role.PROJECT, workspace.id))

    def _add_transcripts(self, found: list[transcripts.Transcript], folders: Folders) -> None:
        by_slug: dict[str, dict[object, str]] = defaultdict(dict)
        for workspace, location in self._best_first(folders) if found else ():
            for slug in ids.project_slugs(location):
                by_slug[slug].setdefault(location.key(folders.platform), workspace.id)
        for transcript in found:
            source = Source(transcript.file)
            chat = self._gathered.chat(transcript.chat_id, source)
            chat.transcripts.append(transcript.file)
            chat.parent_id = chat.parent_id or transcript.parent_id
            slug = transcript.project_directory.name
            owners = [slug] if slug in self._workspaces else list(by_slug[slug].values())
            if len(owners) == 1:  # the slug is lossy, so it proves nothing when shared
                chat.claims.append(Claim(Attribution.TRANSCRIPT_FOLDER, owners[0], source))
            is_blank = chat.state is State.EMPTY and not (chat.messages or chat.listed_messages)
            if chat.format is Format.TRANSCRIPT or (is_blank and not chat.problem):
                self._count_transcript(chat, source)

    def _count_transcript(self, chat: Conversation, source: Source) -> None:
        """A chat that went on after its folder was renamed has two files; the fuller one counts."""
        messages, size, problem = 0, 0, None
        try:
            for message in transcripts.transcript_messages(source.file):
                if isinstance(message, BadJsonError):
                    problem = str(message)
                    self._warnings.add(f"Skipped part of {source}: {message}.")
                else:
                    messages += 1
            size = source.file.stat().st_size
            if transcripts.has_invalid_bytes(source.file):
                self._warnings.add(f"{source} is not UTF-8, so some letters show as \ufffd.")
        except UnreadableError as error:
            problem = str(error)
            self._warnings.add_unreadable(source.file, problem)
        if chat.record is None or messages > chat.messages:
            chat.record, chat.format, chat.problem = source, Format.TRANSCRIPT, problem
            chat.messages, chat.bytes = messages, size

    def _add_cli_chats(self, folders: Folders) -> None:
        directories = list(cli_chats.find_cli_chats(self._layout, self._warnings))
        by_hash: dict[str, Workspace] = {}
        for workspace, location in self._best_first(folders) if directories else ():
            for digest in ids.cli_chat_hashes(location, folders.platform):
                by_hash.setdefault(digest, workspace)
        for directory in directories:
            source = Source(directory / cli_chats.STORE)
            chat = self._gathered.chat(directory.name, source)
            meta = cli_chats.read_meta_file(directory, self._warnings)
            self._gathered.describe(chat, meta, Source(directory / cli_chats.META))
            chat.location = parse_native(as_text(meta.get("cwd")) or "", folders.platform)
            digests = ids.cli_chat_hashes(chat.location, folders.platform) if chat.location else []
            owner = next(filter(None, map(by_hash.get, [directory.parent.name, *digests])), None)
            chat.claims.append(
                Claim(
                    Attribution.CLI_DIRECTORY, owner.id if owner else None, source, 0, chat.location
                )
            )
            if not chat.messages and chat.state is State.EMPTY:
                chat.record, chat.format = source, Format.CLI
                if may_exist(source.file):
                    self._read_cli_store(chat, Store(source.file, Role.CLI))

    def _read_cli_store(self, chat: Conversation, store: Store) -> None:
        self._stores.append(store)
        try:
            database = self._open(store.path)
            store.free_bytes = database.free_bytes()
            meta = cli_chats.read_store_meta(database)
            self._gathered.describe(chat, meta, Source(store.path, "meta", "0"))
            chat.messages = cli_chats.count_messages(database)
            blobs, chat.bytes = (
                database.measure(cli_chats.BLOBS) if cli_chats.BLOBS in database.tables else (0, 0)
            )
            if chat.bytes and blobs > 1:
                chat.problem = "none of its blobs is a message that we can read"
        except UnreadableError as error:
            chat.problem = str(error)
            self._fail(store, error)

    def _settle(self) -> None:
        for chat_id, claim in self._gathered.tab_claims:
            if chat_id in self._chats:
                self._chats[chat_id].claims.append(claim)
        for chat in self._chats.values():
            self._settle_state(chat)
            self._settle_owner(chat)
            for child in filter(None, map(self._chats.get, chat.child_ids)):
                child.parent_id = child.parent_id or chat.id
        self._inherit_owners()
        self._note_unread_content()
        for chat in self._chats.values():
            if chat.workspace_id:
                unknown = Workspace(chat.workspace_id, None)
                workspace = self._workspaces.setdefault(chat.workspace_id, unknown)
                chat.location = workspace.location or chat.location

    def _note_unread_content(self) -> None:
        """A listed chat is known to be empty only if the global database was read."""
        store = next((each for each in self._stores if each.role is Role.GLOBAL), None)
        if not (store.error if store else self._layout.lone_database):
            return
        unread = [
            chat
            for chat in self._chats.values()
            if chat.state is State.EMPTY and chat.format is Format.UNKNOWN
        ]
        for chat in unread:
            chat.state = State.DAMAGED
            chat.problem = "its content is in the global database, which was not read"
        if unread:
            self._warnings.add(
                f"Counted as damaged: {count(len(unread), 'listed chat')} whose content is in the "
                f"global database, which {'is unreadable' if store else 'is not in this data'}.",
                None if store else Topic.INDEX_WITHOUT_CONTENT,
            )

    def _settle_state(self, chat: Conversation) -> None:
        if chat.state is not State.EMPTY:
            return
        if chat.messages:
            chat.state, chat.problem = State.ACTIVE, None
            return
        if chat.listed_messages:
            chat.problem = f"its record lists {chat.listed_messages} messages, and none is stored"
        if chat.problem:
            chat.state = State.DAMAGED
            self._warnings.add(f"Chat {chat.id} is damaged: {chat.problem} ({chat.record}).")

    @staticmethod
    def _settle_owner(chat: Conversation) -> None:
        chat.claims.sort(key=lambda claim: (_RANK[claim.attribution], -claim.updated_ms))
        for claim in chat.claims:
            if claim.workspace_id or claim.attribution is Attribution.CLI_DIRECTORY:
                chat.workspace_id, chat.attribution = claim.workspace_id, claim.attribution
                return

    def _inherit_owners(self) -> None:
        """A subagent with no entry of its own belongs where its parent does."""
        children = defaultdict(list)
        for chat in self._chats.values():
            if _RANK[chat.attribution] > _RANK[Attribution.PARENT_CHAT]:
                children[chat.parent_id].append(chat)
        parents = [chat for chat in self._chats.values() if chat.workspace_id]
        while parents:
            parent = parents.pop()
            for child in children.pop(parent.id, []):
                child.workspace_id, child.attribution = parent.workspace_id, Attribution.PARENT_CHAT
                parents.append(child)
