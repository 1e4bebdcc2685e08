"""Moves the transcripts and command-line chats, which `~/.cursor` keeps by project path."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cursorkit.change.plan.builder import PlanBuilder
from cursorkit.change.plan.merging import merge_files
from cursorkit.chats.compare import ChatVersion, version_of_store
from cursorkit.edits.moving.relocation import Relocation, lookups
from cursorkit.errors import UnreadableError
from cursorkit.format import stores
from cursorkit.format.model import Conversation, Workspace, WorkspaceLink
from cursorkit.format.stores import cli, sdk
from cursorkit.format.stores.transcripts import PATH_BOUND_FILES
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.paths.mapping import PathMap
from cursorkit.system.files import list_directory


def move_copies(builder: PlanBuilder, owners: Mapping[str, Workspace]) -> None:
    """Plans to move each chat's transcripts to its new project's folder, one chat at a time.

    Different projects can share one such folder, so it is not moved whole.
    """
    catalog = builder.profile.catalog
    chats = catalog.with_subagents(owners).values()
    copies = {copy.entry: copy for chat in chats for copy in chat.copies}
    for entry, copy in copies.items():
        store, root = stores.file_store(copy.format), copy.root
        owner = store and not store.follows_folder and owners.get(store.chat_id_of(entry))
        if not (store and owner and owner.location):
            continue
        if not builder.first_visit(("moved copy", entry)):
            continue  # another move of the plan has taken it, with a store of the same chat
        target = store.folder_for(root, owner.location, catalog.platform)
        is_elsewhere = target and not (target.exists() and target.samefile(copy.folder))
        if target and is_elsewhere and builder.may_write_or_note(root, store.description):
            merge_files(builder, entry, target / store.inner / entry.name, keep_both=True)


def move_project_files(builder: PlanBuilder, relocation: Relocation) -> dict[str, str]:
    """Plans to move the rest of a project's folder under `~/.cursor`, unless it is shared.

    Returns the new name of each place there that a chat may link to.
    """
    catalog, links = relocation.catalog, {}
    moving = {source.id for source, _ in relocation.pairs}
    slug_owners = lookups(builder).slug_owners
    shared = {
        ids.project_slugs(target.location)[0].lower()
        for _, target in relocation.pairs
        if target.location and ids.project_slugs(target.location)
    }
    vacated = relocation.path_map(vacated_only=True)
    for source, target in relocation.pairs:
        if not source.location or not target.location or not vacated.location(source.location):
            continue
        for root in stores.TRANSCRIPTS.roots(builder.profile.layout):
            new = stores.TRANSCRIPTS.folder_for(root, target.location, catalog.platform)
            for slug in ids.project_slugs(source.location):
                old = root / slug
                is_shared = slug.lower() in shared or slug_owners[slug.lower()] - moving
                is_ours = not is_shared and builder.pending.locate(old) == old
                if new and is_ours and old.is_dir() and builder.may_write(old):
                    renamed = _move_contents(builder, old, new)
                    for before, after in {old: new, **renamed}.items():
                        links[_link_to(before, root)] = _link_to(after, root)
                    shared |= {slug.lower()}
    return links


def _link_to(path: Path, root: Path) -> str:
    """Returns a path under `.cursor/projects` as text that starts with that folder's name."""
    return f".cursor/projects/{path.relative_to(root).as_posix()}"


def _move_contents(builder: PlanBuilder, old: Path, new: Path) -> dict[Path, Path]:
    """Plans to move a project folder's files, but no other chat's. Returns those renamed."""
    chats = builder.profile.catalog.conversations
    renamed: dict[Path, Path] = {}
    for entry in list_directory(old):
        if entry.name == stores.TRANSCRIPTS.inner:
            for left in filter(builder.pending.locate, list_directory(entry)):
                chat = chats.get(stores.TRANSCRIPTS.chat_id_of(left))
                if chat is None or (chat.workspace_id is None and not chat.read_only_stores):
                    merge_files(builder, left, new / entry.name / left.name, keep_both=True)
            builder.remove_if_emptied(entry)
        elif entry.name not in (*PATH_BOUND_FILES, sdk.FOLDER):
            renamed |= merge_files(builder, entry, new / entry.name, keep_both=True, is_shared=True)
    builder.remove_if_emptied(old)
    return renamed


def loose_transcripts(builder: PlanBuilder, relocation: Relocation) -> dict[str, Workspace]:
    """Returns the new place of each chat that is only a transcript, and has no workspace."""
    known, old = lookups(builder), relocation.old
    vacated, found = relocation.path_map(vacated_only=True), {}
    placed = [(chat, chat.location) for chat in known.transcripts_by_place.under(old)]
    for slug in ids.project_slugs(old):
        unowned = [] if known.slug_owners[slug.lower()] else known.transcripts_by_slug[slug]
        placed += [(chat, old) for chat in unowned]
    for chat, place in placed:
        if place and (new := vacated.location(place)) and new != place:
            found[chat.id] = Workspace("", new)
    return found


class CliCopy(NamedTuple):
    """Describes one directory of a command-line chat, and the folder that it is to follow."""

    chat: Conversation
    link: WorkspaceLink
    old: Location | None
    new: Location


class CliMove(NamedTuple):
    """Says where a command-line chat's directory goes, and whether it replaces a copy there."""

    copy: CliCopy
    target: Path
    replaces: bool


def moving_cli_chats(
    builder: PlanBuilder, relocation: Relocation, moving: Collection[str] = ()
) -> list[CliCopy]:
    """Returns the command-line chats that a move covers, each with its new working directory.

    It leaves out those of the `moving` workspaces that another move of the plan covers.
    """
    catalog = relocation.catalog
    targets = {source.id: target.location for source, target in relocation.pairs}
    vacated = relocation.path_map(vacated_only=True)
    # The command-line agent, unlike the editor, resolves symlinks.
    real_old = _resolved(relocation, relocation.old.parent).join(relocation.old.name)
    resolved = PathMap([(real_old, relocation.new)], catalog.platform)
    hashes = ids.cli_chat_hashes(relocation.old, catalog.platform)
    known, found = lookups(builder), []
    near = []
    for name in (*targets, *hashes):
        near += known.cli_by_name[name]
    for old in (relocation.old, real_old):
        near += known.cli_by_place.under(old)
    for link, chat in {link: chat for chat, link in near}.items():
        if link.workspace_id in moving and link.workspace_id not in targets:
            continue
        owner = catalog.workspaces.get(link.workspace_id or "")
        place = (owner and owner.location) or link.location
        place = place or (relocation.old if link.source.file.parts[-3] in hashes else None)
        new = targets.get(link.workspace_id or "") or (place and vacated.location(place))
        if new is None and place and not relocation.old_remains and not relocation.is_inward:
            new = resolved.location(place)
        if new is None or new.is_remote or new == place:
            continue
        # A move that we worked out may hold for only some of the folders in OLD.
        is_doubtful = bool(relocation.evidence) and link.workspace_id not in targets
        if not is_doubtful or _will_exist(builder, relocation, new):
            found.append(CliCopy(chat, link, place, _resolved(relocation, new)))
        else:
            relocation.stranded[link] = (
                f"Command-line chat {chat.id} stays with {catalog.display(place)}, since "
                f"{catalog.display(new)} is not a folder."
            )
    return found


def _will_exist(builder: PlanBuilder, relocation: Relocation, folder: Location) -> bool:
    """Returns True if a folder will exist after the plan, or if that can't be checked here."""
    folders = relocation.catalog.folders
    is_checkable = folders.is_local or relocation.move_folder
    return (
        not is_checkable
        or folder == relocation.new
        or builder.pending.exists(folders.native(folder))
    )


def _resolved(relocation: Relocation, location: Location) -> Location:
    """Resolves the symlinks in a path as the command-line agent does."""
    return location if relocation.is_respelling else relocation.catalog.folders.resolved(location)


def move_cli_chat(builder: PlanBuilder, copy: CliCopy) -> CliMove | None:
    """Plans to file a command-line chat under its new folder. Returns None if it has to stay."""
    platform, new = builder.profile.catalog.platform, copy.new
    directory = target = copy.link.source.file.parent
    if not builder.first_visit(directory) or not builder.may_write_or_note(
        directory.parent.parent, stores.CLI.description
    ):
        return None
    old_hashes = ids.cli_chat_hashes(copy.old, platform) if copy.old else []
    has_lower_drive = directory.parent.name in old_hashes[1:]
    if directory.parent.name != cli.ACP_FOLDER:
        digest = ids.cli_chat_hashes(new, platform)[-1 if has_lower_drive else 0]
        target = directory.parent.with_name(digest) / directory.name
    replaces = target != directory and builder.pending.exists(target)
    if replaces and not _can_replace_store(builder, directory, target):
        builder.profile.warnings.add(
            f"Command-line chat {copy.chat.id} does not move: {target} is another copy of it, "
            f"with messages of its own. This one stays where it is, in {directory}."
        )
        return None
    if replaces:
        builder.note(f"{target} is a copy with no message of its own, and goes into the journal.")
        builder.rely_on(target / cli.STORE_FILE)
        builder.displace(target)
    if target != directory:
        builder.move(directory, target)
        builder.remove_if_emptied(directory.parent)
    cwd = new.fs_path(platform)
    if new.has_drive and not has_lower_drive:
        cwd = cwd[0].upper() + cwd[1:]
    builder.edit_json_file(target / cli.META_FILE, partial(cli.with_cwd, cwd=cwd))
    return CliMove(copy, target, replaces)


def _can_replace_store(builder: PlanBuilder, directory: Path, other: Path) -> bool:
    """Returns True if the chat in `directory` has every message of the copy in `other`."""

    def version(place: Path) -> ChatVersion:
        """Reads the messages of the store in a chat's directory."""
        store = place / cli.STORE_FILE
        return (
            version_of_store(builder.profile.reader.open(store))
            if store.exists()
            else ChatVersion({})
        )

    try:
        ours, theirs = version(directory), version(other)
    except UnreadableError:
        return False
    is_unread = not any(theirs.messages.values()) and (other / cli.STORE_FILE).exists()
    return builder.pending.locate(other) == other and ours.holds_whole(theirs) and not is_unread
