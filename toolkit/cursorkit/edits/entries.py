"""Plans index entries, in the form that the data's own Cursor reads."""

from collections import defaultdict
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.edits.workspaces import ensure_workspace, require_readable
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes
from cursorkit.format.headers import bound
from cursorkit.format.indexes.base import Index
from cursorkit.format.indexes.json_lists import fuller, unbound
from cursorkit.format.model import Workspace
from cursorkit.format.workspaces import is_plain_id
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.text.jsontext import Json


class Indexer:
    """Gathers new entries, so that `finish` rewrites each list once."""

    def __init__(self, builder: PlanBuilder, *, is_newer: bool = False) -> None:
        """`is_newer` says that this is Cursor 3's data, where the data itself can't."""
        self._builder, catalog = builder, builder.profile.catalog
        # Cursor 3 with no index yet, as after it replaced its database. Every 3.x reads the list.
        is_newer |= any(workspace.has_left_list for workspace in catalog.workspaces.values())
        self.index = catalog.active_index or (
            indexes.GLOBAL_LIST if is_newer else indexes.WORKSPACE_LIST
        )
        self._headers: dict[tuple[Path, Index], dict[str, Json]] = defaultdict(dict)

    def global_rows(self) -> RowEditor:
        layout = self._builder.profile.layout
        require_readable(self._builder, layout.global_database)
        return self._builder.rows(layout.global_database or layout.root)

    def add(
        self, chat_id: str, header: Json, workspace: Workspace, index: Index | None = None
    ) -> None:
        """List a chat, by default in the index of the data's era."""
        builder, index = self._builder, index or self.index
        if index.is_global:
            header = bound(header, workspace, builder.profile.catalog.platform)
            self._headers[self.global_rows().path, index][chat_id] = header
            return
        if not is_plain_id(workspace.id):
            raise CursorkitError(f"'{workspace.id}' is not a workspace id. Use `cursorkit attach`.")
        require_readable(builder, workspace.database)
        editor = builder.rows(ensure_workspace(builder, workspace) / DATABASE_NAME)
        headers, header = self._headers[editor.path, index], unbound(header)
        headers[chat_id] = fuller(headers.get(chat_id, header), header)

    def finish(self) -> None:
        for (database, index), headers in self._headers.items():
            editor = self._builder.rows(database)
            if not index.is_global:  # such an entry may hold messages
                for entry in list(index.entries(editor, only=headers)):
                    headers[entry.chat_id] = fuller(entry.header, headers[entry.chat_id])
            if not index.put(editor, headers):
                raise CursorkitError(
                    f"The chat list in {database} is damaged, so no chat can be added to it. "
                    "`cursorkit recover` may find an earlier version. Nothing was changed."
                )
        self._headers.clear()
