"""Plans `prune --no-archive`, which follows the chosen chats into every file of Cursor's."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.apply.compacting import can_rebuild
from cursorkit.change.journal import Journal, list_journals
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
from cursorkit.sources.layout import DATABASE_NAME, spare_files
from cursorkit.system.files import SIDECARS, list_directory, walk
from cursorkit.text.wording import count, some


@dataclass(frozen=True)
class Destruction:
    """What a plan destroys in the live data."""

    chat_ids: set[str]
    """The chats that the user chose, with their subagents."""
    leftover_ids: set[str]
    """Deleted chats whose remains go. A backup that has one whole keeps it."""


class BackupCleaner:
    def __init__(self, builder: PlanBuilder, destruction: Destruction) -> None:
        self._builder, self._destruction = builder, destruction
        self._readable: dict[Path, Profile] = {}
        self._unreadable: dict[Path, str] = {}
        self._blobs: set[bytes] = set()
        profile = builder.profile
        for path in spare_files(profile.layout):
            spare = profile.of_file(path)
            try:
                if spare.catalog and not spare.warnings.unreadable:
                    self._readable[path] = spare
                else:
                    self._unreadable[path] = next(iter(spare.warnings.unreadable.values()))
            except DataChangedError:
                raise
            except CursorkitError as error:
                self._unreadable[path] = str(error)

    def add_traces(self, traces: ChatTraces) -> None:
        """A backup may have messages that the live chat no longer has."""
        for spare in self._readable.values():
            for chat in self._chats_in(spare):
                traces.add(spare, chat)
                traces.add_cited_parts(spare, chat, self._builder.profile)

    def _chats_in(self, spare: Profile) -> list[Conversation]:
        catalog, destruction = spare.catalog, self._destruction
        chosen = catalog.with_families(destruction.chat_ids & catalog.conversations.keys())
        live = self._builder.profile.catalog
        subagents = {child.id for each in destruction.chat_ids for child in live.children_of(each)}
        # A chat that only the backup has may share a subagent, too.
        staying = catalog.needed_by_others(chosen) - (destruction.chat_ids - subagents)
        staying |= live.conversations.keys() - destruction.chat_ids
        leftovers = destruction.leftover_ids & catalog.conversations.keys()
        chat_ids = (chosen.keys() - staying) | {
            each for each in leftovers if is_leftover(spare, each)
        }
        return [catalog.conversations[each] for each in sorted(chat_ids)]

    def clean(self, traces: ChatTraces, blobs: set[bytes]) -> None:
        """Plans what can be cleaned, and names the rest. `blobs` go from the live database."""
        self._blobs = blobs
        uncleaned = self._builder.intent.uncleaned
        for path, cause in self._unreadable.items():
            try:
                if traces.are_in_database(path):
                    uncleaned.append(f"{cause} Delete it, unless it holds lost chats.")
            except OSError as error:
                uncleaned.append(explain_os_error(error, path))
        for path, spare in self._readable.items():
            self._note_living(path, spare)
            try:
                obstacle = self._clean_one(path, spare, traces)
            except UnreadableError as error:
                obstacle = f"{error} Delete it, unless it holds lost chats."
            if obstacle:
                uncleaned.append(obstacle)

    def _note_living(self, path: Path, spare: Profile) -> None:
        known = self._destruction.leftover_ids & spare.catalog.conversations.keys()
        living = [
            each
            for each in sorted(known)
            if spare.catalog.conversations[each].has_messages and not is_leftover(spare, each)
        ]
        if living:
            self._builder.note(
                f"{path} keeps {count(len(living), 'chat')} from before they were deleted "
                f"({some(each[:8] for each in living)}). Name one with --chat to destroy it there."
            )

    def _clean_one(self, path: Path, spare: Profile, traces: ChatTraces) -> str | None:
        """Returns why some of the chats' text stays in the file, if it does."""
        builder, destruction, chats = self._builder, self._destruction, self._chats_in(spare)
        database = spare.global_database
        is_theirs = path.parent.name in traces.workspace_ids
        has_blobs = bool(database and self._blobs)
        if not (chats or is_theirs or has_blobs or traces.are_in_database(path)):
            return None
        if cause := obstacle_to_cleaning(builder, path):
            return cause
        if not can_rebuild(builder.profile.reader.open(path)):
            return f"{path} has a kind of table that cursorkit can't copy."
        chat_ids, remover = {chat.id for chat in chats}, Remover(builder, spare)
        references = References(spare, database) if database else None
        absent = (
            destruction.chat_ids | destruction.leftover_ids
        ) - spare.catalog.conversations.keys()
        strays = absent & references.chat_ids if references else set()
        remover.remove_chats(chats, strays)
        forget_plans(builder, spare, remover, chat_ids)
        if is_theirs or database:
            forget_in_editor_state(builder, remover, path, traces)
        remover.databases.add(path)  # for what its free pages hold
        doubt = references and self._remove_blobs(references, remover, chat_ids | strays, traces)
        remover.rebuild_other_databases()
        return (
            f"{path} keeps their blobs, since what this cites can't be seen: {doubt}."
            if doubt
            else None
        )

    def _remove_blobs(
        self,
        references: References,
        remover: Remover,
        chat_ids: Collection[str],
        traces: ChatTraces,
    ) -> str | None:
        """Returns why it is not safe, if it is not."""
        kept, doubt = references.kept_without(chat_ids)
        if doubt:
            return doubt
        own = references.reached_by(chat_ids)
        found = {
            number
            for number, digest in enumerate(references.digests)
            if number not in kept
            and (
                number in own
                or digest in self._blobs
                or traces.are_in_blob(references.database, digest)
            )
        }
        remover.remove_blobs(
            [references.digests[n] for n in sorted(references.with_those_citing(found, kept))]
        )
        return None


def note_what_stays(builder: PlanBuilder, traces: ChatTraces) -> None:
    """Call it once all else is planned."""
    profile, chat_ids = builder.profile, traces.chat_ids
    if copies := _copies(profile, chat_ids):
        builder.note(f"Copies stay, with the same text: {some(copies)}.")
    if traces.secrets and (places := list(dict.fromkeys(_with_secrets(builder, traces)))):
        builder.note(f"A secret of theirs also stands in {some(places, 6)}, which this leaves.")
    layout = profile.layout
    for path in (*layout.settings_databases(profile.warnings), *layout.agent_host_stores()):
        with suppress(OSError):
            if traces.text_is_in_database(path):
                builder.intent.uncleaned.append(
                    f"{path} has some of their text, and cursorkit never writes that file."
                )
    journals = _naming_journals(profile, chat_ids)
    for journal in journals:
        builder.note(f"The journal {journal.directory} still holds some of them.")
    for path in dict.fromkeys([*_sources(profile, journals), *_other_copies(profile, traces)]):
        builder.note(f"The copy {path} still holds some of them.")
    builder.note(
        "Snapshots, archives and exports that you made, file history and the disk's own free "
        "space are not touched. Revoke any key that was leaked."
    )


def _copies(profile: Profile, chat_ids: set[str]) -> list[str]:
    origins, lineages = set(map(fork_origin, chat_ids)), set(map(lineage, chat_ids))
    chats = profile.catalog.conversations.values()
    staying = (c.id for c in chats if c.state is not State.DELETED and c.id not in chat_ids)
    return [each for each in staying if forked_from(each) in origins or lineage(each) in lineages]


def _with_secrets(builder: PlanBuilder, traces: ChatTraces) -> Iterator[str]:
    """Names each row or file that stays and holds a secret of the destroyed chats."""
    leaving = builder.rows_so_far().leaving
    for kind, source, chat_id, value in stored_texts(builder.profile, "Looking for their secrets"):
        is_unindexed = kind == SEARCH_INDEX_TEXT and chat_id in traces.chat_ids
        if is_unindexed or source.key in leaving.get((source.file, source.table or ""), ()):
            continue
        if not (traces.secrets.are_in(value) and builder.pending.exists(source.file)):
            continue
        if source.key is None:
            yield str(source.file)
        elif chat_id:
            yield f"chat {chat_id}"
        else:
            yield str(Source(source.file, source.table, printable_key(source.key)))


def _naming_journals(profile: Profile, chat_ids: set[str]) -> list[Journal]:
    readable = (journal for journal in list_journals(profile.layout) if journal.is_readable)
    return [
        journal
        for journal in readable
        if not journal.intent.is_final and any(chat.id in chat_ids for chat in journal.intent.chats)
    ]


def _sources(profile: Profile, journals: list[Journal]) -> Iterator[Path]:
    """Yields those that an earlier operation archived the chats to, or brought them from."""
    cleaned = spare_files(profile.layout)
    for intent in (journal.intent for journal in journals):
        name = intent.archive or (intent.command == "import" and intent.arguments[0])
        if name and os.path.exists(name) and Path(name) not in cleaned:
            yield Path(name)


def _other_copies(profile: Profile, traces: ChatTraces) -> Iterator[Path]:
    """Yields what we kept of a backup, and copies that someone made beside the global database."""
    layout = profile.layout
    files = list_directory(kept_directory(layout), Warnings())
    if database := layout.global_database:
        beside = list_directory(database.parent, Warnings())
        cursors_own = {database, *spare_files(layout)}
        files += [file for file in beside if ".vscdb" in file.name and file not in cursors_own]
    for path in files:
        inside = (
            [each for each in walk(path, Warnings()) if each.name == DATABASE_NAME]
            if path.is_dir()
            else [path]
        )
        databases = (each for each in inside if each.is_file() and not each.name.endswith(SIDECARS))
        with suppress(OSError):
            if any(map(traces.are_in_database, databases)):
                yield path


def destroy_everywhere(
    builder: PlanBuilder, references: References, remover: Remover, choice: PruneChoice
) -> None:
    """Goes on from a `remover` that has planned the chats' own rows. Adds to the choice's blobs."""
    profile, traces = builder.profile, ChatTraces()
    chosen_ids = {chat.id for chat in choice.chats}
    backups = BackupCleaner(builder, Destruction(chosen_ids, choice.chat_ids - chosen_ids))
    for chat in choice.all_chats:
        traces.add(profile, chat)
    backups.add_traces(traces)
    traces.spare_prompts_of_others(profile)
    _add_loose_blobs(builder, references, choice, traces)
    digests = [references.digests[number] for number in sorted(choice.blobs)]
    remover.remove_blobs(digests)
    _forget_in_editor_state(builder, remover, traces)
    destroy_cited_files(builder, remover, traces, choice.chat_ids)
    untrack_chats(builder, traces)
    backups.clean(traces, set(digests))
    note_what_stays(builder, traces)


def _add_loose_blobs(
    builder: PlanBuilder, references: References, choice: PruneChoice, traces: ChatTraces
) -> None:
    """Adds the unreferenced blobs that hold the chats' text, and counts the others in a note."""
    database, digests = references.database, references.digests
    if choice.doubt:
        builder.intent.uncleaned.append(
            f"{database.path} keeps their blobs, and with them much of their text."
        )
        return
    loose = set(range(len(digests))) - choice.kept_blobs - choice.blobs
    found = {number for number in loose if digests[number] in traces.blobs}
    found |= {number for number in loose - found if traces.are_in_blob(database, digests[number])}
    choice.blobs = references.with_those_citing(choice.blobs | found, choice.kept_blobs)
    # They may be of messages that Cursor deleted, or all that is left of another chat.
    kinds = [secrets_in_blob(database, digests[number]) for number in loose - choice.blobs]
    if kinds:
        holding = ""
        if any(kinds):
            holding = (
                f", {sum(map(bool, kinds)):,} with a secret ({some(sorted(set().union(*kinds)))})"
            )
        builder.note(
            f"What Cursor deleted earlier may stay in {count(len(kinds), 'unreferenced blob')}"
            f"{holding}. Add --unreferenced to destroy those too."
        )


def _forget_in_editor_state(builder: PlanBuilder, remover: Remover, traces: ChatTraces) -> None:
    profile = builder.profile
    workspaces = filter(None, map(profile.catalog.workspaces.get, sorted(traces.workspace_ids)))
    for database in (profile.layout.global_database, *(each.database for each in workspaces)):
        if database is None:
            continue
        if cause := profile.warnings.unreadable.get(database):
            builder.intent.uncleaned.append(cause)
        else:
            forget_in_editor_state(builder, remover, database, traces)
