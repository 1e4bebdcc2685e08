"""Plans `prune --no-archive`, which erases the chosen chats from every file of Cursor's.

A backup here is one of the `.backup` and `.corrupted` files that Cursor leaves beside a database.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cursorkit.archives.reading import open_archive
from cursorkit.change.apply.compacting import can_rebuild
from cursorkit.change.journal import Journal, list_journals
from cursorkit.change.memory import recall
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.state_directory import kept_directory
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References
from cursorkit.chats.scan import SEARCH_INDEX_TEXT, stored_texts
from cursorkit.chats.space import is_leftover
from cursorkit.commands.prune.choosing import PruneChoice
from cursorkit.commands.prune.removal import Remover
from cursorkit.commands.prune.traces import (
    ChatTraces,
    destroy_cited_files,
    forget_in_editor_state,
    forget_plans,
    obstacle_to_cleaning,
    secrets_in_blob,
    untrack_chats,
)
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError, explain_os_error
from cursorkit.format.configuration.secret_members import printable_key
from cursorkit.format.messages.renumbering import fork_origin, forked_from, lineage
from cursorkit.format.model import Conversation, Source, State
from cursorkit.reporting import Warnings
from cursorkit.sources.archive import MARKER
from cursorkit.sources.layout import DATABASE_NAME, all_backup_files, ruined_files
from cursorkit.system.files import SIDECARS, list_directory, walk
from cursorkit.text.wording import command_line, count, first_few


@dataclass(frozen=True)
class Destruction:
    """Names the chats that a plan destroys in the live data."""

    chat_ids: set[str]
    """The chats that the user chose, with their subagents."""
    leftover_ids: set[str]
    """The deleted chats whose remains are destroyed. A backup that has one intact keeps it."""


class BackupCleaner:
    """Plans erasing the destroyed chats from Cursor's backups of its databases."""

    def __init__(self, builder: PlanBuilder, destruction: Destruction) -> None:
        self._builder = builder
        self._destruction = destruction
        self._readable_backups: dict[Path, Profile] = {}
        self._unreadable_backups: dict[Path, str] = {}
        self._destroyed_blobs: set[bytes] = set()
        profile = builder.profile
        for path in all_backup_files(profile.layout):
            backup = profile.of_file(path)
            try:
                if backup.catalog and not backup.warnings.unreadable:
                    self._readable_backups[path] = backup
                else:
                    causes = backup.warnings.unreadable.values()
                    self._unreadable_backups[path] = next(iter(causes))
            except DataChangedError:
                raise
            except CursorkitError as error:
                self._unreadable_backups[path] = str(error)
        for path in ruined_files(profile.layout):
            self._unreadable_backups[path] = f"{path} is a ruined database, which repair has kept."

    def add_traces(self, traces: ChatTraces) -> None:
        """Adds the backups' versions of the chats to `traces`.

        A backup may have messages that the live chat no longer has.
        """
        for backup in self._readable_backups.values():
            for chat in self._chats_to_destroy_in(backup):
                traces.add(backup, chat)
                traces.add_cited_parts(backup, chat, self._builder.profile)

    def _chats_to_destroy_in(self, backup: Profile) -> list[Conversation]:
        """Returns a backup's versions of the destroyed chats, less the subagents still needed."""
        catalog = backup.catalog
        destroyed_ids = self._destruction.chat_ids
        chosen = catalog.with_families(destroyed_ids & catalog.conversations.keys())
        live = self._builder.profile.catalog
        subagent_ids = {
            child.id for chat_id in destroyed_ids for child in live.children_of(chat_id)
        }
        top_level_ids = destroyed_ids - subagent_ids
        # A chat that only the backup has may share a subagent, too.
        staying_ids = catalog.needed_by_others(chosen) - top_level_ids
        staying_ids |= live.conversations.keys() - destroyed_ids
        deleted_ids = self._destruction.leftover_ids & catalog.conversations.keys()
        chat_ids = chosen.keys() - staying_ids
        chat_ids |= {chat_id for chat_id in deleted_ids if is_leftover(backup, chat_id)}
        return [catalog.conversations[chat_id] for chat_id in sorted(chat_ids)]

    def clean(self, traces: ChatTraces, blobs: set[bytes]) -> None:
        """Plans cleaning each backup that can be cleaned, and reports the others as uncleaned.

        `blobs` are the digests of the blobs that are removed from the live database.
        """
        self._destroyed_blobs = blobs
        uncleaned = self._builder.intent.uncleaned
        for path, cause in self._unreadable_backups.items():
            try:
                if traces.are_in_database(path):
                    uncleaned.append(f"{cause} Delete it, unless it holds lost chats.")
            except OSError as error:
                uncleaned.append(explain_os_error(error, path))
        for path, backup in self._readable_backups.items():
            self._note_intact_chats(path, backup)
            try:
                obstacle = self._clean_backup(path, backup, traces)
            except UnreadableError as error:
                obstacle = f"{error} Delete it, unless it holds lost chats."
            if obstacle:
                uncleaned.append(obstacle)

    def _note_intact_chats(self, path: Path, backup: Profile) -> None:
        """Adds a note if a backup still has intact versions of chats that were later deleted."""
        deleted_ids = self._destruction.leftover_ids & backup.catalog.conversations.keys()
        intact_ids = [
            chat_id
            for chat_id in sorted(deleted_ids)
            if backup.catalog.conversations[chat_id].has_messages
            and not is_leftover(backup, chat_id)
        ]
        if intact_ids:
            short_ids = first_few(chat_id[:8] for chat_id in intact_ids)
            self._builder.note(
                f"{path} keeps {count(len(intact_ids), 'chat')} from before they were deleted "
                f"({short_ids}). Name one with --chat to destroy it there."
            )

    def _clean_backup(self, path: Path, backup: Profile, traces: ChatTraces) -> str | None:
        """Plans erasing the chats from one backup. Returns why some text stays, if any does."""
        builder = self._builder
        destruction = self._destruction
        chats = self._chats_to_destroy_in(backup)
        database = backup.global_database
        is_of_their_workspace = path.parent.name in traces.workspace_ids
        may_have_blobs = bool(database and self._destroyed_blobs)
        if not (chats or is_of_their_workspace or may_have_blobs or traces.are_in_database(path)):
            return None
        if cause := obstacle_to_cleaning(builder, path):
            return cause
        if not can_rebuild(builder.profile.reader.open(path)):
            return f"{path} has a kind of table that cursorkit can't copy."
        chat_ids = {chat.id for chat in chats}
        remover = Remover(builder, backup)
        references = References(backup, database) if database else None
        destroyed_ids = destruction.chat_ids | destruction.leftover_ids
        uncatalogued_ids = destroyed_ids - backup.catalog.conversations.keys()
        orphan_ids = uncatalogued_ids & references.chat_ids if references else set()
        remover.remove_chats(chats, orphan_ids)
        forget_plans(builder, backup, remover, chat_ids)
        if is_of_their_workspace or database:
            forget_in_editor_state(builder, remover, path, traces)
        remover.changed_databases.add(path)  # even with no row removed, free pages may hold text
        doubt = None
        if references:
            doubt = self._remove_blobs(references, remover, chat_ids | orphan_ids, traces)
        remover.rebuild_other_databases()
        if doubt:
            return f"{path} keeps their agent memory, since what this uses can't be seen: {doubt}."
        return None

    def _remove_blobs(
        self,
        references: References,
        remover: Remover,
        chat_ids: Collection[str],
        traces: ChatTraces,
    ) -> str | None:
        """Plans removing the chats' blobs from a backup, or returns why that is not safe."""
        kept, doubt = references.kept_without(chat_ids)
        if doubt:
            return doubt
        cited_by_chats = references.reached_by(chat_ids)
        unneeded = {
            number
            for number, digest in enumerate(references.digests)
            if number not in kept
            and (
                number in cited_by_chats
                or digest in self._destroyed_blobs
                or traces.are_in_blob(references.database, digest)
            )
        }
        removed = references.with_those_citing(unneeded, kept)
        remover.remove_blobs([references.digests[number] for number in sorted(removed)])
        return None


def note_what_stays(builder: PlanBuilder, traces: ChatTraces) -> None:
    """Reports in the plan each place where the destroyed chats' text or secrets remain.

    Call it once everything else is planned.
    """
    profile = builder.profile
    chat_ids = traces.chat_ids
    if copies := _remaining_copies(profile, chat_ids):
        builder.note(f"Copies stay, with the same text: {first_few(copies)}.")
    if traces.secrets:
        places = list(dict.fromkeys(_places_with_secrets(builder, traces)))
        if places:
            builder.note(
                f"A secret of theirs also stands in {first_few(places, 6)}, which this leaves."
            )
    layout = profile.layout
    for path in (*layout.settings_databases(profile.warnings), *layout.agent_host_stores()):
        with suppress(OSError):
            if traces.text_is_in_database(path):
                builder.intent.uncleaned.append(
                    f"{path} has some of their text, and cursorkit never writes that file."
                )
    journals = _journals_with_chats(profile, chat_ids)
    for journal in journals:
        builder.note(f"The journal {journal.directory} still holds some of them.")
    copy_paths = list(_archives_and_import_sources(profile, journals))
    copy_paths += _database_copies_with_traces(profile, traces)
    copy_paths += [
        Path(name)
        for name, chats in recall(layout, profile.warnings).archives.items()
        if not chat_ids.isdisjoint(chats)
    ]
    for path in dict.fromkeys(copy_paths):
        if note := _describe_copy(path, chat_ids):
            builder.note(note)
    builder.note(
        "Snapshots, archives and exports that you made, file history and the disk's own free "
        "space are not touched. Revoke any key that was leaked."
    )


def _describe_copy(path: Path, chat_ids: set[str]) -> str | None:
    """Says that a copy still holds destroyed chats, and for an archive how to remove them there.

    Returns None for an archive that no longer has any of them.
    """
    if not os.path.lexists(path):
        return f"The archive {path}, which is not there now, had some of them."
    if not os.path.isfile(path / MARKER):
        return f"The copy {path} still holds some of them."
    try:
        with open_archive(path) as archive:
            held = sorted(archive.chat_ids() & chat_ids)
    except CursorkitError as error:
        return f"The archive {path} may still hold some of them, and can't be read: {error}"
    flags = [word for chat_id in held for word in ("--chat", chat_id)]
    command = command_line("prune", *flags, "--in-archive", path)
    advice = f"The copy {path} still holds some of them. To destroy them there: {command}"
    return advice if held else None


def _remaining_copies(profile: Profile, chat_ids: set[str]) -> list[str]:
    """Returns the ids of the remaining chats that are forks or imported copies of these chats."""
    origins = set(map(fork_origin, chat_ids))
    lineages = set(map(lineage, chat_ids))
    staying_ids = (
        chat.id
        for chat in profile.catalog.conversations.values()
        if chat.state is not State.DELETED and chat.id not in chat_ids
    )
    return [
        chat_id
        for chat_id in staying_ids
        if forked_from(chat_id) in origins or lineage(chat_id) in lineages
    ]


def _places_with_secrets(builder: PlanBuilder, traces: ChatTraces) -> Iterator[str]:
    """Yields the name of each remaining chat, row or file that holds a destroyed chat's secret."""
    leaving_keys = builder.rows_so_far().leaving
    for kind, source, chat_id, value in stored_texts(builder.profile, "Looking for their secrets"):
        leaves_search_index = kind == SEARCH_INDEX_TEXT and chat_id in traces.chat_ids
        if leaves_search_index or source.key in leaving_keys.get(
            (source.file, source.table or ""), ()
        ):
            continue
        if not (traces.secrets.are_in(value) and builder.pending.exists(source.file)):
            continue
        if source.key is None:
            yield str(source.file)
        elif chat_id:
            yield f"chat {chat_id}"
        else:
            yield str(Source(source.file, source.table, printable_key(source.key)))


def _journals_with_chats(profile: Profile, chat_ids: set[str]) -> list[Journal]:
    """Returns the journals of earlier operations on these chats, other than destructions."""
    readable = (journal for journal in list_journals(profile.layout) if journal.is_readable)
    return [
        journal
        for journal in readable
        if not journal.intent.is_final and any(chat.id in chat_ids for chat in journal.intent.chats)
    ]


def _archives_and_import_sources(profile: Profile, journals: list[Journal]) -> Iterator[Path]:
    """Yields the existing paths that these operations archived chats to, or imported them from."""
    cleaned_backups = all_backup_files(profile.layout)
    for journal in journals:
        intent = journal.intent
        name = intent.archive
        if not name and intent.command == "import":
            name = intent.arguments[0]
        if name and os.path.exists(name) and Path(name) not in cleaned_backups:
            yield Path(name)


def _database_copies_with_traces(profile: Profile, traces: ChatTraces) -> Iterator[Path]:
    """Yields the copies of databases that are not Cursor's own and hold traces of the chats.

    It looks at what cursorkit kept of backups, and at copies left beside the global database.
    """
    layout = profile.layout
    paths = list_directory(kept_directory(layout), Warnings())
    if database := layout.global_database:
        siblings = list_directory(database.parent, Warnings())
        cursors_own = {database, *all_backup_files(layout), *ruined_files(layout)}
        paths += [file for file in siblings if ".vscdb" in file.name and file not in cursors_own]
    for path in paths:
        if path.is_dir():
            files = [file for file in walk(path, Warnings()) if file.name == DATABASE_NAME]
        else:
            files = [path]
        databases = (file for file in files if file.is_file() and not file.name.endswith(SIDECARS))
        with suppress(OSError):
            if any(map(traces.are_in_database, databases)):
                yield path


def destroy_everywhere(
    builder: PlanBuilder, references: References, remover: Remover, choice: PruneChoice
) -> None:
    """Plans erasing the chosen chats from blobs, editor state, cited files, tracking and backups.

    `remover` must already have planned the removal of the chats' own rows. The unreferenced blobs
    that hold their text are added to `choice.blobs`.
    """
    profile = builder.profile
    traces = ChatTraces()
    chosen_ids = {chat.id for chat in choice.chats}
    backups = BackupCleaner(builder, Destruction(chosen_ids, choice.chat_ids - chosen_ids))
    for chat in choice.all_chats:
        traces.add(profile, chat)
    backups.add_traces(traces)
    traces.spare_prompts_of_others(profile)
    _add_unreferenced_blobs(builder, references, choice, traces)
    digests = [references.digests[number] for number in sorted(choice.blobs)]
    remover.remove_blobs(digests)
    _forget_in_live_databases(builder, remover, traces)
    destroy_cited_files(builder, remover, traces, choice.chat_ids)
    untrack_chats(builder, traces)
    backups.clean(traces, set(digests))
    note_what_stays(builder, traces)


def _add_unreferenced_blobs(
    builder: PlanBuilder, references: References, choice: PruneChoice, traces: ChatTraces
) -> None:
    """Adds to `choice` the unreferenced blobs that hold the chats' text, and notes the others."""
    database = references.database
    digests = references.digests
    if choice.doubt:
        builder.intent.uncleaned.append(
            f"{database.path} keeps their agent memory, and with it much of their text."
        )
        return
    unreferenced = set(range(len(digests))) - choice.kept_blobs - choice.blobs
    traced = {number for number in unreferenced if digests[number] in traces.blobs}
    traced |= {
        number for number in unreferenced - traced if traces.are_in_blob(database, digests[number])
    }
    choice.blobs = references.with_those_citing(choice.blobs | traced, choice.kept_blobs)
    # The others may be of messages that Cursor deleted, or all that is left of another chat.
    remaining = unreferenced - choice.blobs
    if not remaining:
        return
    kinds_per_blob = [secrets_in_blob(database, digests[number]) for number in remaining]
    with_secrets = [kinds for kinds in kinds_per_blob if kinds]
    secrets_clause = ""
    if with_secrets:
        all_kinds = sorted(set().union(*with_secrets))
        secrets_clause = f", {len(with_secrets):,} with a secret ({first_few(all_kinds)})"
    pieces = count(len(remaining), "unused piece of agent memory", "unused pieces of agent memory")
    builder.note(
        f"What Cursor deleted earlier may stay in {pieces}{secrets_clause}. "
        "Add --unreferenced to destroy those too."
    )


def _forget_in_live_databases(builder: PlanBuilder, remover: Remover, traces: ChatTraces) -> None:
    """Plans removing the chats' prompts and settings from the global and workspace databases."""
    profile = builder.profile
    workspaces = filter(None, map(profile.catalog.workspaces.get, sorted(traces.workspace_ids)))
    workspace_databases = (workspace.database for workspace in workspaces)
    for database in (profile.layout.global_database, *workspace_databases):
        if database is None:
            continue
        if cause := profile.warnings.unreadable.get(database):
            builder.intent.uncleaned.append(cause)
        else:
            forget_in_editor_state(builder, remover, database, traces)
