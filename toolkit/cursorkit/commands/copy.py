"""`copy`: gives another workspace its own copies of chats, as Cursor's Fork does."""

import os
import re
from collections.abc import Sequence
from itertools import count as numbers

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.chats import ChatAdder, IncomingChat
from cursorkit.edits.adding.places import ImportPlaces
from cursorkit.edits.arguments import absolute_argument
from cursorkit.edits.destination import WORKSPACE_FILE_SUFFIX, Destinations
from cursorkit.errors import CursorkitError, UsageError
from cursorkit.format.messages.renumbering import (
    CopyKind,
    Renumbering,
    copy_id,
    fork_origin,
    forked_from,
)
from cursorkit.format.model import Conversation, Format, State, Workspace
from cursorkit.paths.location import Location, parse_uri
from cursorkit.text.wording import count, some

_NUMBERED = re.compile(r"^\(\d+\) ")


def plan_copy(
    profile: Profile,
    chats: Sequence[str] = (),
    *,
    to: str | os.PathLike[str],
    workspace: str | os.PathLike[str] | None = None,
) -> Plan:
    """Work out how to copy chats, or all of a workspace's, to the workspace of `to`.

    The copies get new ids, and their links point into `to`. A chat that has a copy there already
    gets no other.
    """
    require_writable(profile.layout)
    chats = [chats] if isinstance(chats, str) else chats
    if not (chats or workspace):
        raise UsageError("Name the chats to copy, or give --workspace OLD for all of a folder's.")
    arguments = [*chats, *(["--workspace", absolute_argument(workspace)] if workspace else [])]
    arguments += ["--to", absolute_argument(to)]
    if resumption := plan_resumption(profile, "copy", arguments):
        return resumption
    builder = PlanBuilder(profile, Intent("copy", arguments, brings_chats=True))
    copier = _Copier(builder, os.fspath(to), os.fspath(workspace) if workspace else None)
    originals = copier.plan(chats)
    plan = builder.finish()
    plan.offered = set(profile.catalog.with_families(chat.id for chat in originals))
    return plan


def _obstacle(chat: Conversation) -> str | None:
    if chat.unwritten:
        return f"it has a store that cursorkit never writes ({some(chat.unwritten)})"
    if chat.has_nested_record or (chat.is_outside_editor and chat.format is not Format.CLI):
        return "Cursor can't open a chat of its kind"
    return None if chat.state is State.ACTIVE else f"it is {chat.state.value}"


class _Copier:
    def __init__(self, builder: PlanBuilder, to: str, workspace: str | None) -> None:
        profile = builder.profile
        self._builder, self._catalog, self._workspace = builder, profile.catalog, workspace
        self._destinations = Destinations(profile.catalog, profile.warnings)
        self._target = self._destinations.require(to)
        self._old: Location | None = None
        if workspace:
            known = self._destinations.by_id(workspace)
            self._old = known.location if known else self._catalog.folders.parse(workspace)
        self._titles = {chat.title for chat in self._catalog.conversations.values()}
        self._originals = {
            fork_origin(chat.id): chat
            for chat in self._catalog.conversations.values()
            if chat.state is State.ACTIVE
        }
        self._forks = {
            (forked_from(chat.id), self._place_of(chat)): chat
            for chat in self._catalog.conversations.values()
            if chat.state is not State.DELETED
        }

    def _place_of(self, owner: Conversation | Workspace, form: Format | None = None) -> object:
        """The command-line agent goes by the path alone."""
        form = owner.format if isinstance(owner, Conversation) else form
        if form is Format.CLI:
            return owner.location and owner.location.key(self._catalog.platform)
        return owner.workspace_id if isinstance(owner, Conversation) else owner.id

    def _chosen(self, names: Sequence[str]) -> list[Conversation]:
        catalog, new = self._catalog, self._target.location
        named = [catalog.find_chat(text) for text in names]
        for chat in named:
            if obstacle := _obstacle(chat):
                raise CursorkitError(
                    f"Chat {chat.id} can't be copied: {obstacle}. `cursorkit export` saves its "
                    "text."
                )
        found = ChatFilter(workspaces=[self._workspace]).select(catalog) if self._workspace else []
        # A worktree may lie inside the folder that it was made from.
        is_inside = bool(new and self._old and self._old.contains(new, catalog.platform))
        for chat in (catalog.conversations[each.id] for each in found):
            is_there = (
                is_inside
                and new
                and chat.location
                and new.contains(chat.location, catalog.platform)
            )
            if chat.id in catalog.subagent_ids or is_there or chat.workspace_id == self._target.id:
                continue
            if obstacle := _obstacle(chat):
                self._builder.note(f"Chat {chat.id} is not copied: {obstacle}.")
            else:
                named.append(chat)
        children = {each.id for chat in named for each in catalog.family_of(chat.id)[1:]}
        return list({chat.id: chat for chat in named if chat.id not in children}.values())

    def _target_of(self, chat: Conversation) -> Workspace:
        """A chat of a folder within OLD goes to that folder within the new one, if any."""
        old, new, place = self._old, self._target.location, chat.location
        if old and new and place and old.contains(place, self._catalog.platform):
            inner = new.join(*place.segments[len(old.segments) :])
            is_file = inner.name.endswith(WORKSPACE_FILE_SUFFIX)
            return (
                inner != new and self._destinations.find(inner, is_file=is_file)
            ) or self._target
        return self._target

    def _has_original(self, chat: Conversation, place: object) -> bool:
        """Whether it is a copy that has nothing more than its original there."""
        store, original = (
            self._builder.profile.chats,
            self._originals.get(forked_from(chat.id) or ""),
        )
        if original is None or self._place_of(original) != place:
            return False
        return store.version(original).contains(store.version(chat))

    def _renumbering(self, chat: Conversation, target: Workspace) -> Renumbering:
        known, family = self._catalog.conversations, self._catalog.family_of(chat.id)
        offers = (
            {c.id: copy_id(c.id, CopyKind.FORK, target.id, chat.id, str(n)) for c in family}
            for n in numbers()
        )
        ids = next(each for each in offers if not any(new in known for new in each.values()))
        plain = _NUMBERED.sub("", chat.title or "Untitled chat")
        title = next(each for n in numbers(1) if (each := f"({n}) {plain}") not in self._titles)
        self._titles.add(title)
        return Renumbering(ids, {chat.id: title})

    def plan(self, names: Sequence[str]) -> list[Conversation]:
        """Returns the chats that were to be copied, those with a copy already included."""
        builder, catalog = self._builder, self._catalog
        chosen, place = (
            self._chosen(names),
            catalog.display(self._target.location) or self._target.id,
        )
        places = ImportPlaces(builder.profile, builder.profile, [])
        if self._old and self._target.location:
            places.add_rule(self._old, self._target.location)
        adder, already = ChatAdder(builder.profile, builder, places), 0
        for done, chat in enumerate(sorted(chosen, key=lambda each: each.workspace_id or ""), 1):
            builder.profile.progress("Planning", done, len(chosen))
            target = self._target_of(chat)
            there = self._place_of(target, chat.format)
            if (fork_origin(chat.id), there) in self._forks or self._has_original(chat, there):
                already += 1
                continue
            renumbering = self._renumbering(chat, target)
            for each in catalog.family_of(chat.id):
                adder.add(
                    IncomingChat(
                        each,
                        None if each.format is Format.CLI else target,
                        target.location,
                        renumbering,
                    )
                )
        adder.finish()
        self._note_outside(adder.edited_files)
        summary, copied = builder.intent.summary, len(builder.intent.chats)
        if copied:
            summary.append(
                f"Copy {count(copied, 'chat')} to {place}. The originals stay as they are."
            )
            summary += [f"Copied there before, and not again: {count(already, 'chat')}."] * bool(
                already
            )
        elif already:
            summary.append(
                f"Nothing to do: {place} has its copy of {count(already, 'chat')} already."
            )
        else:
            summary.append(f"Nothing to do: no chat is there to copy to {place}.")
        return chosen

    def _note_outside(self, edited_files: dict[str, list[str]]) -> None:
        new, platform = self._target.location, self._catalog.platform
        for chat_id, uris in edited_files.items():
            files = filter(None, map(parse_uri, uris))
            if outside := [each for each in files if not (new and new.contains(each, platform))]:
                self._builder.note(
                    f"Restoring a checkpoint of copy {chat_id} would still write outside its "
                    "folder, "
                    f"to {some(each.display(platform) for each in outside)}."
                )
