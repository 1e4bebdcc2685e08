"""`import SOURCE`, from the chats to take to a plan."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime

from cursorkit.archives.reading import ArchiveReader
from cursorkit.change.apply import plan_resumption
from cursorkit.change.builder import PlanBuilder
from cursorkit.change.plan import Intent, Plan
from cursorkit.chats.filter import ALL_STATES, ChatFilter
from cursorkit.chats.index_faults import is_in_editor
from cursorkit.chats.profile import Profile
from cursorkit.commands.importing.pairing import Pairer, Pairing
from cursorkit.edits.adding.chats import ChatAdder, Incoming
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.edits.arguments import absolute_argument, filter_arguments
from cursorkit.edits.finding.elsewhere import suggest_maps
from cursorkit.edits.finding.moves import MoveSummary
from cursorkit.errors import CursorkitError
from cursorkit.format.model import Conversation, Format, State
from cursorkit.reporting import Topic
from cursorkit.secrets.titles import masked_title
from cursorkit.sources.archive import read_description
from cursorkit.sources.layout import DataKind
from cursorkit.sources.verification import verify_snapshot
from cursorkit.text.wording import command_line, count, some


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
    taken besides those that the others choose. Nothing is written.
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
    with (
        nullcontext(source)
        if isinstance(source, Profile)
        else profile.open_other(source, source_user) as origin
    ):
        _require_intact(origin)
        places = ImportPlaces(origin, profile, maps)
        chosen = _choose(origin, builder, chats, others, keep_both)
        suggested = suggest_maps(origin, profile, filter(places.is_homeless, chosen))
        if suggested and accept(suggested):
            accepted = [(each.old, each.new) for each in suggested]
            places, suggested = ImportPlaces(origin, profile, [*maps, *accepted]), []
            at = 1 + 2 * len(maps)
            arguments[at:at] = map_arguments(accepted)
        # A workspace's backup is expected to list chats whose content is in the destination.
        origin.warnings.drop(Topic.INDEX_WITHOUT_CONTENT)
        work = _Import(origin, builder, places)
        work.add(chosen, keep_both=keep_both, skip_deleted=skip_deleted)
        work.finish(chosen)
        work.tell_of_hidden(suggested)
        origin.reader.check_unchanged()
        return builder.finish()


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


def _require_intact_chats(source: Profile, chats: list[Conversation], blobs: set[str]) -> None:
    """Damage to an archive costs only the chats that it has hit."""
    layout = source.layout
    if layout.kind is DataKind.ARCHIVE:
        reader = ArchiveReader(layout.root, source.global_database)
        if problem := next(reader.problems(source.progress, ({c.id for c in chats}, blobs)), None):
            raise CursorkitError(
                f"The archive {layout.root} is damaged: {problem.path} ({problem.kind.value}: "
                f"{problem.detail}). Nothing was changed. `cursorkit verify` lists all damage; "
                "import other chats with --chat, or from another copy."
            )


def _earlier_versions(source: Profile) -> dict[str, str]:
    is_archive = source.layout.kind is DataKind.ARCHIVE
    return (
        ArchiveReader(source.layout.root, source.global_database).earlier_versions()
        if is_archive
        else {}
    )


def _choose(
    source: Profile, builder: PlanBuilder, chats: Sequence[str], others: ChatFilter, keep_both: bool
) -> list[Conversation]:
    catalog, profile, versions = source.catalog, builder.profile, _earlier_versions(source)
    named = [catalog.find_chat(text).id for text in chats]
    named += [
        each
        for each, of in versions.items()
        if keep_both and of in named and each in catalog.conversations
    ]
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

    offered = [chat for chat in found if chat.id in named or chat.id not in versions]
    if left := [
        each for each, of in versions.items() if each not in named and of in {c.id for c in offered}
    ]:
        builder.note(
            f"The archive also has {count(len(left), 'earlier version')} of these chats "
            f"({some(each[:8] for each in left)}). --chat brings one by its id."
        )
    # By workspace, so that what is worked out for one is needed only for a while.
    chosen = sorted(filter(has_something, offered), key=lambda chat: chat.workspace_id or "")
    if not chosen:
        raise CursorkitError(
            f"{source.layout.root} holds no chat with messages to take, so there is nothing to "
            f"import. To see what it has: {command_line('chats', '--data', source.layout.root)}"
        )
    return chosen


class _Import:
    def __init__(self, source: Profile, builder: PlanBuilder, places: ImportPlaces) -> None:
        self._source, self._builder, self._places = source, builder, places
        self._here, layout = builder.profile.catalog.conversations, source.layout
        # Masked text must never take the place of the real one.
        is_redacted = layout.kind is DataKind.ARCHIVE and read_description(layout.root).is_redacted
        self._adder = ChatAdder(source, builder, places, may_replace=not is_redacted)
        self._stay_deleted: list[Conversation] = []

    def add(self, chosen: list[Conversation], *, keep_both: bool, skip_deleted: bool) -> None:
        source, profile, by_id = self._source, self._builder.profile, {c.id: c for c in chosen}
        label = source.layout.host or source.layout.given.name
        parents = [chat for chat in chosen if chat.parent_id not in by_id]
        pairings = Pairer(source, profile, label).pair(parents) if keep_both else {}
        heads = {each.id: p.id for p in parents for each in source.catalog.family_of(p.id)}
        for done, chat in enumerate(chosen, 1):
            profile.progress("Planning", done, len(chosen))
            head = heads.get(chat.id, chat.id)
            pairing = pairings.get(head, Pairing())
            present, parent = (
                self._here.get(pairing.renumbering.id_of(e)) for e in (chat.id, head)
            )
            if pairing.is_redundant:
                continue
            if skip_deleted and any(
                each and each.state is State.DELETED for each in (present, parent)
            ):
                self._stay_deleted.append(chat)
                continue
            owner, location = present or pairing.sibling, self._places.location_of(chat)
            target = None if chat.format is Format.CLI else self._places.workspace_of(chat, owner)
            location = (pairing.sibling and pairing.sibling.location) or location
            self._adder.add(
                Incoming(chat, target, location, pairing.renumbering, pairing.is_settled)
            )

    def finish(self, chosen: list[Conversation]) -> None:
        blobs, builder, adder = self._adder.finish(), self._builder, self._adder
        _require_intact_chats(self._source, chosen, blobs)
        intent, root = builder.intent, self._source.layout.given
        for note in self._places.notes:
            builder.note(note)
        if adder.ownerless:
            builder.note(
                f"The source names no workspace for {some(adder.ownerless)}. Afterwards, give "
                "each one with `cursorkit attach CHAT --to PATH`."
            )
        conflicting = set(intent.conflicts).difference(chat.id for chat in intent.chats)
        conflicts = [chat for chat in chosen if chat.id in conflicting]
        same = (
            len(chosen)
            - len(intent.chats)
            - len(conflicts)
            - adder.left_out
            - len(self._stay_deleted)
        )
        if intent.chats or blobs:
            into = {move.new for move in intent.moves if move.new}
            place = f" into {into.pop()}" if len(into) == 1 and not adder.ownerless else ""
            amounts = ((len(intent.chats), "chat"), (len(blobs), "blob"))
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
            (len(self._stay_deleted), self._stay_deleted, "Deleted here, and left so"),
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
