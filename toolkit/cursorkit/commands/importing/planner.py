"""`import SOURCE`, from the chats to take to a plan."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime

from cursorkit.change.apply import plan_resumption
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.plan import Intent, Plan, PlannedChat, PlannedMove
from cursorkit.chats.filter import ALL_STATES, ChatFilter
from cursorkit.chats.index_faults import is_in_editor
from cursorkit.chats.profile import Profile
from cursorkit.chats.versions import VersionComparison, compare_versions
from cursorkit.commands.importing.places import ImportPlaces
from cursorkit.edits.adding.files import FileImporter
from cursorkit.edits.adding.rows import Imported, RowImporter
from cursorkit.edits.arguments import absolute_argument
from cursorkit.edits.entries import Indexer
from cursorkit.errors import CursorkitError
from cursorkit.format import indexes, keys
from cursorkit.format.headers import recency
from cursorkit.format.links import Relinker
from cursorkit.format.model import Conversation, Format, Source, State, Workspace
from cursorkit.format.tables import DISK_KV
from cursorkit.format.workspaces import cited_images
from cursorkit.reporting import Topic
from cursorkit.sources.layout import DataKind
from cursorkit.sources.verification import verify_snapshot
from cursorkit.text.jsontext import BadJsonError, Json, dumps, to_bytes
from cursorkit.text.wording import command_line, count, some

_CONFLICTS = {
    VersionComparison.OLDER: "the destination's copy is newer",
    VersionComparison.DIVERGED: "each copy has been continued on its own",
    VersionComparison.SAME_AGE: "the copies differ, and neither is newer",
    VersionComparison.ONLY_COPY: "some of its rows are there already, in another form",
}


def plan_import(
    profile: Profile,
    source: Profile | str | os.PathLike[str],
    *,
    maps: Sequence[tuple[str, str]] = (),
    chats: Sequence[str] = (),
    workspaces: Sequence[str] = (),
    since: datetime | None = None,
    until: datetime | None = None,
    title: str | None = None,
) -> Plan:
    """Work out how to merge in the chats of `source`, and never a setting or a credential.

    `maps` pairs a folder of the source with where it is now. The rest are as in `ChatFilter`, but
    `chats` are taken besides those that the others choose. Nothing is written.
    """
    given = (
        (source.layout.lone_database or source.layout.root)
        if isinstance(source, Profile)
        else source
    )
    arguments = [absolute_argument(given)]
    mapped = [f"{old}={absolute_argument(new)}" for old, new in maps]
    others = ChatFilter(workspaces=workspaces, since=since, until=until, title=title)
    flags: dict[str, Sequence[object]] = {
        "--map": mapped,
        "--chat": chats,
        "--workspace": workspaces,
    }
    flags |= {"--since": [others.since], "--until": [others.until], "--title": [title]}
    arguments += [w for flag, given in flags.items() for v in given if v for w in (flag, str(v))]
    if resumption := plan_resumption(profile, "import", arguments):
        return resumption
    builder = PlanBuilder(profile, Intent("import", arguments, brings_chats=True))
    with (
        nullcontext(source) if isinstance(source, Profile) else profile.open_other(source) as origin
    ):
        _require_intact(origin)
        importer = _Importer(origin, builder, ImportPlaces(origin, profile, maps))
        chosen = _choose(origin, profile, chats, others)
        # A workspace's backup is expected to list chats whose content is in the destination.
        origin.warnings.drop(Topic.INDEX_WITHOUT_CONTENT)
        for done, chat in enumerate(chosen, 1):
            importer.add(chat)
            profile.progress("Planning", done, len(chosen))
        importer.finish(len(chosen))
        origin.reader.check_unchanged()
        return builder.finish()


def _require_intact(source: Profile) -> None:
    layout = source.layout
    if layout.kind is DataKind.SNAPSHOT:
        problems = verify_snapshot(layout.root, source.progress).problems
        if problems:
            named = some(f"{problem.path} ({problem.kind.value})" for problem in problems)
            raise CursorkitError(
                f"The snapshot {layout.root} fails verification: {named}. Nothing was changed. "
                "`cursorkit verify` gives the details; import from an intact copy."
            )


def _choose(
    source: Profile, profile: Profile, chats: Sequence[str], others: ChatFilter
) -> list[Conversation]:
    catalog = source.catalog
    named = [catalog.find_chat(text).id for text in chats]
    wanted: set[str] = set()
    if others.is_set or not chats:
        living = replace(others, states=ALL_STATES - {State.DELETED})
        wanted = {chat.id for chat in living.select(catalog)}
    found = catalog.with_subagents(
        [*named, *filter(wanted.__contains__, catalog.conversations)]
    ).values()

    def has_something(chat: Conversation) -> bool:
        if chat.fullest.state is State.ACTIVE or chat.messages or chat.versions:
            # A deleted chat's message rows may outlive its record; only a name brings those along.
            return chat.state is not State.DELETED or chat.id in named
        # A workspace's backup holds only the index entries of chats whose content is here.
        present = profile.catalog.conversations.get(chat.id)
        return chat.record is None and chat.is_indexed and bool(present and is_in_editor(present))

    # By workspace, so that what is worked out for one is needed only for a while.
    chosen = sorted(filter(has_something, found), key=lambda chat: chat.workspace_id or "")
    if not chosen:
        raise CursorkitError(
            f"{source.layout.root} holds no chat with messages to take, so there is nothing to "
            f"import. To see what it has: {command_line('chats', '--data', source.layout.root)}"
        )
    return chosen


class _Importer:
    def __init__(self, source: Profile, builder: PlanBuilder, places: ImportPlaces) -> None:
        self._source, self._builder, self._places = source, builder, places
        self._profile = builder.profile
        database = self._profile.layout.global_database
        # With the database moved aside, its backup is what tells the era.
        is_gone = not (database and database.exists())
        self._indexer = Indexer(builder, is_newer=is_gone and bool(source.catalog.active_index))
        self._rows = RowImporter(source, self._profile, self._indexer.global_rows())
        self._files = FileImporter(source, builder)
        self._moves: Counter[tuple[str | None, str | None, str, str]] = Counter()
        self._ownerless: list[str] = []
        self._left_out = 0

    def add(self, chat: Conversation) -> None:
        present = self._profile.catalog.conversations.get(chat.id)
        target = None if chat.format is Format.CLI else self._places.workspace_of(chat)
        is_listed = is_changed = False
        cli_folder = None
        if chat.format is Format.CLI:
            for other in chat.versions:
                if other.diverges and other.format is Format.CLI:
                    self._builder.note(
                        f"Only the fullest copy of chat {chat.id} is taken, not {other.record}."
                    )
            if present is None or present.format in (Format.TRANSCRIPT, Format.AGENT_STATE):
                cli_folder = self._files.add_cli_chat(chat, self._places.location_of(chat))
                is_changed = cli_folder is not None
            elif present.messages != chat.messages:
                self._conflict(chat, "the destination has this command-line chat in another state")
        elif not chat.reader:
            is_changed, is_listed = self._add_editor_chat(chat, present, target)
        for store in chat.unwritten:
            self._builder.note(
                f"Chat {chat.id} has a store that cursorkit never writes ({store}), which is left "
                "out. `cursorkit export` saves its text."
            )
        location = target.location if target else self._places.location_of(chat)
        is_changed |= self._files.add_copies(chat, location)
        if not is_changed:
            self._left_out += present is None
            return
        before = present.workspace_id if present else None
        planned = PlannedChat(
            chat.id,
            chat.title,
            before,
            target.id if target else None,
            is_listed,
            cli_folder=cli_folder,
            is_damaged=chat.state is State.DAMAGED,
        )
        self._builder.intent.chats.append(planned)
        if target:
            old, new = (
                self._source.catalog.display(chat.location),
                self._profile.catalog.display(location),
            )
            self._moves[old or new, new, chat.workspace_id or target.id, target.id] += 1

    def _add_editor_chat(
        self, chat: Conversation, present: Conversation | None, target: Workspace | None
    ) -> tuple[bool, bool]:
        """Whether anything changes, and whether we see to it that an index lists the chat."""
        comparison = compare_versions(self._source.chats, chat, self._profile.chats, present)
        if present and not comparison.replaces and not self._has_global_record(present):
            # Rows added to the global database would hide the copy that is kept.
            if comparison.is_behind:
                self._conflict(chat, _CONFLICTS[comparison])
            return False, False
        relinker = self._places.relinker(chat, target)
        # Messages that sit in a workspace's own list stay in that form unless the index is global.
        own = indexes.holding(chat.record.table, chat.record.key) if chat.record else None
        is_in_list = (
            own is not None
            and chat.format is not Format.FALLBACK
            and (chat.format is not Format.INLINE or not self._indexer.index.is_global)
        )
        result = Imported() if is_in_list else self._rows.add_chat(chat, comparison, relinker)
        is_wanted = chat.is_indexed or not chat.parent_id
        is_listed = (
            is_wanted
            and target is not None
            and (comparison.replaces or not (present and present.is_indexed))
        )
        if target and is_listed:
            if is_in_list:
                entry = self._source.chats.record(chat)
                result.images |= cited_images(to_bytes(dumps(entry)))
                self._indexer.add(chat.id, self._relinked(chat, entry, relinker), target, own)
            else:
                self._list(chat, present, target, relinker)
        elif target is None and is_wanted and result.written:
            self._ownerless.append(chat.id)
        if comparison.is_behind or result.differing:
            self._conflict(
                chat, _CONFLICTS.get(comparison, "a damaged row is not copied over a whole one")
            )
        if result.absent_blobs:
            self._builder.note(
                f"Chat {chat.id} cites {count(len(result.absent_blobs), 'blob')} absent from the "
                f"source: {some(sorted(result.absent_blobs))}. "
                "It can be read, but continuing it may fail."
            )
        for note in result.notes:
            self._builder.note(note)
        images = {each for each in result.images if self._places.takes_images(chat, each[0])}
        has_images = target is not None and self._files.add_images(chat, images, target)
        return bool(result.written or has_images or is_listed), is_listed

    def _relinked(self, chat: Conversation, entry: dict[str, Json], relinker: Relinker) -> Json:
        try:
            return relinker.value(entry)
        except BadJsonError as error:
            self._builder.note(f"The index entry of chat {chat.id} is copied as it is: {error}.")
            return entry

    def _has_global_record(self, present: Conversation) -> bool:
        path = self._indexer.global_rows().path
        return present.record == Source(path, DISK_KV, keys.RECORD.key(present.id))

    def _list(
        self,
        chat: Conversation,
        present: Conversation | None,
        target: Workspace,
        relinker: Relinker,
    ) -> None:
        header = self._relinked(chat, self._source.chats.header(chat), relinker)
        links = {link.attribution: link for link in present.links} if present else {}
        link = links.get(self._indexer.index.attribution)
        is_behind = link is None or link.updated_ms < recency(header)
        if (
            is_behind
            or (link and link.workspace_id != target.id)
            or (present and present.is_tombstone)
        ):
            self._indexer.add(chat.id, header, target)

    def _conflict(self, chat: Conversation, why: str) -> None:
        name = f"'{chat.title}' ({chat.id})" if chat.title else chat.id
        self._builder.intent.conflicts.append(chat.id)
        self._builder.note(f"Conflict in chat {name}: {why}. What the destination has is kept.")

    def finish(self, offered: int) -> None:
        blobs = self._rows.add_blobs()
        self._indexer.finish()
        intent, root = self._builder.intent, self._source.layout.root
        intent.moves += [PlannedMove(*key, chats) for key, chats in self._moves.items()]
        for note in self._places.notes:
            self._builder.note(note)
        if self._ownerless:
            self._builder.note(
                f"The source names no workspace for {some(self._ownerless)}. Afterwards, give "
                "each one with `cursorkit attach CHAT --to PATH`."
            )
        conflicts = len(set(intent.conflicts).difference(chat.id for chat in intent.chats))
        same = offered - len(intent.chats) - conflicts - self._left_out
        if intent.chats or blobs:
            into = {move.new for move in intent.moves if move.new}
            place = f" into {into.pop()}" if len(into) == 1 and not self._ownerless else ""
            amounts = ((len(intent.chats), "chat"), (blobs, "blob"))
            what = " and ".join(count(number, noun) for number, noun in amounts if number)
            intent.summary.append(f"Import {what} from {root}{place}.")
        elif same == offered:
            intent.summary.append(
                f"Nothing to do: the data already has the {count(offered, 'chat')} of {root}."
            )
            return
        else:
            intent.summary.append(f"Nothing is imported from {root}.")
        for number, fate in (
            (same, "Already here"),
            (conflicts, "In conflict, and kept as they are here"),
            (self._left_out, "Left out, as the notes say"),
        ):
            if number:
                intent.summary.append(f"{fate}: {count(number, 'chat')}.")
