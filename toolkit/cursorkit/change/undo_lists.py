"""Sees to it that an undo leaves each chat the pins and plans that it has now."""

import os
from contextlib import suppress
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.journal import Journal
from cursorkit.change.plan import Removal
from cursorkit.change.steps import EditRows
from cursorkit.change.undo_chats import ChatFates
from cursorkit.chats.listing import workspace_id_of
from cursorkit.errors import UnreadableError
from cursorkit.format import pins, plans
from cursorkit.format.records import has_record
from cursorkit.sources.layout import DATABASE_NAME

_TAKES_PARTS = (Removal.CHAT, Removal.ADDITIONS)


def keep_pins_and_plans(builder: PlanBuilder, journal: Journal, fates: ChatFates) -> None:
    """Call it once the operation's own changes to those lists have been reversed.

    Reversing them takes the pin from a chat that stays, and misses one that was set since.
    """
    layout, stated = builder.profile.layout, {chat.id: chat for chat in builder.intent.chats}
    losing = {chat.id for chat in stated.values() if chat.removes in _TAKES_PARTS}
    storage = layout.workspace_storage or layout.root
    databases = {step.path for step in journal.steps if isinstance(step, EditRows)}
    for each in stated.values():
        if each.old_workspace_id and each.listed:
            databases.add(storage / each.old_workspace_id / DATABASE_NAME)
    for path in sorted(databases):
        workspace_id = workspace_id_of(layout, path)
        is_editors = workspace_id is not None or path == layout.global_database
        if not (is_editors and os.path.exists(path)) or not _is_readable(builder, path):
            continue
        rows = builder.profile.reader.open(path)
        for chat_id in pins.pinned_chats(rows):
            chat = stated.get(chat_id)
            if chat_id in losing:
                continue
            if chat and chat.listed and workspace_id == chat.old_workspace_id != chat.workspace_id:
                pins.unpin(builder.rows(path), [chat_id])
                home = storage / (chat.workspace_id or "") / DATABASE_NAME
                pins.pin(builder.rows(home, before_its_move=True), chat_id)
            elif chat or fates.stays(chat_id):
                pins.pin(builder.rows(path), chat_id)
        for plan in plans.registered_plans(rows):
            for chat_id in sorted(plan.chat_ids - losing):
                if fates.stays(chat_id) or has_record(rows, chat_id):
                    plans.register(builder.rows(path), plan, chat_id, chat_id)


def _is_readable(builder: PlanBuilder, database: Path) -> bool:
    with suppress(UnreadableError):
        builder.profile.reader.open(database)
        return True
    return False
