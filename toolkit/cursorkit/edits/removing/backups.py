"""Destroys chats in the `.backup` and `.corrupted` files that Cursor keeps beside its databases."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.compacting import can_rebuild
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import References
from cursorkit.chats.space import is_leftover
from cursorkit.edits.removing.chats import Remover
from cursorkit.edits.removing.destroying import (
    forget_in_editor_state,
    forget_plans,
    obstacle_to_cleaning,
)
from cursorkit.edits.removing.traces import Traces
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError, explain_os_error
from cursorkit.format.model import Conversation
from cursorkit.sources.layout import spare_files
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

    def add_traces(self, traces: Traces) -> None:
        """A backup may have messages that the live chat no longer has."""
        for spare in self._readable.values():
            for chat in self._chats_in(spare):
                traces.add(spare, chat)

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

    def clean(self, traces: Traces, blobs: set[bytes]) -> None:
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
            if spare.catalog.conversations[each].messages and not is_leftover(spare, each)
        ]
        if living:
            self._builder.note(
                f"{path} keeps {count(len(living), 'chat')} from before they were deleted "
                f"({some(each[:8] for each in living)}). Name one with --chat to destroy it there."
            )

    def _clean_one(self, path: Path, spare: Profile, traces: Traces) -> str | None:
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
        self, references: References, remover: Remover, chat_ids: Collection[str], traces: Traces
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
