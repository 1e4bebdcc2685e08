"""Gathers what differs for each conversation, with pasted secrets masked."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.fields import FieldChange, field_changes
from cursorkit.chats.profile import Profile
from cursorkit.chats.shown import fields_of
from cursorkit.commands.diff.result import (
    Aspect,
    ChangedChat,
    ChangeKind,
    ComparedChat,
    ConversationChanges,
    RowDiff,
)
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import indexes
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages import records
from cursorkit.format.model import Conversation, Format, Source, State
from cursorkit.format.stores import cli
from cursorkit.format.stores.editor import chats_in_row
from cursorkit.secrets.redaction import SecretTreeMasker, masked_title
from cursorkit.sqlite.rows import Row
from cursorkit.system.files import may_exist, read_small
from cursorkit.system.hashing import hash_file
from cursorkit.text import jsontext
from cursorkit.text.jsontext import Json, as_list


class _FieldMasker(SecretTreeMasker):
    def masked_string(self, text: str, member: str) -> str:
        masked = self.mask(text)
        if masked != text:
            return masked
        with_name = f'"{member}": "{text}"'  # a password is known only by the name beside it
        return text if self.mask(with_name) == with_name else HIDDEN


@cache
def _field_masker() -> _FieldMasker:
    from cursorkit.secrets.masking import Masker

    return _FieldMasker(Masker())


def masked_fields(changes: list[FieldChange]) -> list[FieldChange]:
    """Returns the changes with any pasted token or password masked, in paths and in values."""
    masked = []
    for change in changes:
        masker, member = _field_masker(), change.path.rpartition(".")[2]
        before, after = masker.masked(change.before, member), masker.masked(change.after, member)
        masked.append(FieldChange(masker.mask(change.path), before, after))
    return masked


class Piece(NamedTuple):
    """A conversation's entry in a shared row, or one of its files."""

    digest: str
    source: Source
    content: bytes | None
    """Kept only where detail is wanted."""


# What a piece is a change to, and a name that is the same on both sides.
Pieces = dict[tuple[Aspect, str], list[Piece]]


@dataclass
class _Found:
    aspects: set[Aspect] = field(default_factory=set)
    rows: list[RowDiff] = field(default_factory=list)


class ChatSide:
    """The pieces of each conversation on one side of the comparison."""

    def __init__(self, profile: Profile, wants_detail: Callable[[str], bool]) -> None:
        self.profile = profile
        self.pieces: dict[str, Pieces] = defaultdict(lambda: defaultdict(list))
        self._wants_detail = wants_detail
        self._shared = {
            source
            for chat in profile.catalog.conversations.values()
            for source in chat.sources
            if source.table and indexes.owner_of(source.table, source.key or "") != chat.id
        }

    def is_shared(self, source: Source) -> bool:
        return source in self._shared

    def add_shared_row(self, source: Source) -> None:
        row = self.profile.reader.open(source.file).get(source.table or "", source.key or "")
        for chat_id, aspect, entry in _entries(source.table or "", row) if row else ():
            content = jsontext.to_bytes(jsontext.dumps(entry))
            kept = content if self._wants_detail(chat_id) else None
            piece = Piece(hashlib.sha256(content).hexdigest(), source, kept)
            self.pieces[chat_id][aspect, source.key or ""].append(piece)

    def add_files(self, chat: Conversation) -> None:
        files = [
            (Aspect.RECORD, each.entry / cli.META)
            if each.format is Format.CLI
            else (Aspect.TRANSCRIPT, each.file)
            for each in chat.copies
            if each.format is not Format.CLI or may_exist(each.entry / cli.META)
        ]
        for aspect, file in files:
            try:
                is_kept = aspect is Aspect.RECORD and self._wants_detail(chat.id)
                piece = Piece(hash_file(file), Source(file), read_small(file) if is_kept else None)
                self.pieces[chat.id][aspect, file.name].append(piece)
            except UnreadableError as error:
                self.profile.warnings.add_unreadable(file, str(error))
            except OSError as error:
                self.profile.warnings.add_unreadable(file, explain_os_error(error, file))


def _entries(table: str, row: Row) -> Iterator[tuple[str, Aspect, Json]]:
    """Each conversation in a row that holds several, with its messages apart from the rest."""
    index = indexes.holding(table, row.key)
    for chat_id, entry in chats_in_row(row.key, jsontext.try_parse(row.value)):
        held = {name: entry[name] for name in records.MESSAGE_MEMBERS if as_list(entry.get(name))}
        is_index = index and index.format is Format.INLINE and not held
        rest = {name: item for name, item in entry.items() if name not in held}
        yield chat_id, Aspect.INDEX if is_index else Aspect.RECORD, rest
        if held:
            yield chat_id, Aspect.MESSAGES, held


class ChatDifferences:
    def __init__(self, before: Profile, after: Profile, wants: Callable[[str], bool]) -> None:
        self.sides = ChatSide(before, wants), ChatSide(after, wants)
        self._wants_detail = wants
        self._before, self._after = _living(before.catalog), _living(after.catalog)
        self._found: dict[str, _Found] = defaultdict(_Found)

    def is_on_both_sides(self, chat_id: str) -> bool:
        return chat_id in self._before and chat_id in self._after

    def note(self, chat_id: str, aspect: Aspect, row: RowDiff | None = None) -> None:
        found = self._found[chat_id]
        found.aspects.add(aspect)
        found.rows += [row] if row else []

    def changes(self, only: set[str] | None) -> ConversationChanges:
        old_catalog, new_catalog = (side.profile.catalog for side in self.sides)
        before, after = (
            {chat_id: chat for chat_id, chat in chats.items() if only is None or chat_id in only}
            for chats in (self._before, self._after)
        )
        changed = []
        for chat_id in sorted(before.keys() & after.keys()):
            self._compare_chat(before[chat_id], after[chat_id])
            if found := self._found.get(chat_id):
                old = _summary(old_catalog, before[chat_id])
                new = _summary(new_catalog, after[chat_id])
                aspects = [aspect for aspect in Aspect if aspect in found.aspects]
                rows = sorted(found.rows, key=lambda row: (row.table or "", row.key or ""))
                changed.append(fields_of(ChangedChat, new, before=old, aspects=aspects, rows=rows))
        return ConversationChanges(
            added=[_summary(new_catalog, after[each]) for each in sorted(after.keys() - before)],
            removed=[_summary(old_catalog, before[each]) for each in sorted(before.keys() - after)],
            changed=changed,
        )

    def _compare_chat(self, old: Conversation, new: Conversation) -> None:
        if (old.workspace_id, old.location) != (new.workspace_id, new.location):
            self.note(new.id, Aspect.OWNER)
        if old.messages != new.messages:
            self.note(new.id, Aspect.MESSAGES)
        for side, chat in zip(self.sides, (old, new), strict=True):
            side.add_files(chat)
        first, second = (side.pieces.pop(new.id, {}) for side in self.sides)
        for name in sorted(first.keys() | second.keys()):
            self._compare_pieces(new, name[0], first.get(name, []), second.get(name, []))
        if (old.title, old.state) != (new.title, new.state) and new.id not in self._found:
            self.note(new.id, Aspect.RECORD)

    def _compare_pieces(
        self, chat: Conversation, aspect: Aspect, old: list[Piece], new: list[Piece]
    ) -> None:
        """A piece that only went to another file is no change."""
        same = {piece.digest for piece in old} & {piece.digest for piece in new}
        differing = ([piece for piece in each if piece.digest not in same] for each in (old, new))
        for first, second in zip_longest(*differing):
            source, row = (second or first).source, None
            if self._wants_detail(chat.id):
                fields = field_changes(first.content, second.content) if first and second else []
                change = ChangeKind.between(first, second)
                row = RowDiff(change, source.file, source.table, source.key, masked_fields(fields))
            self.note(chat.id, aspect, row)
            if aspect is Aspect.TRANSCRIPT and chat.is_outside_editor:
                self.note(chat.id, Aspect.MESSAGES)


def _living(catalog: Catalog) -> dict[str, Conversation]:
    chats = catalog.conversations.values()
    return {chat.id: chat for chat in chats if chat.state is not State.DELETED}


def _summary(catalog: Catalog, chat: Conversation) -> ComparedChat:
    title, location = masked_title(chat.title), catalog.display(chat.location)
    return ComparedChat(chat.id, title, chat.state, chat.messages, chat.workspace_id, location)
