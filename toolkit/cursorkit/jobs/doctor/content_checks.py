"""Content that is gone or unreadable, and where a copy of it survives."""

from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path

from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.history import families
from cursorkit.history.blobs import STATE_FAMILIES, BlobClosure
from cursorkit.history.build import build_catalog
from cursorkit.history.model import Conversation, Format, State
from cursorkit.history.owned import chat_rows
from cursorkit.jobs.indexing import Headers
from cursorkit.profile import Profile
from cursorkit.reporting import Warnings
from cursorkit.storage.database import DISK_KV
from cursorkit.storage.layout import DATABASE_NAME, spare_copies
from cursorkit.storage.locate import locate

_BLOBS_OPENED_WITHOUT_DEEP = 3_000
_NOT_STORED_HERE = ("bc-", "empty-state-draft")
_CURRENT_STATE = [
    family
    for family in families.CHAT_FAMILIES
    if family.prefix in (families.RECORD, "agentKv:checkpoint:", STATE_FAMILIES[1])
]


def is_intact(chat: Conversation) -> bool:
    """A transcript is only a part of a chat."""
    return chat.state is State.ACTIVE and chat.format is not Format.TRANSCRIPT


def _has_more(spare: Conversation, live: Conversation | None) -> bool:
    if live is None or not is_intact(live):
        return spare.state is State.ACTIVE
    # As after Cursor set its database aside and went back to an old backup.
    is_later = bool(spare.updated_at and live.updated_at and spare.updated_at > live.updated_at)
    return spare.state is State.ACTIVE and is_later and spare.messages > live.messages


def survivors_in_spares(
    profile: Profile,
    live: Mapping[str, Conversation],
    ownerless: Container[str],
    on_unreadable: Callable[[Path], None],
) -> Iterator[tuple[Path, list[Conversation]]]:
    """Each `.backup` or `.corrupted` file with the chats that need it, newest file first.

    A chat needs it for its content, its latest messages, or the entry that names its workspace.
    """
    layout = profile.layout
    if layout.user_directory is None or layout.global_database is None:
        return
    directories = layout.workspace_directories(profile.warnings)
    databases = [layout.global_database, *(each / DATABASE_NAME for each in directories)]
    spares = [spare for database in databases for spare in spare_copies(database)]
    accounted: set[str] = set()
    for spare in sorted(spares, key=lambda path: -path.lstat().st_mtime):
        try:
            catalog = build_catalog(
                locate(spare), profile.reader.open, Warnings(), profile.progress
            )
        except CursorkitError as error:
            profile.warnings.add(f"Not checked for lost chats: {error}")
            on_unreadable(spare)
            continue
        finally:
            profile.reader.discard(spare)
        found = [
            chat
            for chat in catalog.conversations.values()
            if chat.id not in accounted
            and (
                _has_more(chat, live.get(chat.id))
                or (chat.id in ownerless and chat.is_indexed and chat.workspace_id)
            )
        ]
        accounted.update(chat.id for chat in found)
        if found:
            yield spare, found


def without_content(profile: Profile) -> list[Conversation]:
    """Listed chats of which the database holds nothing. An untitled one was never saved."""
    if profile.layout.global_database in (None, *profile.warnings.unreadable):
        return []
    headers = Headers(profile)
    return [
        chat
        for chat in profile.conversations()
        if (chat.record is None or chat.format is Format.TRANSCRIPT)
        and chat.is_indexed
        and chat.title
        and not (chat.row_store or chat.parent_id or chat.id.startswith(_NOT_STORED_HERE))
        and not headers.stored(chat).get("isDraft")
    ]


def absent_blobs(profile: Profile, *, deep: bool) -> tuple[list[Conversation], int, bool]:
    """The chats that cite an absent blob, how many are absent, and whether all were followed."""
    path = profile.layout.global_database
    if path is None or not path.exists() or path in profile.warnings.unreadable:
        return [], 0, True
    database = profile.reader.open(path)
    closure, affected, is_complete = BlobClosure(database), [], True
    chats = [chat for chat in profile.conversations() if chat.state is State.ACTIVE]
    chats.sort(key=lambda chat: -chat.updated_at.timestamp() if chat.updated_at else 0)
    for done, chat in enumerate(chats, 1):
        follow = deep or len(closure.present) < _BLOBS_OPENED_WITHOUT_DEEP
        is_complete &= follow
        rows = chat_rows(
            database, DISK_KV, chat.id, families.CHAT_FAMILIES if deep else _CURRENT_STATE
        )
        if closure.add((row for _, row in rows), deep=follow, contents=False):
            affected.append(chat)
        profile.progress("Following blobs", done, len(chats))
    return affected, len(closure.absent), is_complete


def integrity_problems(profile: Profile) -> Iterator[tuple[Path, str]]:
    """SQLite's own full check, of every database that could be opened."""
    stores = [store for store in profile.catalog.stores if not store.error]
    for done, store in enumerate(stores):
        profile.progress("Checking integrity", done, len(stores))
        try:
            if problems := profile.reader.open(store.path).integrity_problems(deep=True):
                first = problems[0].splitlines()[-1]
                yield store.path, f"{store.path} fails SQLite's integrity check: {first}"
        except UnreadableError as error:
            yield store.path, f"The integrity check failed: {error}"
