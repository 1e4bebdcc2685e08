"""Keeps a chat's images in its reach when the workspace that it once belonged to moves."""

import os
from collections.abc import Mapping

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.journal import list_journals
from cursorkit.edits.moving.relocation import Relocation
from cursorkit.edits.workspaces import relink_row
from cursorkit.format.cited_files import IMAGES
from cursorkit.format.links import Relinker
from cursorkit.format.tables import DISK_KV
from cursorkit.paths.mapping import PathMap


def relink_former_chats(
    builder: PlanBuilder, editor: RowEditor, relocation: Relocation, links: Mapping[str, str]
) -> None:
    """A chat that was attached elsewhere still links to images in its old workspace's storage.

    `links` gives the new name of each place in that storage. Call it after the moving chats.
    """
    sources = (source for source, _ in relocation.pairs)
    old_ids = {
        each.id for each in sources if each.directory and os.path.isdir(each.directory / IMAGES)
    }
    if not old_ids:
        return
    profile = builder.profile
    journals = (each for each in list_journals(profile.layout) if each.is_readable)
    former = {c.id for each in journals for c in each.intent.chats if c.old_workspace_id in old_ids}
    relinker = Relinker(PathMap([], profile.catalog.platform, storage=dict(links)), {})
    for chat_id in sorted(former & profile.catalog.conversations.keys()):
        if not builder.first_visit(chat_id):
            continue
        for source, _, row, _ in profile.parts.of(profile.catalog.conversations[chat_id]).rows():
            if source.file == editor.path and source.table == DISK_KV:
                value = relink_row(relinker, editor, DISK_KV, row).value
                if value != row.value:
                    editor.rewrite(DISK_KV, row, value, chat=chat_id)
