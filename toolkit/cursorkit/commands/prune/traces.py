"""Recognises the text of destroyed chats, and erases it where Cursor's own delete leaves it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.steps import UntrackChats
from cursorkit.chats.parts import BlobWalk, RowPart, SharedRowPart, folders_of
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import SharedParts, still_cited
from cursorkit.chats.scan import plain_value
from cursorkit.commands.prune.removal import Remover
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import keys
from cursorkit.format.blobs.citations import digest_in
from cursorkit.format.blobs.cited_files import (
    CHECKPOINT_FOLDERS,
    PLANS_FOLDER,
    CitedFile,
    FileLink,
    file_links,
    holds_documents,
    names_file,
)
from cursorkit.format.indexes import plans
from cursorkit.format.keys import DISK_KV, ITEMS
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.messages.tool_calls import Act, act_of, paths_of
from cursorkit.format.model import Conversation, Message, State
from cursorkit.format.stores.deletion import forget_prompts, tracking_databases, tracks_any
from cursorkit.secrets.matching import find_hits
from cursorkit.secrets.rules import any_of, literal
from cursorkit.sqlite.database import Database
from cursorkit.system.copying import open_source, pending_files, size_with_pending
from cursorkit.system.files import real_path
from cursorkit.text.jsontext import dumps, to_bytes
from cursorkit.text.wording import size, some

_TELLING_BYTES = 16
_PIECE_BYTES = 48
_PIECES_PER_PATTERN = 1_000
_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 256


class ByteSearch:
    """Short runs of bytes, which are searched for together."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        ordered = sorted(pieces)
        starts = range(0, len(ordered), _PIECES_PER_PATTERN)
        self._patterns = [
            any_of(map(literal, ordered[n : n + _PIECES_PER_PATTERN])) for n in starts
        ]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def are_in(self, data: bytes) -> bool:
        return any(pattern.search(data) for pattern in self._patterns)

    def found_in(self, data: bytes) -> set[bytes]:
        return {match.group() for pattern in self._patterns for match in pattern.finditer(data)}

    def are_in_database(self, path: Path) -> bool:
        """Reads the file and its WAL as bytes, so free pages and damaged ones count too."""
        for file in (path, *pending_files(path)):
            with open_source(file) as opened:
                tail = b""
                while chunk := opened.read(_CHUNK_BYTES):
                    if self.are_in(tail + chunk):
                        return True
                    tail = chunk[-_OVERLAP_BYTES:]
        return False


def _blob_values(database: Database, digest: bytes) -> Iterator[bytes]:
    rows = (database.get(DISK_KV, each.key(digest.hex())) for each in (keys.BLOB, keys.CONTENT))
    return (plain_value(row.key, row.value or b"") for row in rows if row)


def secrets_in_blob(database: Database, digest: bytes) -> set[str]:
    """Returns the kinds of any secrets, whoever's they are."""
    values = _blob_values(database, digest)
    texts = (text for value in values for _, text in texts_in(value, TextPlace(), ()))
    return {hit.kind for text in texts for hit in find_hits(text)}


class ChatTraces:
    """What tells of some chats. Add every version of them before asking anything."""

    def __init__(self) -> None:
        self.chat_ids: set[str] = set()
        self.workspace_ids: set[str] = set()
        self.prompts: set[str] = set()
        self.blobs: set[bytes] = set()
        self.files: set[CitedFile] = set()
        """The blobs and files that their versions in a backup cite."""
        self.written_files: set[FileLink] = set()
        """Those in Cursor's own folders that the chats' tools wrote to."""
        self._starts: set[bytes] = set()
        self._secrets: set[bytes] = set()

    def spare_prompts_of_others(self, profile: Profile) -> None:
        """Forgets the prompts that a chat which stays has too. The log of prompts names no chat."""
        for chat in profile.catalog.conversations.values():
            if chat.id not in self.chat_ids and chat.workspace_id in self.workspace_ids:
                messages = profile.chats.messages(chat) if chat.state is State.ACTIVE else ()
                self.prompts -= {said.text.strip() for said in messages if said.role == "user"}

    def add(self, data: Profile, chat: Conversation) -> None:
        self.chat_ids.add(chat.id)
        self.workspace_ids.update(link.workspace_id for link in chat.links if link.workspace_id)
        for version in chat.versions or [chat]:
            for stored in data.chats.stored_messages(version):
                self._add_message(parse_message(stored.value, chat.id, stored.id, stored.source))

    def add_cited_parts(self, spare: Profile, chat: Conversation, live: Profile) -> None:
        """Notes what a backup's version of a chat cites, which its live version may not."""
        for part in spare.parts.of(chat).stream(BlobWalk(spare.chats)):
            if not isinstance(part, RowPart | SharedRowPart):
                continue
            if digest := digest_in(part.row.key):
                self.blobs.add(digest)
            for link in file_links(part.row.value or b""):
                self.files.update(live.parts.cited_files.linked(link, folders_of(chat)))

    def _add_message(self, message: Message) -> None:
        text = message.text.strip()
        if message.role == "user" and text:
            self.prompts.add(text)
        said = to_bytes(text)
        if len(said) >= _TELLING_BYTES:
            escaped = to_bytes(dumps(text))[1:-1]
            self._starts |= {said[:_PIECE_BYTES], escaped[:_PIECE_BYTES]}
        for call in message.tool_calls:
            for act, path in paths_of(call, act_of(call)):
                if act is Act.CHANGE:
                    self.written_files |= file_links(to_bytes(path))
        calls = (to_bytes(dumps([call.arguments, call.result])) for call in message.tool_calls)
        for each in (said, *calls):
            self._secrets.update(hit.value[:_PIECE_BYTES] for hit in find_hits(each))

    @cached_property
    def secrets(self) -> ByteSearch:
        return ByteSearch(self._secrets)

    @cached_property
    def _texts(self) -> ByteSearch:
        return ByteSearch(self._starts | self._secrets)

    @cached_property
    def _ids(self) -> ByteSearch:
        return ByteSearch(map(to_bytes, self.chat_ids))

    def are_in_blob(self, database: Database, digest: bytes) -> bool:
        """Nothing cites the older states of a chat, so only their text tells whose they are."""
        return any(map(self._texts.are_in, _blob_values(database, digest)))

    def text_is_in_database(self, path: Path) -> bool:
        return self._texts.are_in_database(path)

    def are_in_database(self, path: Path) -> bool:
        """Whether any bytes of a database are a chat's id, or its text."""
        return self._ids.are_in_database(path) or self.text_is_in_database(path)


def forget_in_editor_state(
    builder: PlanBuilder, remover: Remover, database: Path, traces: ChatTraces
) -> None:
    """Takes their prompts out of a database's log, and drops the settings named after them."""
    editor, chat_ids = builder.rows(database), ByteSearch(map(to_bytes, traces.chat_ids))
    forget_prompts(editor, traces.prompts)
    for key in list(editor.keys(ITEMS)):
        if chat_ids.are_in(to_bytes(key)) and not keys.chat_of(key):
            editor.drop(ITEMS, key)
    remover.databases.add(database)


def forget_plans(
    builder: PlanBuilder, data: Profile, remover: Remover, chat_ids: set[str]
) -> list[plans.RegisteredPlan]:
    """Unregisters the plans that these chats wrote and that no living chat uses. Returns them."""
    chats = data.catalog.conversations.values()
    living = {chat.id for chat in chats if chat.state is not State.DELETED} - chat_ids
    own = [
        plan
        for plan in remover.plans.values()
        if plan.author in chat_ids and living.isdisjoint(plan.chat_ids)
    ]
    if own and data.layout.global_database:
        plans.unregister(builder.rows(data.layout.global_database), [plan.id for plan in own])
    return own


def destroy_cited_files(
    builder: PlanBuilder, remover: Remover, traces: ChatTraces, chat_ids: set[str]
) -> None:
    """Removes their images and uploads, and the documents they made, if no other chat links there.

    Call it once all of the chats' rows are planned.
    """
    profile = builder.profile
    remover.cited_files |= traces.files
    own_plans = forget_plans(builder, profile, remover, chat_ids)
    links = {link for plan in own_plans for link in file_links(to_bytes(dumps(plan.entry)))}
    links |= {link for link in traces.written_files if link.folder != PLANS_FOLDER}
    files = {
        file
        for file in remover.cited_files
        if not holds_documents(file.folder) or any(names_file(link, file.name) for link in links)
    }
    if files:
        files -= _linked_by_others(builder, files, chat_ids)
    for file in sorted(files):
        remover.remove_file(file.path)
    remover.remove_emptied({_request_folder(f) for f in files if f.folder in CHECKPOINT_FOLDERS})
    for fate, found in (("go too", files), ("stay", remover.cited_files - files)):
        if names := [file.name for file in sorted(found) if holds_documents(file.folder)]:
            why = ", since nothing shows them to be theirs alone" if fate == "stay" else ""
            builder.note(f"Plans and canvases that {fate}{why}: {some(names, 6)}.")


def _request_folder(file: CitedFile) -> Path:
    """Returns the checkpoint folder that a file lies in, at whatever depth."""
    return file.path.parents[file.name.count("/") - 1]


def _linked_by_others(
    builder: PlanBuilder, files: set[CitedFile], chat_ids: set[str]
) -> set[CitedFile]:
    profile, planned = builder.profile, builder.rows_so_far()
    linked = still_cited(
        profile.layout,
        profile.reader,
        SharedParts(files=files),
        planned.leaving,
        planned.arriving,
        profile.progress,
    ).files
    for chat in profile.catalog.conversations.values():
        if chat.id not in chat_ids and chat.state is not State.DELETED:
            linked.update(profile.parts.of(chat).files_cited_by_copies())
    return linked


def untrack_chats(builder: PlanBuilder, traces: ChatTraces) -> None:
    """Takes them out of each database that tracks the code they wrote."""
    profile = builder.profile
    for path in tracking_databases(profile.layout):
        try:
            if not traces.are_in_database(path) and not tracks_any(
                profile.reader.open(path), traces.chat_ids
            ):
                continue
            cause = obstacle_to_cleaning(builder, path)
        except UnreadableError as error:
            cause = str(error)
        except OSError as error:
            cause = explain_os_error(error, path)
        if cause:
            builder.intent.uncleaned.append(cause)
        else:
            builder.add(UntrackChats(path, sorted(traces.chat_ids)), last=True)


def obstacle_to_cleaning(builder: PlanBuilder, path: Path) -> str | None:
    """Says why a database can't be written afresh, if it can't."""
    folder = real_path(path).parent
    if not builder.may_write(path):
        return f"{path} is outside --data."
    if not (os.access(path, os.W_OK) and os.access(folder, os.W_OK)):
        return f"{path}: permission to write is denied."
    needed = size_with_pending(path)
    if needed > shutil.disk_usage(folder).free:
        return f"{path} needs {size(needed)} of free space. Free some, or delete that file."
    if problems := builder.profile.reader.open(path).integrity_problems(deep=False):
        cause = " ".join(problems[0].split())
        return f"{path} is damaged ({cause}). Delete it, unless it holds lost chats."
    return None
