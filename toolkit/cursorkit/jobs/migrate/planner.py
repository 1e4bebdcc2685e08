"""Turns one relocation into steps, in the order that keeps chats reachable at every point."""

from collections import Counter

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.editor import RowEditor
from cursorkit.change.plan import PlannedChat, PlannedMove
from cursorkit.change.steps import Move
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.history import families
from cursorkit.history.model import (
    GLOBAL_INDEXES,
    INDEXES,
    Attribution,
    Conversation,
    State,
    Workspace,
)
from cursorkit.history.relink import Relinker
from cursorkit.jobs.migrate import (
    agents_window,
    dot_directory,
    editor_state,
    multi_root,
    workspaces,
)
from cursorkit.jobs.migrate.chats import ChatRewriter, with_descendants, worktree_chats
from cursorkit.jobs.migrate.relocation import Relocation
from cursorkit.paths.location import Location
from cursorkit.paths.mentions import MentionCounter
from cursorkit.storage.database import Database
from cursorkit.storage.layout import PROJECT_STORE
from cursorkit.wording import count, some

_FOLLOW_THEIR_FILES = (Attribution.PROJECT_STORE, Attribution.CLI_DIRECTORY)


def global_editor(builder: PlanBuilder) -> RowEditor | None:
    path = builder.profile.layout.global_database
    workspaces.require_readable(builder, path)
    return builder.rows(path) if path and path.exists() else None


def plan_relocation(builder: PlanBuilder, relocation: Relocation) -> None:
    _Planner(builder, relocation).plan()


class _Planner:
    def __init__(self, builder: PlanBuilder, relocation: Relocation) -> None:
        self._builder = builder
        self._relocation = relocation
        self._catalog = relocation.catalog
        self._targets = {source.id: target for source, target in relocation.pairs}
        self._owners = {
            chat.id: target
            for chat in self._catalog.conversations.values()
            if (target := self._target_of(chat))
        }
        self._unlistable: set[str] = set()

    def _target_of(self, chat: Conversation) -> Workspace | None:
        if chat.attribution in _FOLLOW_THEIR_FILES:
            return None
        if target := self._targets.get(chat.workspace_id or ""):
            return target
        # Listed by both sides, as after another tool copied the directory.
        twins = (self._targets.get(claim.workspace_id or "") for claim in chat.claims)
        found = next((twin for twin in twins if twin and twin.id == chat.workspace_id), None)
        return None if self._relocation.is_inward else found

    def plan(self) -> None:
        builder, relocation = self._builder, self._relocation
        cli_chats = dot_directory.moving_cli_chats(relocation)
        if relocation.move_folder:
            self._move_folder()
        for source, target in relocation.pairs:
            workspaces.open_destination(builder, source, target)
        editor = global_editor(builder)
        dot_directory.move_transcripts(builder, self._owners | self._cli_owners(cli_chats))
        links = dot_directory.move_project_files(builder, relocation)
        moved_cli = [
            chat for chat, new in cli_chats if dot_directory.move_cli_chat(builder, chat, new)
        ]
        for source, target in relocation.pairs:
            links |= workspaces.carry_files(builder, source, target)
        home = self._catalog.folders.home
        relinker = Relinker(relocation.path_map(links), self._targets, home)
        by_path = Relinker(relocation.path_map(links, vacated_only=True), self._targets, home)
        for source, target in relocation.pairs:
            workspaces.carry_rows(builder, relinker, source, target)
            self._relink_project_store(by_path if relocation.is_inward else relinker, target)
        staying = multi_root.follow_members(builder, relocation)
        for workspace in staying:
            if workspace.database and workspace.database not in builder.profile.warnings.unreadable:
                workspaces.relink_in_place(builder, relinker, workspace.database)
        if editor and editor.database:
            self._rewrite_chats(editor, editor.database, relinker, staying)
            agents_window.follow_projects(builder, editor, self._owners, relinker)
            agents_window.follow_workspace_lists(editor, relinker)
            editor_state.follow_recent_lists(editor, by_path)
        if user := builder.profile.layout.user_directory:
            editor_state.follow_windows(builder, relocation, by_path, user)
            editor_state.follow_local_history(builder, by_path, user)
        self._describe(moved_cli)

    def _cli_owners(self, cli_chats: list[tuple[Conversation, Location]]) -> dict[str, Workspace]:
        return {chat.id: Workspace("", new) for chat, new in cli_chats}

    def _move_folder(self) -> None:
        native = self._catalog.folders.native
        source, target = native(self._relocation.old), native(self._relocation.new)
        if not (self._builder.may_write(source.parent) and self._builder.may_write(target.parent)):
            raise CursorkitError(
                f"--move-folder would change {source}, which is outside --data. Move the folder "
                "yourself, then migrate."
            )
        self._builder.make_directory(target.parent)
        self._builder.add(Move(source, target, is_project=True))

    def _relink_project_store(self, relinker: Relinker, target: Workspace) -> None:
        folders, location = self._catalog.folders, target.location
        if location is None or target.is_file:
            return
        folder = (
            folders.native(location)
            if self._relocation.move_folder
            else folders.inside_data(location)
        )
        path = folder / PROJECT_STORE if folder else None
        found = self._builder.pending.locate(path) if path else None
        if (
            path
            and found
            and self._builder.first_visit(path)
            and self._builder.may_write_or_note(path, "Chats")
        ):
            try:
                workspaces.relink_in_place(self._builder, relinker, path)
            except UnreadableError as error:
                self._builder.note(f"Left as it is: {error}")

    def _rewrite_chats(
        self, editor: RowEditor, database: Database, relinker: Relinker, staying: list[Workspace]
    ) -> None:
        builder, relocation, chats = self._builder, self._relocation, self._catalog.conversations
        groups = self._catalog.by_workspace()
        in_worktrees = worktree_chats(database, relinker) if self._targets else []
        if in_worktrees:
            builder.note(
                "Some chats use git worktrees. Run `git worktree repair` in "
                f"{self._catalog.display(relocation.new)}."
            )
        members = [chat.id for workspace in staying for chat in groups[workspace.id]]
        chat_ids = with_descendants(self._catalog, [*self._owners, *in_worktrees, *members])
        rewriter = ChatRewriter(editor, database, relinker)
        mentions = MentionCounter(relocation.old, relocation.new, self._catalog.platform)
        for done, chat_id in enumerate(filter(builder.first_visit, chat_ids), 1):
            builder.intent.history_paths += rewriter.rewrite_chat(chat_id, mentions)
            record = chats[chat_id].record
            is_shared_row = record and record.key and families.chat_of(record.key) != chat_id
            if (
                record
                and is_shared_row
                and record.file == database.path
                and builder.first_visit(record)
            ):
                row = database.get(record.table or "", record.key or "")
                if row and (families.chat_of(row.key) not in chat_ids):
                    rewriter.rewrite_row(record.table or "", row)
            builder.profile.progress("Planning", done, len(chat_ids))
        rewriter.rewrite_pending_edits(chat_ids)
        for old_id, target in [*self._targets.items(), *((each.id, each) for each in staying)]:
            if builder.first_visit(("workspace", old_id)):
                rewriter.rename_workspace_keys(old_id, target.id)
        self._unlistable = rewriter.rewrite_headers(chat_ids, self._owners)

    def _describe(self, cli_chats: list[Conversation]) -> None:
        builder, relocation, catalog = self._builder, self._relocation, self._catalog
        intent = builder.intent
        moving = [catalog.conversations[chat_id] for chat_id in self._owners]
        moving += [chat for chat in cli_chats if chat.id not in self._owners]
        moving = [chat for chat in moving if chat.state is not State.DELETED]
        for chat in moving:
            target = self._owners.get(chat.id) or self._targets.get(chat.workspace_id or "")
            listed = chat.id in self._owners and self._is_listed(chat)
            intent.chats.append(
                PlannedChat(
                    chat.id, chat.title, chat.workspace_id, target.id if target else None, listed
                )
            )
        counts = Counter(chat.workspace_id for chat in moving)
        for source, target in relocation.pairs:
            old, new = catalog.display(source.location), catalog.display(target.location)
            intent.moves.append(PlannedMove(old, new, source.id, target.id, counts[source.id]))
            if stale := [each for each in source.pointers if each not in catalog.conversations]:
                builder.note(
                    f"Stale pointer in {old}: a tab names {some(stale)}, but there is no such chat."
                )
        intent.path_pairs.append((relocation.old.uri(), relocation.new.uri()))
        old, new = catalog.display(relocation.old), catalog.display(relocation.new)
        what = count(len(moving), "chat") + (
            " and the folder itself" if relocation.move_folder else ""
        )
        intent.summary.append(
            f"Move {what} from {old} to {new}."
            if old != new
            else f"Move {what} to the folder that is now at {new}."
        )
        for note in relocation.notes:
            builder.note(note)
        self._note_unlisted(moving)

    def _is_listed(self, chat: Conversation) -> bool:
        return chat.attribution in INDEXES and chat.id not in self._unlistable

    def _note_unlisted(self, moving: list[Conversation]) -> None:
        active = [chat for chat in moving if chat.state is State.ACTIVE and not chat.parent_id]
        in_editor = [chat for chat in active if chat.record and chat.record.table]
        if loose := [chat for chat in in_editor if not self._is_listed(chat)]:
            self._builder.note(
                f"No index lists {count(len(loose), 'chat')} of these, before or after. "
                "`cursorkit doctor` says what to do."
            )
        older = [chat for chat in in_editor if chat.attribution is Attribution.WORKSPACE_LIST]
        if older and self._catalog.ruling_index in GLOBAL_INDEXES:
            self._builder.note(
                f"Indexed as before Cursor 3: {count(len(older), 'chat')}. If Cursor does not list "
                "them, run `cursorkit repair --add-headers`."
            )
