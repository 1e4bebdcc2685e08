"""Gives chats to a workspace. No file path in them changes."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cursorkit.change.apply import plan_resumption
from cursorkit.change.builder import PlanBuilder, require_writable
from cursorkit.change.merging import CHAT_LISTS
from cursorkit.change.plan import Intent, Plan, PlannedChat
from cursorkit.errors import CursorkitError
from cursorkit.history import families, index
from cursorkit.history.fields import entry_id
from cursorkit.history.model import Attribution, Conversation, Format, State, Workspace
from cursorkit.jobs.doctor.index_checks import find_index_faults
from cursorkit.jobs.indexing import Headers, Indexer, rebuilt_record, with_owner
from cursorkit.jobs.migrate.agents_window import follow_projects
from cursorkit.jobs.migrate.chats import with_descendants
from cursorkit.jobs.migrate.command import lasting_argument
from cursorkit.jobs.migrate.destination import Destinations
from cursorkit.jobs.migrate.dot_directory import move_transcripts
from cursorkit.jsontext import Json, as_dict, as_list, as_text, dig
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV, HEADERS, ITEMS
from cursorkit.wording import count

_LOCAL_LISTS = (Attribution.WORKSPACE_LIST, Attribution.CHAT_TAB)


def plan_attachment(profile: Profile, chats: Sequence[str], to: str | os.PathLike[str]) -> Plan:
    """`chats` are ids or unique prefixes. Subagents go with their chat."""
    require_writable(profile.layout)
    arguments = [*chats, "--to", lasting_argument(to)]
    if resumption := plan_resumption(profile, "attach", arguments):
        return resumption
    catalog = profile.catalog
    named = [catalog.find_chat(text) for text in chats]
    for chat in named:
        if obstacle := _obstacle(chat):
            raise CursorkitError(f"Chat {chat.id} can't be attached: {obstacle}")
    target = Destinations(catalog, profile.warnings).require(catalog.folders.parse(os.fspath(to)))
    family = map(
        catalog.conversations.__getitem__, with_descendants(catalog, (c.id for c in named))
    )
    faults = find_index_faults(profile)
    hidden = [*faults.mismatched, *faults.in_stale_index, *(c for c in named if not c.is_indexed)]
    unlisted = {chat.id for chat in hidden}
    moving = [
        chat
        for chat in family
        if not _obstacle(chat) and (chat.workspace_id != target.id or chat.id in unlisted)
    ]
    builder = PlanBuilder(profile, Intent("attach", arguments))
    place = catalog.display(target.location)
    if moving:
        _Attacher(builder, target).attach(moving, {chat.id for chat in named})
        builder.intent.summary.append(
            f"Attach {count(len(moving), 'chat')} to {place}. No file path in them changes."
        )
    else:
        builder.intent.summary.append(f"Nothing to do: already attached to {place}.")
    return builder.finish()


def _obstacle(chat: Conversation) -> str | None:
    if chat.format is Format.CLI:
        return (
            "a command-line chat belongs to its working directory. `cursorkit migrate` moves that."
        )
    if chat.format in (Format.TRANSCRIPT, Format.FALLBACK):
        return "Cursor can't open a chat of its kind. `cursorkit export` saves it as a file."
    if chat.state in (State.DELETED, State.DAMAGED):
        return f"it is {chat.state.value}. `cursorkit doctor` says whether a copy survives."
    return None


class _Attacher:
    def __init__(self, builder: PlanBuilder, target: Workspace) -> None:
        self._builder = builder
        self._profile = builder.profile
        self._target = target
        self._indexer = Indexer(builder)
        self._headers = Headers(builder.profile)
        self._bind = partial(with_owner, workspace=target, profile=builder.profile)

    def attach(self, chats: list[Conversation], named: Collection[str]) -> None:
        leaving: dict[tuple[Path, str], set[str]] = defaultdict(set)
        for chat in chats:
            is_listed = chat.id in named or chat.is_indexed
            if is_listed:
                self._list(chat)
            self._bind_record(chat)
            for claim in chat.claims:
                is_elsewhere = (
                    claim.workspace_id != self._target.id and claim.source.key in CHAT_LISTS
                )
                if is_elsewhere and claim.attribution in (*_LOCAL_LISTS, Attribution.OPEN_TAB):
                    leaving[claim.source.file, claim.source.key or ""].add(chat.id)
            planned = PlannedChat(
                chat.id, chat.title, chat.workspace_id, self._target.id, is_listed
            )
            self._builder.intent.chats.append(planned)
        owners = {chat.id: self._target for chat in chats}
        editor = self._indexer.global_rows()
        editor.edit_json(ITEMS, families.GLOBAL_LIST, partial(self._bind_listed, chat_ids=owners))
        self._indexer.finish()
        follow_projects(self._builder, editor, owners)
        # Last, so that a crash leaves a chat listed twice and never not at all.
        for (database, key), chat_ids in leaving.items():
            self._builder.rows(database).edit_json(ITEMS, key, partial(_without, chat_ids=chat_ids))
        move_transcripts(self._builder, owners)

    def _list(self, chat: Conversation) -> None:
        kinds = {claim.attribution for claim in chat.claims}
        if chat.format is Format.CHAT_TAB:
            self._indexer.add_to_workspace(
                self._headers.stored(chat), self._target, families.CHAT_TABS
            )
            return
        if Attribution.WORKSPACE_LIST in kinds:
            entry = self._headers.stored(
                replace(chat, claims=[c for c in chat.claims if c.attribution in _LOCAL_LISTS])
            )
            self._indexer.add_to_workspace(entry, self._target)
        if Attribution.HEADER_TABLE in kinds:
            editor = self._indexer.global_rows()
            if not editor.edit_json(HEADERS, chat.id, self._bind):
                raise CursorkitError(
                    f"The header of chat {chat.id} is damaged, so it can't be attached. See "
                    "`cursorkit doctor`."
                )
            if row := editor.get(HEADERS, chat.id):
                editor.hold(HEADERS, row, {"workspaceId": self._target.id})
        ruling = self._indexer.ruling
        is_in_own_entry = chat.record is not None and chat.record.key == families.WORKSPACE_LIST
        if (ruling or Attribution.WORKSPACE_LIST) not in kinds and not is_in_own_entry:
            self._indexer.add(self._headers.of(chat), self._target)

    def _bind_record(self, chat: Conversation) -> None:
        editor, key = self._indexer.global_rows(), families.RECORD + chat.id
        if chat.record is None and chat.row_store and chat.row_store.file == editor.path:
            record, how = rebuilt_record(self._headers, chat, {})
            editor.edit_json(DISK_KV, key, lambda _: record, create=True)
            self._builder.note(f"Chat {chat.id} had no record. Its messages are listed {how}.")
        for table in (DISK_KV, ITEMS):
            editor.edit_json(
                table, key, lambda v: self._bind(v) if dig(v, "workspaceIdentifier") else v
            )

    def _bind_listed(self, listing: Json, chat_ids: Collection[str]) -> Json:
        headers = as_list(dig(listing, "allComposers"))
        bound = [self._bind(each) if entry_id(each) in chat_ids else each for each in headers]
        return {**listing, "allComposers": bound} if headers else listing


def _without(listing: Json, chat_ids: Collection[str]) -> Json:
    lists = {
        name: [item for item in items if (as_text(item) or entry_id(item)) not in chat_ids]
        for name, items in as_dict(listing).items()
        if name in (*CHAT_LISTS.values(), *index.POINTER_LISTS) and isinstance(items, list)
    }
    return {**listing, **lists} if lists else listing
