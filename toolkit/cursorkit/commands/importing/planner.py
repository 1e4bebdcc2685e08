"""Plans `import SOURCE`: chooses the source's chats, and adds each one to the local data."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from cursorkit.archives.reading import ArchiveReader
from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.perishable import warn_of_chats_in_backup
from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.filter import ALL_STATES, ChatFilter, refuse_last_beside_workspace
from cursorkit.chats.index_faults import is_in_editor
from cursorkit.chats.profile import Profile
from cursorkit.commands.importing.guessing import suggest_maps
from cursorkit.commands.importing.kept_backup import KeptBackup, keep_backup
from cursorkit.commands.importing.pairing import Pairer, Pairing
from cursorkit.edits.adding.chats import ChatAdder, IncomingChat
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.edits.arguments import absolute_argument, filter_arguments
from cursorkit.errors import CursorkitError
from cursorkit.format.blobs.cited_files import folder_owner, holds_documents
from cursorkit.format.model import Conversation, Format, State
from cursorkit.moves.evidence import MoveSummary
from cursorkit.paths import ids
from cursorkit.reporting import Topic
from cursorkit.salvage.reading import open_recovered
from cursorkit.secrets.redaction import masked_title
from cursorkit.sources.archive import is_redacted
from cursorkit.sources.layout import DataKind
from cursorkit.sources.verification import verify_snapshot
from cursorkit.text.wording import command_line, count, first_few


@dataclass(frozen=True)
class ImportChoice:
    """Holds the source's chats that an import takes."""

    chats: list[Conversation]
    """The chats and their subagents, sorted by workspace so that each is worked out only once."""
    earlier_versions: list[str]
    """The ids of an archive's earlier versions of those chats, which are taken only if named."""


def choose_chats(
    source: Profile,
    profile: Profile,
    names: Sequence[str],
    others: ChatFilter,
    *,
    keep_both: bool,
    withdrawn: Collection[str] = (),
) -> ImportChoice:
    """Chooses the chats in `names`, and those that `others` selects unless they are `withdrawn`."""
    catalog = source.catalog
    earlier_versions = _earlier_versions(source)
    if others.workspaces:
        refuse_last_beside_workspace(names)
    named_ids = {catalog.find_chat(name).id for name in names}
    if keep_both:
        named_ids |= {
            version_id for version_id, chat_id in earlier_versions.items() if chat_id in named_ids
        }
    wanted_ids = set(named_ids)
    if others.is_set or not names:
        undeleted = replace(others, states=ALL_STATES - {State.DELETED})
        wanted_ids.update(chat.id for chat in undeleted.select(catalog) if chat.id not in withdrawn)
    related = catalog.with_subagents(
        chat_id for chat_id in catalog.conversations if chat_id in wanted_ids
    )
    related |= catalog.with_families(list(related))
    candidates = {
        chat.id: chat
        for chat in related.values()
        if chat.id in named_ids or chat.id not in earlier_versions
    }
    chosen = [
        chat
        for chat in candidates.values()
        if _is_worth_importing(source, profile, chat, chat.id in named_ids)
    ]
    chosen.sort(key=lambda chat: chat.workspace_id or "")
    versions_not_taken = [
        version_id
        for version_id, chat_id in earlier_versions.items()
        if version_id not in named_ids and chat_id in candidates
    ]
    return ImportChoice(chosen, versions_not_taken)


def _earlier_versions(source: Profile) -> dict[str, str]:
    """Maps the id of each earlier version in a source archive to the id of its chat.

    The map is empty if the source is not an archive.
    """
    if source.layout.kind is not DataKind.ARCHIVE:
        return {}
    return ArchiveReader(source.layout.root, source.global_database).earlier_versions()


def _is_worth_importing(
    source: Profile, profile: Profile, chat: Conversation, is_named: bool
) -> bool:
    """Returns True if a source chat has messages, a draft or the like, or a useful index entry."""
    if chat.fullest.state is State.ACTIVE or chat.has_messages or chat.versions:
        # A deleted chat's message rows may outlive its record; only a name brings those along.
        return chat.state is not State.DELETED or is_named
    if chat.record is not None:
        return chat.state is not State.DELETED and source.parts.of(chat).has_other_content
    # A workspace's backup holds only the index entries of chats whose content is here.
    present = profile.catalog.conversations.get(chat.id)
    return chat.is_indexed and present is not None and is_in_editor(present)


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
    keep_both: bool = False,
    skip_deleted: bool = False,
    source_user: str | None = None,
    accept: Callable[[list[MoveSummary]], bool] = lambda maps: False,
) -> Plan:
    """Plans merging in the chats of `source`. No setting or credential is ever imported.

    `maps` pairs a folder of the source with where it is now, and `accept` is asked about the pairs
    that cursorkit guesses itself. `keep_both` imports a chat that has diverged as a copy.
    `skip_deleted` leaves out the chats that were deleted locally. The filters are as in
    `ChatFilter`, except that `chats` are taken in addition to those that the other filters choose.

    Nothing of Cursor's is written. But if `source` is a `.backup` file that a running Cursor will
    overwrite, what only that file holds is archived at once.
    """
    source_path = _path_of(source)
    others = ChatFilter(workspaces=workspaces, since=since, until=until, title=title)
    arguments = [absolute_argument(source_path), *map_arguments(maps)]
    arguments += filter_arguments(replace(others, chats=chats))
    if keep_both:
        arguments.append("--keep-both")
    if skip_deleted:
        arguments.append("--skip-deleted")
    if source_user:
        arguments += ["--source-user", source_user]
    if resumption := plan_resumption(profile, "import", arguments):
        return resumption
    builder = PlanBuilder(profile, Intent("import", arguments, brings_chats=True))
    request = _Request(maps, chats, others, keep_both, skip_deleted, accept)
    if kept := keep_backup(profile, source_path, chats):
        with profile.open_other(kept.archive) as origin:
            if plan := _plan_from(origin, builder, request, kept):
                return plan
    with (
        nullcontext(source)
        if isinstance(source, Profile)
        else profile.open_other(source, source_user) as origin
    ):
        if not chats:
            origin.expect_full_scan()
        if not isinstance(source, Profile) and (doubtful := open_recovered(origin).doubtful_keys):
            builder.note(
                f"Doubtful: {count(len(doubtful), 'row')} from free pages. Each fits its chat, but "
                "can't be proven exact."
            )
        warn_of_chats_in_backup(origin)
        if plan := _plan_from(origin, builder, request, None):
            return plan
        raise CursorkitError(
            f"{origin.layout.root} holds no chat with messages to take, so there is nothing to "
            f"import. To see what it has: {command_line('chats', '--data', origin.layout.root)}"
        )


def _path_of(source: Profile | str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Returns the path that names a source on the command line, even if it is an open profile."""
    if not isinstance(source, Profile):
        return source
    if source.layout.unpacked:
        return source.layout.given
    return source.layout.lone_database or source.layout.root


@dataclass(frozen=True)
class _Request:
    """Holds the arguments of `plan_import` that say what to take, and how."""

    maps: Sequence[tuple[str, str]]
    chats: Sequence[str]
    others: ChatFilter
    keep_both: bool
    skip_deleted: bool
    accept: Callable[[list[MoveSummary]], bool]

    @property
    def wants_everything(self) -> bool:
        """Returns True if no chat name, filter or `skip_deleted` narrows the import."""
        return not (self.chats or self.others.is_set or self.skip_deleted)


def _plan_from(
    source: Profile, builder: PlanBuilder, request: _Request, kept: KeptBackup | None
) -> Plan | None:
    """Plans the import from an open source, or returns None if the source has no chat to take.

    `kept` is given if the source is the archive that stands in for a `.backup` file.
    """
    profile = builder.profile
    maps = request.maps
    _require_intact(source)
    places = ImportPlaces(source, profile, maps)
    if not kept:  # a backup's archive may lack the projects whose chats are all in the local data
        places.require_maps_used()
    choice = choose_chats(
        source,
        profile,
        request.chats,
        request.others,
        keep_both=request.keep_both,
        withdrawn=kept.withdrawn if kept else (),
    )
    if not choice.chats:
        return None
    _note_source(builder, choice, kept)
    suggested = suggest_maps(source, profile, filter(places.is_homeless, choice.chats))
    if suggested and request.accept(suggested):
        accepted = [(move.old, move.new) for move in suggested]
        places = ImportPlaces(source, profile, [*maps, *accepted])
        suggested = []
        after_maps = 1 + 2 * len(maps)  # the source, and then two words for each map
        builder.intent.arguments[after_maps:after_maps] = map_arguments(accepted)
    # A workspace's backup is expected to list chats whose content is in the destination.
    source.warnings.drop(Topic.INDEX_WITHOUT_CONTENT)
    importer = _Importer(source, builder, places, request)
    importer.add(choice.chats)
    importer.finish(choice.chats, kept.backup if kept else source.layout.given)
    importer.report_hidden_chats(suggested)
    source.reader.check_unchanged()
    plan = builder.finish()
    plan.source = Path(builder.intent.arguments[0])
    plan.offered = {chat.id for chat in choice.chats} | importer.local_ids
    return plan


def _note_source(builder: PlanBuilder, choice: ImportChoice, kept: KeptBackup | None) -> None:
    """Adds notes if an archive is read in place of a backup, or has earlier versions of chats."""
    if kept:
        builder.note(
            f"Cursor overwrites {kept.backup.name} whenever it quits, so what only that file held "
            f"is kept in {kept.archive}. This command reads it from there."
        )
    if versions := choice.earlier_versions:
        builder.note(
            f"The archive also has {count(len(versions), 'earlier version')} of these chats "
            f"({first_few(version_id[:8] for version_id in versions)}). "
            "--chat brings one by its id."
        )


def map_arguments(maps: Iterable[tuple[str, str]]) -> list[str]:
    """Returns the `--map OLD=NEW` command-line words for pairs of folders."""
    return [word for old, new in maps for word in ("--map", f"{old}={absolute_argument(new)}")]


def _require_intact(source: Profile) -> None:
    """Raises `CursorkitError` if the source is a snapshot that fails verification."""
    layout = source.layout
    if layout.kind is DataKind.SNAPSHOT:
        problems = verify_snapshot(layout.root, source.progress).problems
        if problems:
            failures = first_few(f"{problem.path} ({problem.kind.value})" for problem in problems)
            raise CursorkitError(
                f"The snapshot {layout.root} fails verification: {failures}. Nothing was changed. "
                "`cursorkit verify` gives the details; import from an intact copy."
            )


def _top_level_ids(source: Profile, chosen: list[Conversation]) -> dict[str, list[str]]:
    """Maps each chat's id to the ids of the chosen top-level chats that it is imported with.

    A top-level chat maps to itself, and a subagent to each of the chosen chats that it serves.
    """
    catalog = source.catalog
    top_level_ids: dict[str, list[str]] = {}
    subagent_ids = {child.id for chat in chosen for child in catalog.children_of(chat.id)}
    for chat in sorted(chosen, key=lambda chat: chat.id in subagent_ids):
        if chat.id not in top_level_ids:
            for member in catalog.family_of(chat.id):
                top_level_ids.setdefault(member.id, []).append(chat.id)
    return top_level_ids


def _pair_families(
    pairer: Pairer, source: Profile, chosen: list[Conversation], top_level_ids: dict[str, list[str]]
) -> dict[str, Pairing]:
    """Pairs each top-level chat, and then the subagents of each chat that keeps its ids.

    Those subagents become top-level chats in `top_level_ids`. A person types in a side chat, so a
    side chat can diverge while its parent does not.
    """
    pairings: dict[str, Pairing] = {}
    pending = [chat for chat in chosen if chat.id in top_level_ids[chat.id]]
    while pending:
        pairings |= {chat.id: Pairing() for chat in pending}
        pairings |= pairer.pair(pending)
        unchanged = [chat for chat in pending if pairings[chat.id].keeps_ids]
        children = (child for chat in unchanged for child in source.catalog.children_of(chat.id))
        unpaired = {child.id: child for child in children if child.id not in pairings}
        pending = list(unpaired.values())
        for chat in unchanged:
            for member in source.catalog.family_of(chat.id)[1:]:
                top_level_ids[member.id] = [
                    top_id for top_id in top_level_ids.get(member.id, ()) if top_id != chat.id
                ]
        for chat in pending:
            for member in source.catalog.family_of(chat.id):
                top_level_ids.setdefault(member.id, []).append(chat.id)
    return pairings


class _Importer:
    """Adds the chosen chats of one source to a plan, and writes the plan's summary and notes."""

    def __init__(
        self, source: Profile, builder: PlanBuilder, places: ImportPlaces, request: _Request
    ) -> None:
        self._source = source
        self._builder = builder
        self._places = places
        self._request = request
        self._local_chats = builder.profile.catalog.conversations
        layout = source.layout
        # Masked text must never take the place of the real one.
        self._may_replace = not is_redacted(layout)
        self._adder = ChatAdder(
            source,
            builder,
            places,
            may_replace=self._may_replace,
            respects_removals=request.skip_deleted,
        )
        self._left_deleted: list[Conversation] = []
        self._document_count = 0
        self.local_ids: set[str] = set()
        """The ids that the source's chats have in the destination."""

    def add(self, chosen: list[Conversation]) -> None:
        """Plans importing the chosen chats, and uncited parts too if everything is wanted."""
        source = self._source
        profile = self._builder.profile
        top_level_ids = _top_level_ids(source, chosen)
        pairings: dict[str, Pairing] = {}
        if self._request.keep_both:
            label = source.layout.host or source.layout.given.name
            pairer = Pairer(source, profile, label, may_replace=self._may_replace)
            pairings = _pair_families(pairer, source, chosen, top_level_ids)
        self._adder.look_ahead(chosen)
        for done, chat in enumerate(chosen, 1):
            profile.progress("Planning", done, len(chosen))
            for top_id in top_level_ids[chat.id]:
                self._add_chat(chat, top_id, pairings.get(top_id, Pairing()))
        if self._request.wants_everything:
            self._add_uncited_parts(chosen)

    def _add_chat(self, chat: Conversation, top_id: str, pairing: Pairing) -> None:
        """Plans importing one chat, which is the chat `top_id` or one of its subagents.

        A subagent that several chats share is imported once for each new id that it gets.
        """
        new_id = pairing.renumbering.id_of(chat.id)
        if pairing.is_redundant or new_id in self.local_ids:
            return
        present = self._local_chats.get(new_id)
        present_top = self._local_chats.get(pairing.renumbering.id_of(top_id))
        is_deleted = any(local and local.state is State.DELETED for local in (present, present_top))
        if self._request.skip_deleted and is_deleted:
            self._left_deleted.append(chat)
            return
        self.local_ids.add(new_id)
        counterpart = present or pairing.sibling
        location = self._places.location_of(chat)
        target = None if chat.format is Format.CLI else self._places.workspace_of(chat, counterpart)
        if pairing.sibling and pairing.sibling.location:
            location = pairing.sibling.location
        self._adder.add(
            IncomingChat(chat, target, location, pairing.renumbering, pairing.is_settled)
        )

    def _add_uncited_parts(self, chosen: list[Conversation]) -> None:
        """Plans importing the plans, canvases and archived blobs that no chat is known to cite."""
        source = self._source
        if source.layout.kind is DataKind.ARCHIVE and self._builder.intent.chats:
            self._adder.shared_rows.add_every_blob()
        chats_by_location = {chat.location: chat for chat in chosen}
        chats_by_slug = {
            slug: chat
            for location, chat in chats_by_location.items()
            if location
            for slug in ids.project_slugs(location)
        }
        files = source.parts.cited_files
        for folder in filter(holds_documents, files.folders()):
            target = folder
            if chat := chats_by_slug.get(folder_owner(folder) or ""):
                target = self._places.folder_for(folder, chat, None, self._places.location_of(chat))
            for file in files.in_folder(folder):
                if self._adder.add_document(file, target):
                    self._document_count += 1

    def finish(self, chosen: list[Conversation], root: Path) -> None:
        """Completes the import's steps, notes and summary. `root` is the source's shown path."""
        builder = self._builder
        self._adder.finish()
        for note in self._places.notes:
            builder.note(note)
        if self._adder.ownerless:
            builder.note(
                f"The source names no workspace for {first_few(self._adder.ownerless)}. "
                "Afterwards, `cursorkit doctor` looks for one in the workspaces' backups, or give "
                "each one with `cursorkit attach CHAT --to PATH`."
            )
        self._write_summary(chosen, root)

    def _write_summary(self, chosen: list[Conversation], root: Path) -> None:
        """Says in the plan's summary what is imported, and why the other chosen chats are not."""
        adder = self._adder
        intent = self._builder.intent
        blobs = adder.shared_rows.blobs
        conflict_ids = set(intent.conflicts).difference(chat.id for chat in intent.chats)
        conflicts = [chat for chat in chosen if chat.id in conflict_ids]
        left_deleted = list({chat.id: chat for chat in self._left_deleted}.values())
        accounted_for = len(intent.chats) + len(conflicts) + adder.left_out + len(left_deleted)
        already_here = max(len(chosen) - accounted_for, 0)
        if intent.chats or blobs or self._document_count:
            destinations = {move.new for move in intent.moves if move.new}
            into = ""
            if len(destinations) == 1 and not adder.ownerless:
                into = f" into {destinations.pop()}"
            amounts = (
                (len(intent.chats), "chat"),
                (len(blobs), "agent memory piece"),
                (self._document_count, "plan or canvas file"),
            )
            what = " and ".join(count(number, noun) for number, noun in amounts if number)
            intent.summary.append(f"Import {what} from {root}{into}.")
        elif already_here == len(chosen):
            intent.summary.append(
                f"Nothing to do: the data already has the {count(already_here, 'chat')} of {root}."
            )
            return
        else:
            intent.summary.append(f"Nothing is imported from {root}.")
        for number, chats, label in (
            (already_here, [], "Already here"),
            (len(conflicts), conflicts, "In conflict, and kept as they are here"),
            (len(left_deleted), left_deleted, "Deleted here, and left so"),
            (adder.left_out, [], "Left out, as the notes say"),
        ):
            if number:
                names = (masked_title(chat.title) or chat.id for chat in chats)
                titles = f" ({first_few(names)})" if chats else ""
                intent.summary.append(f"{label}: {count(number, 'chat')}{titles}.")

    def report_hidden_chats(self, suggested: list[MoveSummary]) -> None:
        """Notes the suggested maps, and says how to reach the chats whose folder is not here."""
        builder = self._builder
        unseen = self._places.unseen
        for move in suggested:
            _, _, flag = command_line("--map", f"{move.old}={move.new}").partition(" ")
            builder.note(
                f"{move.old} seems to be {move.new} here ({'; '.join(move.evidence)}). Add: {flag}"
            )
        hidden = [
            chat for chat in builder.intent.chats if chat.listed and chat.workspace_id in unseen
        ]
        if not hidden:
            return
        catalog = builder.profile.catalog
        locations = (unseen[chat.workspace_id or ""] for chat in hidden)
        folders = list(dict.fromkeys(catalog.display(location) or "" for location in locations))
        guesses = {move.old: move.new for move in suggested}
        which = "those of the first" if len(folders) > 1 else "them"
        new_folder = guesses.get(folders[0], "NEW")
        command = builder.profile.layout.command("migrate", folders[0], new_folder)
        builder.intent.afterword = (
            f"Still hidden: {count(len(hidden), 'chat')} of {first_few(folders)}, which no window "
            f"here can open. To bring {which} to a folder: {command}"
        )
