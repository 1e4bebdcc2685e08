"""Plans the part of a repair that rebuilds ruined databases and brings back lost chats."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cursorkit.change.memory import Memory
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.profile import Profile
from cursorkit.errors import BusyError, DataNotFoundError, UnreadableError
from cursorkit.format.indexes.header_table import is_table_flag
from cursorkit.format.model import Conversation, State
from cursorkit.moves.candidates import StrandedWorkspace
from cursorkit.paths.location import Location
from cursorkit.rescue.assembly import Assembly
from cursorkit.rescue.planning import Rescuer
from cursorkit.rescue.rebuilt_database import (
    RebuiltDatabase,
    newest_backup,
    rebuild_database,
    ruined_databases,
    settings_in,
)
from cursorkit.rescue.survey import RescueRequest, survey_losses
from cursorkit.rescue.wording import RescueTally, join_clauses, what_else_to_try
from cursorkit.sources.archive import is_away
from cursorkit.text.wording import count, first_few

ALL = "all"


def with_rebuilt_databases(
    profile: Profile, *, deep: bool
) -> tuple[Profile, list[RebuiltDatabase]]:
    """Rebuilds any ruined databases in scratch space, and returns the data as it is with those."""
    try:
        _ = profile.catalog  # reading the chats is what shows most damage
    except BusyError:
        raise
    except (UnreadableError, DataNotFoundError):
        pass
    rebuilt = [rebuild_database(profile, path) for path in ruined_databases(profile, deep=deep)]
    if not rebuilt:
        return profile, []
    repaired = profile.with_stand_ins({database.path: database.file for database in rebuilt})
    return repaired, rebuilt


class LostChats:
    """Adds the rebuilt databases and the lost chats to a repair, and says what comes of it."""

    def __init__(
        self,
        builder: PlanBuilder,
        request: RescueRequest,
        rebuilt: Sequence[RebuiltDatabase],
        only: Collection[str] | None,
    ) -> None:
        """`only` limits the repair to some chats, as when the user confirmed it earlier."""
        self._builder = builder
        self._profile = builder.profile
        self._rebuilt = rebuilt
        salvaged = [database.salvaged for database in rebuilt if database.salvaged]
        self._survey = survey_losses(builder.profile, replace(request, salvaged=salvaged))
        self._rescuer = Rescuer(builder, self._survey)
        self._assemblies = [
            assembly
            for assembly in self._survey.assemblies.values()
            if only is None or assembly.chat_id in only
        ]
        for database in rebuilt:
            builder.replace_database(database.path, database.file, database.kept)

    def has_chat_in(self, stranded: StrandedWorkspace) -> bool:
        """Returns True if a chat that gains something is, or will be, in a moved folder."""
        workspace_ids, places = self._whereabouts
        platform = self._profile.catalog.platform
        has_copy = any(stranded.location.contains(place, platform) for place in places)
        return has_copy or stranded.workspace.id in workspace_ids

    @cached_property
    def _whereabouts(self) -> tuple[set[str], set[Location]]:
        """Returns the workspaces of the chats that gain something, and their copies' folders."""
        workspace_ids, places = set(), set()
        for assembly in self._assemblies:
            if assembly.gains or assembly.rebuilds_state or assembly.offers:
                live = assembly.live
                target = self._rescuer.workspace_of(assembly)
                workspace_ids |= {live and live.chat.workspace_id, target and target.id}
                if live:
                    copies = self._profile.parts.of(live.chat).copies()
                    places |= {
                        self._profile.catalog.place_of(live.chat, each.copy) for each in copies
                    }
        return {each for each in workspace_ids if each}, {each for each in places if each}

    @property
    def listed_ids(self) -> set[str]:
        """Returns the chats that get a record, and with it a list of their messages."""
        return {
            each.chat_id
            for each in self._assemblies
            if each.takes_record or each.is_new_list or each.text or each.rebuilds_state
        }

    def add(self) -> None:
        """Plans all that the lost chats gain."""
        self._restore_settings()
        for done, assembly in enumerate(self._assemblies, 1):
            self._profile.progress("Planning", done, len(self._assemblies))
            self._rescuer.add(assembly)
            assembly.release()
        self._rescuer.finish()
        self._builder.intent.brings_chats = bool(self._builder.intent.restored)
        for supply in self._survey.supplies:
            supply.profile.reader.check_unchanged()

    def _restore_settings(self) -> None:
        """Plans to take the login and the settings from a backup, if the database is gone."""
        path = self._profile.layout.global_database
        backup = newest_backup(self._profile, path) if path and not path.exists() else None
        if path and backup:
            for table, row in settings_in(backup):
                # The new file has no table of headers, so Cursor must be left to make that.
                if not is_table_flag(row.key):
                    self._builder.rows(path).put(table, row, None)

    def summary(self) -> list[str]:
        """Returns the lines that say what is rebuilt and brought back, and adds the notes."""
        restored = self._builder.intent.restored
        lines = []
        if restored:
            tally = RescueTally.of(self._survey.assemblies[chat.id] for chat in restored)
            ways = join_clauses([f"{number:,} {way}" for number, way in tally.ways_back()])
            lines.append(f"Bring back {count(len(restored), 'chat')}: {ways}.")
            transcripts = {str(each.text.file) for each in self._assemblies if each.text}
            sources = Counter(
                "transcripts" if source in transcripts else self._name_of(source)
                for chat in restored
                for source in chat.sources
            )
            lines += [f"  From {name}: {count(n, 'chat')}." for name, n in sources.most_common()]
        for database in self._rebuilt:
            settings = ""
            if database.settings:
                settings = f" and {count(database.settings, 'setting')} from its backup"
            rows = count(database.own_rows, "readable row")
            lines.append(f"Rebuild {database.path} from {rows}{settings}.")
            lines.append(f"  The old file is kept as {database.kept.name}.")
        self._add_notes()
        return lines

    def _name_of(self, source: str) -> str:
        """Names a source for the preview. The live database itself stands for its deleted rows."""
        is_live = source == str(self._profile.layout.global_database)
        return "the database's free pages" if is_live else source

    def _add_notes(self) -> None:
        """Notes what is less than certain of the chats that come back, and the unread sources."""
        restored, note = self._builder.intent.restored, self._builder.note
        if doubtful := sum(chat.doubtful_messages for chat in restored):
            note(
                f"Doubtful: {count(doubtful, 'message')} from free pages or a redacted archive. "
                "Each fits its chat, but can't be proven exact."
            )
        if guessed := sum(self._survey.assemblies[chat.id].is_list_guessed for chat in restored):
            note(
                f"No source has the list of messages of {count(guessed, 'chat')}, so nothing shows "
                "whether any are missing."
            )
        if rebuilt := sum(chat.rebuilt for chat in restored):
            note(
                f"Rebuilt from text: the messages or agent's memory of {count(rebuilt, 'chat')}. "
                "Cursor has not been seen to continue such a chat. If a real copy turns up, "
                "`cursorkit repair --from` puts that in its place."
            )
        for cause in self._survey.unusable.values():
            self._profile.warnings.add(f"Not searched for lost chats: {cause}")
        for path in self._absent_archives():
            note(f"The archive {path} had some of the missing chats, and is not there now.")

    def _absent_archives(self) -> list[Path]:
        """Returns the archives that had some of the missing chats, and that can't be found."""
        paths = dict.fromkeys(self._survey.in_unread_source.values())
        return list(filter(is_away, paths))

    def _still_lacking(self) -> set[Assembly]:
        """Returns the chats that lack messages or blobs even once the repair is made."""
        return {
            assembly
            for assembly in self._assemblies
            if assembly.is_gone
            or assembly.missing_messages
            or assembly.chat_id in self._rescuer.with_absent_blobs
        }

    def outcome(self) -> str | None:
        """Returns the repair's last line: what is whole, what is not, and what else to try."""
        restored_ids = {chat.id for chat in self._builder.intent.restored}
        lacking = self._still_lacking()
        counted = [
            each for each in self._assemblies if each.chat_id in restored_ids or each in lacking
        ]
        if not counted:
            return None
        sentences = [RescueTally.of(counted).outcome()]
        if branches := [each.chat_id[:8] for each in counted if each.has_other_branch]:
            sentences.append(
                f"The transcript of {first_few(branches)} has turns that do not follow on from the "
                "chat, so they were not added to it. `cursorkit show` reads them."
            )
        if without_blobs := len(self._rescuer.with_absent_blobs):
            sentences.append(f"{count(without_blobs, 'chat')} can be read, but may not continue.")
        command = self._profile.layout.command
        if lacking and (absent := self._absent_archives()):
            repair_from = command("repair", "--from", "DIR")
            sentences.append(
                f"The archive {first_few(map(str, absent))} had some, and could not be searched. "
                f"Connect its disk, or give its new place to `{repair_from}`."
            )
        elif lacking:
            sentences.append(what_else_to_try(command("repair", "--from", "SOURCE")))
            # `doctor` is quiet about a deleted chat anyway.
            if any(each.live and each.live.chat.state is not State.DELETED for each in lacking):
                sentences.append(f"To give them up: {command('repair', '--decline', ALL)}")
        return " ".join(sentences)

    def learned(self) -> Memory:
        """Returns what to remember, so that `doctor` does not advise this search again."""
        learned = self._survey.learned
        restored_ids = {chat.id for chat in self._builder.intent.restored}
        lacking = self._still_lacking()
        for assembly in self._assemblies:
            if assembly in lacking or assembly.chat_id not in restored_ids:
                learned.searched_chats[assembly.chat_id] = assembly.missing_messages
            if assembly.chat_id in restored_ids & self._survey.reconsidered:
                learned.declined[assembly.chat_id] = False
        return learned


def plan_declining(profile: Profile, names: Sequence[str]) -> Plan:
    """Plans to give up lost chats, so that `doctor` and `repair` pass over them from now on.

    `ALL` stands for every chat that is lost now. Nothing of Cursor's changes.
    """
    survey = survey_losses(profile, RescueRequest())
    chats = {chat_id: _described(assembly) for chat_id, assembly in survey.assemblies.items()}
    catalog = replace(profile.catalog, conversations=profile.catalog.conversations | chats)
    chat_ids = {catalog.find_chat(name, exactly=True).id for name in names if name != ALL}
    if ALL in names:
        chat_ids |= {each.chat_id for each in survey.assemblies.values() if not each.gains}
    summary = [
        f"Giving up {count(len(chat_ids), 'chat')}. Nothing is deleted, and `doctor` and `repair` "
        "pass over them."
    ]
    notes = [f"To try for one again: {profile.layout.command('repair', '--chat', 'CHAT')}"]
    learned = Memory(declined=dict.fromkeys(chat_ids, True))
    return Plan(profile, Intent("repair", [], summary, notes), learned=learned)


def _described(assembly: Assembly) -> Conversation:
    """Returns the version of a lost chat that has its title, by which the user may name it."""
    chats = [offer.chat for offer in (assembly.live, *assembly.offers) if offer]
    named = (chat for chat in chats if chat.title and chat.is_named)
    return next(named, chats[0] if chats else Conversation(assembly.chat_id))
