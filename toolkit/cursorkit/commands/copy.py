"""Plans `copy`, which gives another workspace its own copies of chats, as Cursor's Fork does."""

import itertools
import os
import re
from collections.abc import Sequence

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.plan.builder import PlanBuilder, require_writable
from cursorkit.change.plan.model import Intent, Plan
from cursorkit.chats.filter import ChatFilter, refuse_last_beside_workspace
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
from cursorkit.text.wording import count, first_few

_TITLE_NUMBER = re.compile(r"^\(\d+\) ")


def plan_copy(
    profile: Profile,
    chats: Sequence[str] = (),
    *,
    to: str | os.PathLike[str],
    workspace: str | os.PathLike[str] | None = None,
) -> Plan:
    """Plans copying the named chats, or all chats of a workspace, to the workspace of `to`.

    The copies get new ids, and their links point into `to`. A chat that already has a copy there is
    not copied again.
    """
    require_writable(profile.layout)
    chats = [chats] if isinstance(chats, str) else chats
    if not (chats or workspace):
        raise UsageError("Name the chats to copy, or give --workspace OLD for all of a folder's.")
    arguments = list(chats)
    if workspace:
        arguments += ["--workspace", absolute_argument(workspace)]
    arguments += ["--to", absolute_argument(to)]
    if resumption := plan_resumption(profile, "copy", arguments):
        return resumption
    builder = PlanBuilder(profile, Intent("copy", arguments, brings_chats=True))
    copier = _Copier(builder, os.fspath(to), os.fspath(workspace) if workspace else None)
    originals = copier.plan(chats)
    plan = builder.finish()
    plan.offered = set(profile.catalog.with_families(chat.id for chat in originals))
    return plan


def _obstacle_to_copying(chat: Conversation) -> str | None:
    """Returns the reason why a chat can't be copied, or None if it can."""
    if chat.read_only_stores:
        return f"it has a store that cursorkit never writes ({first_few(chat.read_only_stores)})"
    if chat.has_nested_record or (chat.is_outside_editor and chat.format is not Format.CLI):
        return "Cursor can't open a chat of its kind"
    return None if chat.state is State.ACTIVE else f"it is {chat.state.value}"


class _Copier:
    """Chooses the chats to copy to one workspace, and adds the steps that copy them to a plan."""

    def __init__(self, builder: PlanBuilder, to: str, workspace: str | None) -> None:
        profile = builder.profile
        self._builder = builder
        self._catalog = profile.catalog
        self._workspace = workspace
        self._destinations = Destinations(profile.catalog, profile.warnings)
        self._target = self._destinations.require(to)
        self._source_folder: Location | None = None
        if workspace:
            source = self._destinations.by_id(workspace)
            self._source_folder = (
                source.location if source else self._destinations.place_of(workspace)
            )
        self._taken_titles = {chat.title for chat in self._catalog.conversations.values()}
        self._originals = {
            fork_origin(chat.id): chat
            for chat in self._catalog.conversations.values()
            if chat.state is State.ACTIVE
        }
        """The active chats, by the origin that the id of a copy of each would carry."""
        self._forks = {
            (forked_from(chat.id), self._place_key(chat)): chat
            for chat in self._catalog.conversations.values()
            if chat.state is not State.DELETED
        }
        """The undeleted chats, by the origin that their id carries and by their place."""

    def _place_key(
        self, owner: Conversation | Workspace, chat_format: Format | None = None
    ) -> object:
        """Returns a key for where a chat is listed, or where a workspace lists chats of a format.

        The key is the workspace's id, except that the command-line agent goes by the path alone.
        """
        if isinstance(owner, Conversation):
            chat_format = owner.format
        if chat_format is Format.CLI:
            return owner.location and owner.location.key(self._catalog.platform)
        return owner.workspace_id if isinstance(owner, Conversation) else owner.id

    def _choose_chats(self, names: Sequence[str]) -> list[Conversation]:
        """Returns the named chats and those of the source workspace, without their subagents.

        A named chat that can't be copied is an error. Any other such chat only gets a note.
        """
        catalog = self._catalog
        if self._workspace:
            refuse_last_beside_workspace(names)
        chats = [catalog.find_chat(name) for name in names]
        for chat in chats:
            if obstacle := _obstacle_to_copying(chat):
                raise CursorkitError(
                    f"Chat {chat.id} can't be copied: {obstacle}. `cursorkit export` saves its "
                    "text."
                )
        if self._workspace:
            chats += self._copyable_chats_of(self._workspace)
        subagent_ids = {
            subagent.id for chat in chats for subagent in catalog.family_of(chat.id)[1:]
        }
        chats_by_id = {chat.id: chat for chat in chats if chat.id not in subagent_ids}
        return list(chats_by_id.values())

    def _copyable_chats_of(self, workspace: str) -> list[Conversation]:
        """Returns a workspace's top-level chats that can be copied and are not in the target."""
        catalog = self._catalog
        old, new = self._source_folder, self._target.location
        selected = ChatFilter(workspaces=[workspace]).select(catalog)
        # A worktree may lie inside the folder that it was made from.
        is_target_in_source = bool(new and old and old.contains(new, catalog.platform))
        copyable = []
        for selected_chat in selected:
            chat = catalog.conversations[selected_chat.id]
            is_in_target_folder = (
                is_target_in_source
                and new
                and chat.location
                and new.contains(chat.location, catalog.platform)
            )
            if chat.id in catalog.subagent_ids:
                continue
            if is_in_target_folder or chat.workspace_id == self._target.id:
                continue
            if obstacle := _obstacle_to_copying(chat):
                self._builder.note(f"Chat {chat.id} is not copied: {obstacle}.")
            else:
                copyable.append(chat)
        return copyable

    def _target_workspace(self, chat: Conversation) -> Workspace:
        """Returns the workspace that receives the copy of a chat.

        A chat of a subfolder of the source goes to the same subfolder of the target, if it exists.
        """
        old, new = self._source_folder, self._target.location
        location = chat.location
        if not (old and new and location and old.contains(location, self._catalog.platform)):
            return self._target
        subfolder = new.join(*location.segments[len(old.segments) :])
        if subfolder == new:
            return self._target
        is_file = subfolder.name.endswith(WORKSPACE_FILE_SUFFIX)
        return self._destinations.find(subfolder, is_file=is_file) or self._target

    def _is_covered_by_original(self, chat: Conversation, place_key: object) -> bool:
        """Returns True if a chat is a copy whose original is in that place and contains it all."""
        store = self._builder.profile.chats
        original = self._originals.get(forked_from(chat.id) or "")
        if original is None or self._place_key(original) != place_key:
            return False
        return store.version(original).contains(store.version(chat))

    def _new_ids_and_title(self, chat: Conversation, target: Workspace) -> Renumbering:
        """Picks unused ids for the copies of a chat and its subagents, and a numbered title."""
        existing = self._catalog.conversations
        family = self._catalog.family_of(chat.id)
        for attempt in itertools.count():
            new_ids = {
                member.id: copy_id(member.id, CopyKind.FORK, target.id, chat.id, str(attempt))
                for member in family
            }
            if not any(new_id in existing for new_id in new_ids.values()):
                break
        plain_title = _TITLE_NUMBER.sub("", chat.title or "Untitled chat")
        candidates = (f"({number}) {plain_title}" for number in itertools.count(1))
        title = next(candidate for candidate in candidates if candidate not in self._taken_titles)
        self._taken_titles.add(title)
        return Renumbering(new_ids, {chat.id: title})

    def plan(self, names: Sequence[str]) -> list[Conversation]:
        """Plans the copies. Returns the chosen chats, including those that already have a copy."""
        builder = self._builder
        catalog = self._catalog
        chosen = self._choose_chats(names)
        target_name = catalog.display(self._target.location) or self._target.id
        places = ImportPlaces(builder.profile, builder.profile, [])
        if self._source_folder and self._target.location:
            places.add_rule(self._source_folder, self._target.location)
        adder = ChatAdder(builder.profile, builder, places)
        copied_before = 0
        for done, chat in enumerate(sorted(chosen, key=lambda chat: chat.workspace_id or ""), 1):
            builder.profile.progress("Planning", done, len(chosen))
            target = self._target_workspace(chat)
            place_key = self._place_key(target, chat.format)
            has_copy = (fork_origin(chat.id), place_key) in self._forks
            if has_copy or self._is_covered_by_original(chat, place_key):
                copied_before += 1
                continue
            renumbering = self._new_ids_and_title(chat, target)
            for member in catalog.family_of(chat.id):
                workspace = None if member.format is Format.CLI else target
                adder.add(IncomingChat(member, workspace, target.location, renumbering))
        adder.finish()
        self._note_files_outside_target(adder.edited_files)
        self._write_summary(target_name, copied_before)
        return chosen

    def _write_summary(self, target_name: str, copied_before: int) -> None:
        """Says in the plan's summary how many chats are copied, and how many were copied before."""
        summary = self._builder.intent.summary
        copied = len(self._builder.intent.chats)
        if copied:
            summary.append(
                f"Copy {count(copied, 'chat')} to {target_name}. The originals stay as they are."
            )
            if copied_before:
                summary.append(
                    f"Copied there before, and not again: {count(copied_before, 'chat')}."
                )
        elif copied_before:
            summary.append(
                f"Nothing to do: {target_name} has its copy of {count(copied_before, 'chat')} "
                "already."
            )
        else:
            summary.append(f"Nothing to do: no chat is there to copy to {target_name}.")

    def _note_files_outside_target(self, edited_files: dict[str, list[str]]) -> None:
        """Adds a note for each copy whose checkpoints would restore files outside the target."""
        folder = self._target.location
        platform = self._catalog.platform
        for chat_id, uris in edited_files.items():
            files = filter(None, map(parse_uri, uris))
            outside = [file for file in files if not (folder and folder.contains(file, platform))]
            if outside:
                self._builder.note(
                    f"Restoring a checkpoint of copy {chat_id} would still write outside its "
                    f"folder, to {first_few(file.display(platform) for file in outside)}."
                )
