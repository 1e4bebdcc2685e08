"""Recognises the text of destroyed chats, and erases it where Cursor's own delete leaves it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.steps import UntrackChats
from cursorkit.chats.blob_walk import BlobWalk
from cursorkit.chats.parts import RowPart, SharedRowPart, folders_of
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
from cursorkit.format.messages.tool_calls import ActionKind, act_of, paths_of
from cursorkit.format.model import Conversation, Message, State
from cursorkit.format.stores.deletion import forget_prompts, tracking_databases, tracks_any
from cursorkit.format.stores.transcripts import read_transcript
from cursorkit.secrets.matching import find_hits
from cursorkit.secrets.rules import any_of, literal
from cursorkit.sqlite.database import Database
from cursorkit.system.copying import open_source, pending_files, size_with_pending
from cursorkit.system.files import real_path
from cursorkit.text.jsontext import dumps, to_bytes
from cursorkit.text.wording import first_few, size

_MIN_DISTINCTIVE_BYTES = 16
"""A shorter message could be anybody's, so it is not searched for."""
_PIECE_BYTES = 48
"""How much of the start of a message or a secret is searched for."""
_PIECES_PER_PATTERN = 1_000
_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 256


class ByteSearch:
    """Searches data for many short byte strings at once."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        ordered = sorted(pieces)
        starts = range(0, len(ordered), _PIECES_PER_PATTERN)
        self._patterns = [
            any_of(map(literal, ordered[start : start + _PIECES_PER_PATTERN])) for start in starts
        ]

    def __bool__(self) -> bool:
        """Returns True if there is anything to search for."""
        return bool(self._patterns)

    def are_in(self, data: bytes) -> bool:
        """Returns True if any of the byte strings occurs in `data`."""
        return any(pattern.search(data) for pattern in self._patterns)

    def are_in_database(self, path: Path) -> bool:
        """Returns True if any of the byte strings occurs in a database file or its WAL.

        The files are read as raw bytes, so free pages and damaged pages count too.
        """
        for file in (path, *pending_files(path)):
            with open_source(file) as opened:
                tail = b""
                while chunk := opened.read(_CHUNK_BYTES):
                    if self.are_in(tail + chunk):
                        return True
                    tail = chunk[-_OVERLAP_BYTES:]
        return False


def _blob_values(database: Database, digest: bytes) -> Iterator[bytes]:
    """Returns an iterator over the decoded values of the rows that are stored under a digest."""
    rows = (database.get(DISK_KV, family.key(digest.hex())) for family in (keys.BLOB, keys.CONTENT))
    return (plain_value(row.key, row.value or b"") for row in rows if row)


def secrets_in_blob(database: Database, digest: bytes) -> set[str]:
    """Returns the kinds of the secrets in a blob, whichever chat they belong to."""
    values = _blob_values(database, digest)
    texts = (text for value in values for _, text in texts_in(value, TextPlace(), ()))
    return {hit.kind for text in texts for hit in find_hits(text)}


class ChatTraces:
    """Collects the ids, text and secrets by which destroyed chats are recognised in other data.

    Add every version of the chats before the first search, because the search patterns are cached.
    """

    def __init__(self) -> None:
        self.chat_ids: set[str] = set()
        self.workspace_ids: set[str] = set()
        self.prompts: set[str] = set()
        self.blobs: set[bytes] = set()
        """The digests of the blobs that the chats' versions in a backup cite."""
        self.files: set[CitedFile] = set()
        """The files that the chats' versions in a backup cite."""
        self.written_files: set[FileLink] = set()
        """The files in Cursor's own folders that the chats' tools wrote to."""
        self._message_starts: set[bytes] = set()
        self._secrets: set[bytes] = set()

    def spare_prompts_of_others(self, profile: Profile) -> None:
        """Drops from `prompts` any prompt that a remaining chat of the same workspaces has too.

        Cursor's log of prompts names no chat, so an entry there could be from either chat.
        """
        for chat in profile.catalog.conversations.values():
            if chat.id in self.chat_ids or chat.workspace_id not in self.workspace_ids:
                continue
            if chat.state is State.ACTIVE:
                messages = profile.chats.messages(chat)
                self.prompts -= {
                    message.text.strip() for message in messages if message.role == "user"
                }

    def add(self, profile: Profile, chat: Conversation) -> None:
        """Collects a chat's id and workspaces, and the messages of each of its versions."""
        self.chat_ids.add(chat.id)
        self.workspace_ids.update(link.workspace_id for link in chat.links if link.workspace_id)
        for version in chat.versions or [chat]:
            for stored in profile.chats.stored_messages(version):
                self._add_message(parse_message(stored.value, chat.id, stored.id, stored.source))
        # A transcript that has no more prompts than the chat is not among its versions.
        readable = (file for file in chat.transcripts if os.access(file, os.R_OK))
        for stored in chain.from_iterable(map(read_transcript, readable)):
            self._add_message(parse_message(stored.value, chat.id, stored.id, stored.source))

    def add_cited_parts(self, backup: Profile, chat: Conversation, live: Profile) -> None:
        """Collects the blobs and files that a backup's version of a chat cites.

        The live version of the chat may no longer cite them.
        """
        for part in backup.parts.of(chat).stream(BlobWalk(backup.chats)):
            if not isinstance(part, RowPart | SharedRowPart):
                continue
            if digest := digest_in(part.row.key):
                self.blobs.add(digest)
            for link in file_links(part.row.value or b""):
                self.files.update(live.parts.cited_files.linked(link, folders_of(chat)))

    def _add_message(self, message: Message) -> None:
        """Collects a message's prompt, opening bytes and secrets, and the files its tools wrote."""
        text = message.text.strip()
        if message.role == "user" and text:
            self.prompts.add(text)
        text_bytes = to_bytes(text)
        if len(text_bytes) >= _MIN_DISTINCTIVE_BYTES:
            escaped = to_bytes(dumps(text))[1:-1]
            self._message_starts |= {text_bytes[:_PIECE_BYTES], escaped[:_PIECE_BYTES]}
        for call in message.tool_calls:
            for act, path in paths_of(call, act_of(call)):
                if act is ActionKind.CHANGE:
                    self.written_files |= file_links(to_bytes(path))
        tool_call_texts = (
            to_bytes(dumps([call.arguments, call.result])) for call in message.tool_calls
        )
        for content in (text_bytes, *tool_call_texts):
            self._secrets.update(hit.value[:_PIECE_BYTES] for hit in find_hits(content))

    @cached_property
    def secrets(self) -> ByteSearch:
        """Returns a search for the secrets in the chats' messages and tool calls."""
        return ByteSearch(self._secrets)

    @cached_property
    def _texts(self) -> ByteSearch:
        """Returns a search for the starts of the chats' messages, and for their secrets."""
        return ByteSearch(self._message_starts | self._secrets)

    @cached_property
    def _ids(self) -> ByteSearch:
        """Returns a search for the chats' ids."""
        return ByteSearch(map(to_bytes, self.chat_ids))

    def are_in_blob(self, database: Database, digest: bytes) -> bool:
        """Returns True if a blob holds some of the chats' text.

        Nothing cites the older states of a chat, so only their text shows which chat they are from.
        """
        return any(map(self._texts.are_in, _blob_values(database, digest)))

    def text_is_in_database(self, path: Path) -> bool:
        """Returns True if the raw bytes of a database hold some of the chats' text."""
        return self._texts.are_in_database(path)

    def are_in_database(self, path: Path) -> bool:
        """Returns True if the raw bytes of a database hold a chat's id or some of its text."""
        return self._ids.are_in_database(path) or self.text_is_in_database(path)


def forget_in_editor_state(
    builder: PlanBuilder, remover: Remover, database: Path, traces: ChatTraces
) -> None:
    """Plans removing from a database the chats' logged prompts, and settings named after them."""
    editor = builder.rows(database)
    chat_ids = ByteSearch(map(to_bytes, traces.chat_ids))
    forget_prompts(editor, traces.prompts)
    for key in list(editor.keys(ITEMS)):
        if chat_ids.are_in(to_bytes(key)) and not keys.chat_of(key):
            editor.drop(ITEMS, key)
    remover.changed_databases.add(database)


def forget_plans(
    builder: PlanBuilder, profile: Profile, remover: Remover, chat_ids: set[str]
) -> list[plans.RegisteredPlan]:
    """Unregisters and returns the plan documents that the chats wrote and no other chat uses.

    A deleted chat does not count as a user.
    """
    chats = profile.catalog.conversations.values()
    remaining_ids = {chat.id for chat in chats if chat.state is not State.DELETED} - chat_ids
    own_plans = [
        plan
        for plan in remover.plans.values()
        if plan.author in chat_ids and remaining_ids.isdisjoint(plan.chat_ids)
    ]
    if own_plans and profile.layout.global_database:
        plans.unregister(
            builder.rows(profile.layout.global_database), [plan.id for plan in own_plans]
        )
    return own_plans


def destroy_cited_files(
    builder: PlanBuilder, remover: Remover, traces: ChatTraces, chat_ids: set[str]
) -> None:
    """Plans removing the chats' images, uploads and own documents, unless another chat cites them.

    Call it once the removal of all the chats' rows is planned.
    """
    profile = builder.profile
    remover.cited_files |= traces.files
    own_plans = forget_plans(builder, profile, remover, chat_ids)
    document_links = {
        link for plan in own_plans for link in file_links(to_bytes(dumps(plan.entry)))
    }
    document_links |= {link for link in traces.written_files if link.folder != PLANS_FOLDER}
    files = {
        file
        for file in remover.cited_files
        if not holds_documents(file.folder)
        or any(names_file(link, file.name) for link in document_links)
    }
    if files:
        files -= _linked_by_others(builder, files, chat_ids)
    for file in sorted(files):
        remover.remove_file(file.path)
    checkpoints = {_checkpoint_folder(file) for file in files if file.folder in CHECKPOINT_FOLDERS}
    remover.remove_emptied_directories(checkpoints)
    if removed_names := _document_names(files):
        builder.note(f"Plans and canvases that go too: {first_few(removed_names, 6)}.")
    if kept_names := _document_names(remover.cited_files - files):
        builder.note(
            "Plans and canvases that stay, since nothing shows them to be theirs alone: "
            f"{first_few(kept_names, 6)}."
        )


def _document_names(files: set[CitedFile]) -> list[str]:
    """Returns the names of the plans and canvases among some cited files."""
    return [file.name for file in sorted(files) if holds_documents(file.folder)]


def _checkpoint_folder(file: CitedFile) -> Path:
    """Returns the checkpoint folder that a file lies in, at whatever depth."""
    return file.path.parents[file.name.count("/") - 1]


def _linked_by_others(
    builder: PlanBuilder, files: set[CitedFile], chat_ids: set[str]
) -> set[CitedFile]:
    """Returns files that are still linked to once the chats are gone, from a row or a chat's copy.

    Rows are searched only for the given `files`.
    """
    profile = builder.profile
    planned = builder.rows_so_far()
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
    """Plans removing the chats from each database in which Cursor tracks the code they wrote."""
    profile = builder.profile
    for path in tracking_databases(profile.layout):
        try:
            if not traces.are_in_database(path):
                database = profile.reader.open(path)
                if not tracks_any(database, traces.chat_ids):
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
    """Returns the reason why a database can't be rewritten as a new file, or None if it can."""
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
