"""Plans `import SOURCE`: chooses the chats to take, and adds each to the data."""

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
from cursorkit.chats.filter import ALL_STATES, ChatFilter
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
from cursorkit.secrets.redaction import masked_title
from cursorkit.sources.archive import read_description
from cursorkit.sources.layout import DataKind
from cursorkit.sources.verification import verify_snapshot
from cursorkit.text.wording import command_line, count, some


@dataclass(frozen=True)
class Offer:
    chats: list[Conversation]
    """With their subagents. They are in order of workspace, which is worked out once for each."""
    earlier_versions: list[str]
    """The ids of an archive's earlier versions of them, which come only by name."""


def choose_chats(
    source: Profile,
    profile: Profile,
    names: Sequence[str],
    others: ChatFilter,
    *,
    keep_both: bool,
    withdrawn: Collection[str] = (),
) -> Offer:
    """Takes the chats in `names`, and those that `others` selects unless they are `withdrawn`."""
    catalog, versions = source.catalog, _earlier_versions(source)
    named = {catalog.find_chat(text).id for text in names}
    if keep_both:
        named |= {version for version, of in versions.items() if of in named}
    wanted = set(named)
    if others.is_set or not names:
        living = replace(others, states=ALL_STATES - {State.DELETED})
        wanted.update(chat.id for chat in living.select(catalog) if chat.id not in withdrawn)
    found = catalog.with_subagents(filter(wanted.__contains__, catalog.conversations))
    found |= catalog.with_families(list(found))
    offered = {c.id: c for c in found.values() if c.id in named or c.id not in versions}
    chosen = [c for c in offered.values() if _has_something(source, profile, c, c.id in named)]
    return Offer(
        sorted(chosen, key=lambda chat: chat.workspace_id or ""),
        [version for version, of in versions.items() if version not in named and of in offered],
    )


def _earlier_versions(source: Profile) -> dict[str, str]:
    if source.layout.kind is not DataKind.ARCHIVE:
        return {}
    return ArchiveReader(source.layout.root, source.global_database).earlier_versions()


def _has_something(source: Profile, profile: Profile, chat: Conversation, is_named: bool) -> bool:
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
    """Work out how to merge in the chats of `source`, and never a setting or a credential.

    `maps` pairs a folder of the source with where it is now; `accept` is asked about those that
    cursorkit works out itself. `keep_both` brings a chat that has diverged as a copy, and
    `skip_deleted` none that was deleted here. The rest are as in `ChatFilter`, but `chats` are
    taken besides those that the others choose. Nothing of Cursor's is written. But if `source` is a
    `.backup` file that a running Cursor will overwrite, what it alone holds is kept at once.
    """
    given = source
    if isinstance(given, Profile):
        given = (
            given.layout.given
            if given.layout.unpacked
            else given.layout.lone_database or given.layout.root
        )
    others = ChatFilter(workspaces=workspaces, since=since, until=until, title=title)
    arguments = [absolute_argument(given), *map_arguments(maps)]
    arguments += filter_arguments(replace(others, chats=chats))
    arguments += ["--keep-both"] * keep_both + ["--skip-deleted"] * skip_deleted
    arguments += ["--source-user", source_user] if source_user else []
    if resumption := plan_resumption(profile, "import", arguments):
        return resumption
    builder = PlanBuilder(profile, Intent("import", arguments, brings_chats=True))
    request = _Request(maps, chats, others, keep_both, skip_deleted, accept)
    if kept := keep_backup(profile, given, chats):
        with profile.open_other(kept.archive) as origin:
            if plan := _plan_from(origin, builder, request, kept):
                return plan
    with (
        nullcontext(source)
        if isinstance(source, Profile)
        else profile.open_other(source, source_user) as origin
    ):
        warn_of_chats_in_backup(origin)
        if plan := _plan_from(origin, builder, request, None):
            return plan
        raise CursorkitError(
            f"{origin.layout.root} holds no chat with messages to take, so there is nothing to "
            f"import. To see what it has: {command_line('chats', '--data', origin.layout.root)}"
        )


@dataclass(frozen=True)
class _Request:
    """The arguments of `plan_import` that say what to take, and how."""

    maps: Sequence[tuple[str, str]]
    chats: Sequence[str]
    others: ChatFilter
    keep_both: bool
    skip_deleted: bool
    accept: Callable[[list[MoveSummary]], bool]

    @property
    def wants_everything(self) -> bool:
        return not (self.chats or self.others.is_set or self.skip_deleted)


def _plan_from(
    source: Profile, builder: PlanBuilder, request: _Request, kept: KeptBackup | None
) -> Plan | None:
    """Returns None if the source has no chat to take."""
    profile, maps = builder.profile, request.maps
    _require_intact(source)
    places = ImportPlaces(source, profile, maps)
    if not kept:  # what was kept may lack the projects whose chats are all here
        places.require_maps_used()
    offer = choose_chats(
        source,
        profile,
        request.chats,
        request.others,
        keep_both=request.keep_both,
        withdrawn=kept.withdrawn if kept else (),
    )
    if not offer.chats:
        return None
    _note_source(builder, offer, kept)
    suggested = suggest_maps(source, profile, filter(places.is_homeless, offer.chats))
    if suggested and request.accept(suggested):
        accepted = [(each.old, each.new) for each in suggested]
        places, suggested = ImportPlaces(source, profile, [*maps, *accepted]), []
        at = 1 + 2 * len(maps)
        builder.intent.arguments[at:at] = map_arguments(accepted)
    # A workspace's backup is expected to list chats whose content is in the destination.
    source.warnings.drop(Topic.INDEX_WITHOUT_CONTENT)
    work = _Import(source, builder, places, request)
    work.add(offer.chats)
    work.finish(offer.chats, kept.backup if kept else source.layout.given)
    work.tell_of_hidden(suggested)
    source.reader.check_unchanged()
    plan = builder.finish()
    plan.source = Path(builder.intent.arguments[0])
    plan.offered = {chat.id for chat in offer.chats} | work.ids_here
    return plan


def _note_source(builder: PlanBuilder, offer: Offer, kept: KeptBackup | None) -> None:
    if kept:
        builder.note(
            f"Cursor overwrites {kept.backup.name} whenever it quits, so what only that file held "
            f"is kept in {kept.archive}. This command reads it from there."
        )
    if versions := offer.earlier_versions:
        builder.note(
            f"The archive also has {count(len(versions), 'earlier version')} of these chats "
            f"({some(each[:8] for each in versions)}). --chat brings one by its id."
        )


def map_arguments(maps: Iterable[tuple[str, str]]) -> list[str]:
    return [word for old, new in maps for word in ("--map", f"{old}={absolute_argument(new)}")]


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


def _heads(source: Profile, chosen: list[Conversation]) -> dict[str, list[str]]:
    """Returns, by each chat's id, its own id or else those of the chosen chats that it serves."""
    catalog, heads = source.catalog, dict[str, list[str]]()
    subagents = {child.id for chat in chosen for child in catalog.children_of(chat.id)}
    for chat in sorted(chosen, key=lambda each: each.id in subagents):
        if chat.id not in heads:
            for member in catalog.family_of(chat.id):
                heads.setdefault(member.id, []).append(chat.id)
    return heads


def _pair_families(
    pairer: Pairer, source: Profile, chosen: list[Conversation], heads: dict[str, list[str]]
) -> dict[str, Pairing]:
    """Pairs each head. Where one keeps its ids, its subagents become heads in `heads`.

    A person types in a side chat, so that can go two ways while its parent does not.
    """
    pairings: dict[str, Pairing] = {}
    pending = [chat for chat in chosen if chat.id in heads[chat.id]]
    while pending:
        pairings |= {chat.id: Pairing() for chat in pending} | pairer.pair(pending)
        unchanged = [chat for chat in pending if pairings[chat.id].keeps_ids]
        children = (child for chat in unchanged for child in source.catalog.children_of(chat.id))
        pending = list({c.id: c for c in children if c.id not in pairings}.values())
        for chat in unchanged:
            for member in source.catalog.family_of(chat.id)[1:]:
                heads[member.id] = [each for each in heads.get(member.id, ()) if each != chat.id]
        for chat in pending:
            for member in source.catalog.family_of(chat.id):
                heads.setdefault(member.id, []).append(chat.id)
    return pairings


class _Import:
    def __init__(
        self, source: Profile, builder: PlanBuilder, places: ImportPlaces, request: _Request
    ) -> None:
        self._source, self._builder, self._places = source, builder, places
        self._request, self._here = request, builder.profile.catalog.conversations
        layout = source.layout
        # Masked text must never take the place of the real one.
        is_redacted = layout.kind is DataKind.ARCHIVE and read_description(layout.root).is_redacted
        self._may_replace = not is_redacted
        self._adder = ChatAdder(
            source,
            builder,
            places,
            may_replace=self._may_replace,
            respects_removals=request.skip_deleted,
        )
        self._stay_deleted: list[Conversation] = []
        self._documents = 0
        self.ids_here: set[str] = set()
        """The ids that the source's chats have in the destination."""

    def add(self, chosen: list[Conversation]) -> None:
        source, profile = self._source, self._builder.profile
        heads = _heads(source, chosen)
        pairings: dict[str, Pairing] = {}
        if self._request.keep_both:
            label = source.layout.host or source.layout.given.name
            pairer = Pairer(source, profile, label, may_replace=self._may_replace)
            pairings = _pair_families(pairer, source, chosen, heads)
        for done, chat in enumerate(chosen, 1):
            profile.progress("Planning", done, len(chosen))
            for head_id in heads[chat.id]:
                self._add_one(chat, head_id, pairings.get(head_id, Pairing()))
        if self._request.wants_everything:
            self._add_uncited_parts(chosen)

    def _add_one(self, chat: Conversation, head_id: str, pairing: Pairing) -> None:
        """Adds a chat, or the subagent of the chat `head_id`. A shared one comes once per id."""
        new_id = pairing.renumbering.id_of(chat.id)
        if pairing.is_redundant or new_id in self.ids_here:
            return
        present, head = self._here.get(new_id), self._here.get(pairing.renumbering.id_of(head_id))
        is_deleted = any(each and each.state is State.DELETED for each in (present, head))
        if self._request.skip_deleted and is_deleted:
            self._stay_deleted.append(chat)
            return
        self.ids_here.add(new_id)
        owner, location = present or pairing.sibling, self._places.location_of(chat)
        target = None if chat.format is Format.CLI else self._places.workspace_of(chat, owner)
        location = (pairing.sibling and pairing.sibling.location) or location
        self._adder.add(
            IncomingChat(chat, target, location, pairing.renumbering, pairing.is_settled)
        )

    def _add_uncited_parts(self, chosen: list[Conversation]) -> None:
        """Adds the plans, canvases and archived blobs that no chat is known to cite."""
        source = self._source
        if source.layout.kind is DataKind.ARCHIVE and self._builder.intent.chats:
            self._adder.shared_rows.add_every_blob()
        by_place = {chat.location: chat for chat in chosen}
        by_slug = {
            slug: chat
            for place, chat in by_place.items()
            if place
            for slug in ids.project_slugs(place)
        }
        files = source.parts.cited_files
        for folder in filter(holds_documents, files.folders()):
            target = folder
            if chat := by_slug.get(folder_owner(folder) or ""):
                target = self._places.folder_for(folder, chat, None, self._places.location_of(chat))
            for file in files.in_folder(folder):
                self._documents += self._adder.add_document(file, target)

    def finish(self, chosen: list[Conversation], root: Path) -> None:
        builder, adder, intent = self._builder, self._adder, self._builder.intent
        adder.finish()
        blobs = adder.shared_rows.blobs
        for note in self._places.notes:
            builder.note(note)
        if adder.ownerless:
            builder.note(
                f"The source names no workspace for {some(adder.ownerless)}. Afterwards, "
                "`cursorkit doctor` looks for one in the workspaces' backups, or give each one "
                "with `cursorkit attach CHAT --to PATH`."
            )
        conflicting = set(intent.conflicts).difference(chat.id for chat in intent.chats)
        conflicts = [chat for chat in chosen if chat.id in conflicting]
        stay_deleted = list({chat.id: chat for chat in self._stay_deleted}.values())
        others = len(intent.chats) + len(conflicts) + adder.left_out + len(stay_deleted)
        same = max(len(chosen) - others, 0)
        if intent.chats or blobs or self._documents:
            into = {move.new for move in intent.moves if move.new}
            place = f" into {into.pop()}" if len(into) == 1 and not adder.ownerless else ""
            amounts = (
                (len(intent.chats), "chat"),
                (len(blobs), "blob"),
                (self._documents, "plan or canvas file"),
            )
            what = " and ".join(count(number, noun) for number, noun in amounts if number)
            intent.summary.append(f"Import {what} from {root}{place}.")
        elif same == len(chosen):
            intent.summary.append(
                f"Nothing to do: the data already has the {count(same, 'chat')} of {root}."
            )
            return
        else:
            intent.summary.append(f"Nothing is imported from {root}.")
        for number, chats, fate in (
            (same, [], "Already here"),
            (len(conflicts), conflicts, "In conflict, and kept as they are here"),
            (len(stay_deleted), stay_deleted, "Deleted here, and left so"),
            (adder.left_out, [], "Left out, as the notes say"),
        ):
            if number:
                names = (masked_title(chat.title) or chat.id for chat in chats)
                titles = f" ({some(names)})" if chats else ""
                intent.summary.append(f"{fate}: {count(number, 'chat')}{titles}.")

    def tell_of_hidden(self, suggested: list[MoveSummary]) -> None:
        builder, unseen = self._builder, self._places.unseen
        for each in suggested:
            flag = command_line("--map", f"{each.old}={each.new}").partition(" ")[2]
            builder.note(
                f"{each.old} seems to be {each.new} here ({'; '.join(each.evidence)}). Add: {flag}"
            )
        hidden = [
            chat for chat in builder.intent.chats if chat.listed and chat.workspace_id in unseen
        ]
        if hidden:
            display, layout = builder.profile.catalog.display, builder.profile.layout
            places = list(
                dict.fromkeys(display(unseen[chat.workspace_id or ""]) or "" for chat in hidden)
            )
            guesses = {each.old: each.new for each in suggested}
            builder.intent.afterword = (
                f"Still hidden: {count(len(hidden), 'chat')} of {some(places)}, which no window "
                "here can "
                f"open. To bring {'those of the first' if places[1:] else 'them'} to a folder: "
                f"{layout.command('migrate', places[0], guesses.get(places[0], 'NEW'))}"
            )
