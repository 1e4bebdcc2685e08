"""Turns one move into steps, in the order that keeps chats reachable at every moment."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from cursorkit.change.journal import Journal, list_journals
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import PlannedChat, PlannedMove
from cursorkit.change.plan.row_editor import RowEditor
from cursorkit.change.plan.steps import Move
from cursorkit.chats.filter import WITH_CONTENT
from cursorkit.chats.profile import Profile
from cursorkit.edits import workspaces
from cursorkit.edits.moving import dot_directory, editor_state
from cursorkit.edits.moving.chats import ChatRewriter, rewrite_entries
from cursorkit.edits.moving.dot_directory import CliMove
from cursorkit.edits.moving.editor_state import follow_projects
from cursorkit.edits.moving.relocation import Relocation, follow_members, lookups
from cursorkit.edits.workspaces import relink_row
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format import indexes, keys
from cursorkit.format.blobs.cited_files import IMAGES
from cursorkit.format.indexes.editor_state import follow_recent_lists, follow_workspace_lists
from cursorkit.format.indexes.headers import worktree_source
from cursorkit.format.keys import DISK_KV
from cursorkit.format.links import Relinker
from cursorkit.format.model import Attribution, Conversation, State, Workspace
from cursorkit.paths.location import Location, parse_uri
from cursorkit.paths.mapping import MentionCounter, PathMap
from cursorkit.sources.layout import PROJECT_STORE
from cursorkit.sqlite.database import Database
from cursorkit.text.wording import count, first_few


def describe(
    builder: PlanBuilder,
    relocation: Relocation,
    owners: Mapping[str, Workspace],
    cli_moves: Mapping[str, CliMove],
    unlistable: Collection[str],
) -> None:
    """States in the plan where each chat of a move goes, with its summary and notes.

    `owners` gives each editor chat's new workspace. The `unlistable` chats have a damaged header.
    """
    catalog, targets = relocation.catalog, relocation.targets
    chats = [catalog.conversations[chat_id] for chat_id in {**owners, **cli_moves}]
    chats = [chat for chat in chats if chat.state is not State.DELETED]
    movable = [chat for chat in chats if chat.id not in unlistable]
    listed = {chat.id for chat in movable if _is_listed(chat) and chat.id in owners}
    for chat in chats:
        planned = PlannedChat(
            chat.id,
            chat.title,
            chat.workspace_id,
            None,
            chat.id in listed,
            is_damaged=chat.state is State.DAMAGED,
        )
        target = owners.get(chat.id)
        if move := cli_moves.get(chat.id):
            link = move.copy.link
            planned = replace(
                planned,
                old_workspace_id=chat.workspace_id if target else link.workspace_id,
                old_cli_folder=link.source.file.parts[-3],
                cli_folder=move.target.parent.name,
                replaces_cli_copy=move.replaces,
                working_directories=[move.copy.new.display(catalog.platform)],
            )
            target = target or targets.get(link.workspace_id or "")
        planned = replace(planned, workspace_id=(target and target.id) or None)
        _state_once(builder, planned, moves_in_editor=chat.id in owners)
    _describe_workspaces(builder, relocation, movable)
    builder.intent.path_pairs.append((relocation.old.uri(), relocation.new.uri()))
    with_content = sum(chat.state in WITH_CONTENT for chat in movable)  # as `doctor` counts them
    builder.intent.summary.append(_summary(relocation, with_content or len(movable)))
    if relocation.evidence:
        builder.intent.summary.append(f"  {relocation.evidence}")
    for note in relocation.notes:
        builder.note(note)
    for link, note in relocation.stranded.items():
        if builder.pending.exists(link.source.file.parent):  # no other move has taken it
            builder.note(note)
    _note_unlisted(builder, chats, listed)
    if left := unwritten_under(builder, relocation):
        builder.note(left)


def _state_once(builder: PlanBuilder, planned: PlannedChat, *, moves_in_editor: bool) -> None:
    """States a chat's outcome, joined with what another move of the plan has stated of it.

    One move may take the editor's chat, and another its command-line store.
    """
    chats = builder.intent.chats
    if builder.first_visit(("stated", planned.id)):
        chats.append(planned)
        return
    position = [chat.id for chat in chats].index(planned.id)
    earlier = chats[position]
    in_editor = planned if moves_in_editor else earlier
    in_terminal = planned if planned.cli_folder else earlier
    chats[position] = replace(
        in_terminal,
        old_workspace_id=in_editor.old_workspace_id,
        workspace_id=in_editor.workspace_id,
        listed=in_editor.listed,
    )


def unwritten_under(builder: PlanBuilder, relocation: Relocation) -> str | None:
    """Returns a note that names the stores under the old folder which are never written."""
    platform = relocation.catalog.platform
    left = [
        f"{store} {chat.id}"
        for chat in lookups(builder).chats_in_read_only_stores
        for store in chat.read_only_stores
        if chat.location and relocation.old.contains(chat.location, platform)
    ]
    if not left:
        return None
    return f"Left as they are, since cursorkit never writes such stores: {first_few(left)}."


def _is_listed(chat: Conversation) -> bool:
    """Returns True if an index entry is what gives a chat its workspace."""
    return any(link.is_entry and link.attribution is chat.attribution for link in chat.links)


def _summary(relocation: Relocation, chats: int) -> str:
    """Returns the sentence that says how many chats move, from where and to where."""
    old, new = map(relocation.catalog.display, (relocation.old, relocation.new))
    what = count(chats, "chat") + (" and the folder itself" if relocation.move_folder else "")
    if old == new:
        return f"Move {what} to the folder that is now at {new}."
    return f"Move {what} from {old} to {new}."


def _describe_workspaces(
    builder: PlanBuilder, relocation: Relocation, chats: list[Conversation]
) -> None:
    """States each workspace's move in the plan, and notes tabs that name no chat."""
    catalog = relocation.catalog
    counts = Counter(chat.workspace_id for chat in chats)
    for source, target in relocation.pairs:
        old, new = catalog.display(source.location), catalog.display(target.location)
        builder.intent.moves.append(PlannedMove(old, new, source.id, target.id, counts[source.id]))
        if stale := [
            chat_id for chat_id in source.tab_chat_ids if chat_id not in catalog.conversations
        ]:
            builder.note(
                f"Stale pointer in {old}: a tab names {first_few(stale)}, "
                "but there is no such chat."
            )


def _note_unlisted(builder: PlanBuilder, chats: list[Conversation], listed: set[str]) -> None:
    """Notes the moving chats that Cursor may not list, before the move or after it."""
    if builder.intent.command != "migrate":
        return  # a repair goes on to add the entries
    active = [chat for chat in chats if chat.state is State.ACTIVE and not chat.parent_id]
    in_editor = [chat for chat in active if chat.record and chat.record.table]
    if loose := [chat for chat in in_editor if chat.id not in listed]:
        builder.note(
            f"No index lists {count(len(loose), 'chat')} of these, before or after. "
            "`cursorkit doctor` says what to do."
        )
    older = [chat for chat in in_editor if chat.attribution is Attribution.WORKSPACE_LIST]
    if older and builder.profile.catalog.active_index:
        builder.note(
            f"Indexed as before Cursor 3: {count(len(older), 'chat')}. If Cursor does not list "
            "them, run `cursorkit repair --add-headers`."
        )


def relink_former_chats(
    builder: PlanBuilder, editor: RowEditor, relocation: Relocation, links: Mapping[str, str]
) -> None:
    """Relinks the images of chats that were attached elsewhere from a workspace that now moves.

    `links` gives the new name of each place in that workspace's storage. Call it after the moving
    chats are planned.
    """
    sources = (source for source, _ in relocation.pairs)
    old_ids = {
        source.id
        for source in sources
        if source.directory and os.path.isdir(source.directory / IMAGES)
    }
    if not old_ids:
        return
    profile = builder.profile
    journals = (journal for journal in list_journals(profile.layout) if journal.is_readable)
    former = {
        chat.id
        for journal in journals
        for chat in journal.intent.chats
        if chat.old_workspace_id in old_ids
    }
    relinker = Relinker(PathMap([], profile.catalog.platform, storage=dict(links)), {})
    for chat_id in sorted(former & profile.catalog.conversations.keys()):
        if not builder.first_visit(chat_id):
            continue
        for source, _, row, _ in profile.parts.of(profile.catalog.conversations[chat_id]).rows():
            if source.file == editor.path and source.table == DISK_KV:
                value = relink_row(relinker, editor, DISK_KV, row).value
                if value != row.value:
                    editor.rewrite(DISK_KV, row, value, chat=chat_id)


_FOLLOW_THEIR_FILES = (Attribution.PROJECT_STORE, Attribution.CLI_DIRECTORY, Attribution.SDK_AGENT)


def _allow_further_store(builder: PlanBuilder, move: CliMove) -> None:
    """Lets a chat that has stores in several moving folders be found in each new one."""
    chat_id = move.copy.chat.id
    folders = builder.once(f"new folders of {chat_id}", list[str])
    folders.append(move.target.parent.name)
    if len(folders) > 1:
        builder.intent.also_listed[chat_id] = list(folders)


def global_editor(builder: PlanBuilder) -> RowEditor | None:
    """Returns the editor of the global database, if there is one. It must be readable."""
    path = builder.profile.layout.global_database
    workspaces.require_readable(builder, path)
    return builder.rows(path) if path and path.exists() else None


def _worktree_sources(database: Database) -> list[tuple[str, str | None, str | None]]:
    """Returns each chat that works in a git worktree, with its source folder and workspace id."""
    sources = []
    for entry in indexes.global_entries(database):
        root, workspace_id = worktree_source(entry.header)
        if root or workspace_id:
            sources.append((entry.chat_id, root, workspace_id))
    return sources


def plan_relocations(builder: PlanBuilder, relocations: Iterable[Relocation]) -> None:
    """Plans one or more moves: each one's storage, files and chats, then the shared lists once."""
    planners = [_MovePlanner(builder, relocation) for relocation in relocations]
    moving = {old_id for planner in planners for old_id in planner.relocation.targets}
    for planner in planners:
        planner.plan(moving)
    if not planners:
        return
    by_chat = Relinker.union([planner.by_chat for planner in planners])
    by_path = Relinker.union([planner.by_path for planner in planners])
    owners = {chat_id: owner for planner in planners for chat_id, owner in planner.owners.items()}
    unlistable: set[str] = set()
    if editor := global_editor(builder):
        for planner in planners:
            relink_former_chats(builder, editor, planner.relocation, planner.links)
        linked = dict.fromkeys(chat_id for planner in planners for chat_id in planner.linked)
        unlistable = rewrite_entries(editor, by_chat, linked, owners)
        follow_projects(builder, editor, owners, by_chat)
        follow_workspace_lists(editor, by_chat)
        follow_recent_lists(editor, by_path)
    if user := builder.profile.layout.user_directory:
        editor_state.follow_windows(builder, by_path, user)
        editor_state.follow_local_history(builder, by_path, user)
    for planner in planners:
        describe(
            builder,
            planner.relocation,
            planner.loose | planner.owners,
            planner.cli_moves,
            unlistable,
        )


class _MovePlanner:
    """Plans the steps of one move that no other move shares."""

    def __init__(self, builder: PlanBuilder, relocation: Relocation) -> None:
        self._builder = builder
        self.relocation = relocation
        self._catalog = relocation.catalog
        self._targets = relocation.targets
        self.owners = {
            chat.id: target
            for old_id in self._targets
            for chat in lookups(builder).linked[old_id]
            if (target := self._target_of(chat))
        }
        self.cli_moves: dict[str, dot_directory.CliMove] = {}
        self.linked: Collection[str] = ()
        self.loose: dict[str, Workspace] = {}
        self.links: dict[str, str] = {}

    def _target_of(self, chat: Conversation) -> Workspace | None:
        """Returns the workspace that a chat moves to, or None if it does not follow one."""
        if chat.attribution in _FOLLOW_THEIR_FILES or (
            chat.is_outside_editor and not (chat.copies or chat.is_indexed)
        ):
            return None
        if target := self._targets.get(chat.workspace_id or ""):
            return target
        # Listed by both sides, as after another tool copied the directory.
        candidates = (self._targets.get(link.workspace_id or "") for link in chat.links)
        found = next(
            (
                candidate
                for candidate in candidates
                if candidate and candidate.id == chat.workspace_id
            ),
            None,
        )
        return None if self.relocation.is_inward else found

    def plan(self, moving: Collection[str]) -> None:
        """Plans to move the project's folder and files, and to rewrite its rows.

        `moving` has the old ids of all the plan's moves.
        """
        builder, relocation = self._builder, self.relocation
        if relocation.move_folder:
            self._move_folder()
        # Asking for an editor fixes its place in the plan: rows are written before files move.
        for source, target in relocation.pairs:
            workspaces.open_destination(builder, source, target)
        editor = global_editor(builder)
        self.links = self._move_files(moving)
        by_chat, by_path = self._relinkers(self.links)
        self.by_chat, self.by_path = by_chat, by_path
        for source, target in relocation.pairs:
            workspaces.carry_rows(builder, by_chat, source, target)
            self._relink_project_store(by_path if relocation.is_inward else by_chat, target)
        staying = self._follow_members(by_chat)
        if editor and editor.database:
            self._rewrite_chats(editor, editor.database, by_chat, staying)

    def _move_folder(self) -> None:
        """Plans to rename the project's folder itself, for `--move-folder`."""
        native = self._catalog.folders.native
        source, target = native(self.relocation.old), native(self.relocation.new)
        if not (self._builder.may_write(source.parent) and self._builder.may_write(target.parent)):
            raise CursorkitError(
                f"--move-folder would change {source}, which is outside --data. Move the folder "
                "yourself, then migrate."
            )
        self._builder.make_directory(target.parent)
        self._builder.add(Move(source, target, is_project=True))

    def _move_files(self, moving: Collection[str]) -> dict[str, str]:
        """Plans to move the stores, transcripts and images of the chats that move.

        Returns the new name of each place in Cursor's directories that a chat may link to.
        """
        builder, relocation = self._builder, self.relocation
        cli_chats = dot_directory.moving_cli_chats(builder, relocation, moving)
        for copy in cli_chats:
            if move := dot_directory.move_cli_chat(builder, copy):
                self.cli_moves[copy.chat.id] = move
                _allow_further_store(builder, move)
        cli_owners = {}
        for chat_id, move in self.cli_moves.items():
            chat = move.copy.chat
            # The transcript of an editor's chat follows that chat, whichever move takes it.
            if chat.is_outside_editor or chat.workspace_id not in moving:
                cli_owners[chat_id] = Workspace("", move.copy.new)
        self.loose = dot_directory.loose_transcripts(builder, relocation)
        dot_directory.move_copies(builder, self.owners | cli_owners | self.loose)
        links = dot_directory.move_project_files(builder, relocation)
        for source, target in relocation.pairs:
            links |= workspaces.carry_files(builder, source, target)
        return links

    def _relinkers(self, links: dict[str, str]) -> tuple[Relinker, Relinker]:
        """Returns two relinkers: for the moving chats, and for what is tied only to a path."""
        relocation, home = self.relocation, self._catalog.folders.home
        vacated = relocation.path_map(links, vacated_only=True)
        # A workspace file that is still there keeps its id.
        retired = {
            source.id: target
            for source, target in relocation.pairs
            if not (source.is_file and source.location) or vacated.location(source.location)
        }
        by_chat = Relinker(relocation.path_map(links), self._targets, home)
        return by_chat, Relinker(vacated, retired, home)

    def _relink_project_store(self, relinker: Relinker, target: Workspace) -> None:
        """Plans to rewrite the links in the project's own `.cursor/state.vscdb`, if any."""
        builder, folders = self._builder, self._catalog.folders
        if target.location is None or target.is_file:
            return
        find = folders.native if self.relocation.move_folder else folders.inside_data
        folder = find(target.location)
        if folder is None and folders.is_local and not target.location.is_remote:
            folder = folders.native(target.location)  # to say that it is left alone
        if folder is None:
            return
        path = folder / PROJECT_STORE
        found = builder.pending.locate(path)
        if found is None:
            return
        if builder.first_visit(path) and builder.may_write_or_note(path, "Chats"):
            try:
                problems = builder.profile.reader.open(found).integrity_problems(deep=False)
            except UnreadableError as error:
                builder.note(f"Left as it is: {error}")
                return
            if problems:
                builder.note(f"Left as it is: {found} is damaged. See `cursorkit recover`.")
            else:
                workspaces.relink_in_place(builder, relinker, path)

    def _follow_members(self, relinker: Relinker) -> list[Workspace]:
        """Relinks and returns the multi-root workspaces that stay while a member moves."""
        staying = follow_members(self._builder, self.relocation)
        unreadable = self._builder.profile.warnings.unreadable
        for workspace in staying:
            if workspace.database and workspace.database not in unreadable:
                workspaces.relink_in_place(self._builder, relinker, workspace.database)
        return staying

    def _rewrite_chats(
        self, editor: RowEditor, database: Database, relinker: Relinker, staying: list[Workspace]
    ) -> None:
        """Plans to rewrite the links in each affected chat, and the keys with a workspace id."""
        builder, relocation = self._builder, self.relocation
        chat_ids = self._linked_chats(database, relinker, staying)
        self.linked = chat_ids
        rewriter = ChatRewriter(editor, database, relinker, builder.profile.parts, chat_ids)
        mentions = MentionCounter(relocation.old, relocation.new, self._catalog.platform)
        targets = self._targets | {workspace.id: workspace for workspace in staying}
        new_ids = {
            old: new.id for old, new in targets.items() if builder.first_visit(("workspace", old))
        }
        rewriter.find_pending_edits(new_ids)
        chats = [
            self._catalog.conversations[name] for name in filter(builder.first_visit, chat_ids)
        ]
        rewriter.look_ahead(chats, mentions)
        for done, chat in enumerate(chats, 1):
            builder.intent.history_paths += rewriter.rewrite_chat(chat, mentions)
            self._rewrite_shared_record(rewriter, database, chat.id, chat_ids)
            builder.profile.progress("Planning", done, len(chat_ids))
        rewriter.rewrite_other_pending_edits()
        for old_id, new_id in new_ids.items():
            rewriter.rename_workspace_keys(old_id, new_id)

    def _linked_chats(
        self, database: Database, relinker: Relinker, staying: list[Workspace]
    ) -> Collection[str]:
        """Returns the ids of the chats that move, and of those that stay but use the folder."""
        sources = self._builder.once("worktrees", partial(_worktree_sources, database))
        in_worktrees = [
            chat_id
            for chat_id, root, source_id in sources
            if self._targets
            and (source_id in relinker.workspaces or (root and relinker.paths.text(root) != root))
        ]
        if in_worktrees:
            self._builder.note(
                "Some chats use git worktrees. Run `git worktree repair` in "
                f"{self._catalog.display(self.relocation.new)}."
            )
        groups = self._catalog.by_workspace
        members = [chat.id for workspace in staying for chat in groups[workspace.id]]
        return self._catalog.with_subagents([*self.owners, *in_worktrees, *members])

    def _rewrite_shared_record(
        self, rewriter: ChatRewriter, database: Database, chat_id: str, chat_ids: Collection[str]
    ) -> None:
        """Relinks the row with a chat's record, if that row is not named after the chat."""
        record = self._catalog.conversations[chat_id].record
        if not (record and record.table and record.key and record.file == database.path):
            return
        if keys.chat_of(record.key) in chat_ids or not self._builder.first_visit(record):
            return
        if row := database.get(record.table, record.key):
            rewriter.rewrite_row(record.table, row)


def already_migrated(journal: Journal) -> str:
    """Returns the message that an earlier operation has made this same move."""
    return f"Nothing to do: already migrated, by operation {journal.id}."


def earlier_run(profile: Profile, old: Location | None, new: Location) -> Journal | None:
    """Returns the operation that made this same move, if its result still stands.

    With no `old`, a move from any folder counts.
    """
    catalog = profile.catalog
    is_respelling = old is not None and old.key(catalog.platform) == new.key(catalog.platform)

    def is_same(uri: str, location: Location | None) -> bool:
        """Returns True if a journalled URI names this location. No location matches any."""
        stored = parse_uri(uri)
        if location is None or stored is None or is_respelling:
            return location in (None, stored)
        return stored.key(catalog.platform) == location.key(catalog.platform)

    for journal in reversed(list_journals(profile.layout)):
        if journal.is_in_effect and journal.is_readable:
            intent = journal.intent
            if any(
                is_same(from_uri, old) and is_same(to_uri, new)
                for from_uri, to_uri in intent.path_pairs
            ):
                known = [move.new_id in catalog.workspaces for move in intent.moves]
                return journal if all(known) else None
            if any(
                is_same(from_uri, new) and from_uri != to_uri
                for from_uri, to_uri in intent.path_pairs
            ):
                return None  # the chats have left `new` again
    return None
