"""Transcripts and command-line chats, which live under `~/.cursor` in folders named by path."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.merging import merge_files
from cursorkit.errors import UnreadableError
from cursorkit.history import cli_chats, transcripts
from cursorkit.history.model import Attribution, Claim, Conversation, Workspace
from cursorkit.jobs.migrate.relocation import Relocation
from cursorkit.jsontext import Json, as_dict
from cursorkit.paths import ids
from cursorkit.paths.location import Location
from cursorkit.paths.mapping import PathMap
from cursorkit.storage.files import list_directory

# Trust and approvals were given to the old path, and are the user's to give again.
_NOT_CARRIED = (".workspace-trusted", "mcp-approvals.json", "worker.sock")


def project_directory(root: Path, location: Location) -> Path | None:
    """The folder under `projects` for a workspace. Cursor spells drive letters either way."""
    slugs = ids.project_slugs(location)
    usual = [slug for slug in slugs if slug.lower() == slugs[0].lower()]
    present = [slug for slug in usual if (root / slug).exists()]
    return root / (present or usual)[0] if usual else None


def move_transcripts(builder: PlanBuilder, owners: Mapping[str, Workspace]) -> None:
    """By chat id: different folders can share one slug."""
    found = builder.profile.catalog.transcripts
    entries = {each.entry: owners.get(transcripts.chat_id_of(each.entry)) for each in found}
    for entry, owner in entries.items():
        project = entry.parent.parent
        target = owner and owner.location and project_directory(project.parent, owner.location)
        is_elsewhere = target and not (target.exists() and target.samefile(project))
        if target and is_elsewhere and builder.may_write_or_note(project.parent, "Transcripts"):
            merge_files(builder, entry, target / transcripts.FOLDER / entry.name, keep_both=True)


def move_project_files(builder: PlanBuilder, relocation: Relocation) -> dict[str, str]:
    """The rest of a slug's folder, if no other workspace may own it. Returns the links to map."""
    catalog, links = relocation.catalog, {}
    moving = {source.id for source, _ in relocation.pairs}
    staying = [each.location for each in catalog.workspaces.values() if each.id not in moving]
    shared = {slug.lower() for place in filter(None, staying) for slug in ids.project_slugs(place)}
    shared |= {
        ids.project_slugs(t.location)[0].lower()
        for _, t in relocation.pairs
        if t.location and ids.project_slugs(t.location)
    }
    vacated = relocation.path_map(vacated_only=True)
    for source, target in relocation.pairs:
        if not source.location or not target.location or not vacated.location(source.location):
            continue
        for root in (path / "projects" for path in builder.profile.layout.project_roots):
            new = project_directory(root, target.location)
            for slug in ids.project_slugs(source.location):
                old = root / slug
                is_ours = slug.lower() not in shared and builder.pending.locate(old) == old
                if new and is_ours and old.is_dir() and builder.may_write(old):
                    renamed = _move_contents(builder, old, new)
                    for before, after in {old: new, **renamed}.items():
                        links[_link(before, root)] = _link(after, root)
                    shared |= {slug.lower()}
    return links


def _link(path: Path, root: Path) -> str:
    return f".cursor/projects/{path.relative_to(root).as_posix()}"


def _move_contents(builder: PlanBuilder, old: Path, new: Path) -> dict[Path, Path]:
    chats = builder.profile.catalog.conversations
    renamed: dict[Path, Path] = {}
    for entry in list_directory(old):
        if entry.name == transcripts.FOLDER:
            for left in filter(builder.pending.locate, list_directory(entry)):
                chat = chats.get(transcripts.chat_id_of(left))
                if chat is None or chat.workspace_id is None:
                    merge_files(builder, left, new / entry.name / left.name, keep_both=True)
            builder.remove_if_emptied(entry)
        elif entry.name not in _NOT_CARRIED:
            renamed |= merge_files(builder, entry, new / entry.name, keep_both=True, is_shared=True)
    builder.remove_if_emptied(old)
    return renamed


class CliCopy(NamedTuple):
    """One directory of a command-line chat. The same id can be under several folders."""

    chat: Conversation
    claim: Claim
    old: Location | None
    new: Location


class CliMove(NamedTuple):
    copy: CliCopy
    target: Path
    replaces: bool


def moving_cli_chats(relocation: Relocation) -> list[CliCopy]:
    catalog = relocation.catalog
    targets = {source.id: target.location for source, target in relocation.pairs}
    vacated = relocation.path_map(vacated_only=True)
    # The command-line agent, unlike the editor, resolves symlinks.
    real_old = _resolved(relocation, relocation.old.parent).join(relocation.old.name)
    resolved = PathMap([(real_old, relocation.new)], catalog.platform)
    hashes = ids.cli_chat_hashes(relocation.old, catalog.platform)
    found = []
    for chat in catalog.conversations.values():
        for claim in (
            each for each in chat.claims if each.attribution is Attribution.CLI_DIRECTORY
        ):
            owner = catalog.workspaces.get(claim.workspace_id or "")
            place = (owner and owner.location) or claim.location
            place = place or (relocation.old if claim.source.file.parts[-3] in hashes else None)
            new = targets.get(claim.workspace_id or "") or (place and vacated.location(place))
            if new is None and place and not relocation.old_remains and not relocation.is_inward:
                new = resolved.location(place)
            if new and not new.is_remote and new != place:
                found.append(CliCopy(chat, claim, place, _resolved(relocation, new)))
    return found


def _resolved(relocation: Relocation, location: Location) -> Location:
    return location if relocation.is_respelling else relocation.catalog.folders.resolved(location)


def move_cli_chat(builder: PlanBuilder, copy: CliCopy) -> CliMove | None:
    platform, new = builder.profile.catalog.platform, copy.new
    directory = target = copy.claim.source.file.parent
    if not builder.first_visit(directory) or not builder.may_write_or_note(
        directory.parent.parent, "Command-line chats"
    ):
        return None
    old_hashes = ids.cli_chat_hashes(copy.old, platform) if copy.old else []
    has_lower_drive = directory.parent.name in old_hashes[1:]
    if directory.parent.parent.name == "chats":
        digest = ids.cli_chat_hashes(new, platform)[-1 if has_lower_drive else 0]
        target = directory.parent.with_name(digest) / directory.name
    replaces = target != directory and builder.pending.exists(target)
    if replaces and not _holds_all_of(builder, directory, target):
        builder.profile.warnings.add(
            f"Command-line chat {copy.chat.id} does not move: {target} is another copy of it, "
            f"with messages of its own. This one stays where it is, in {directory}."
        )
        return None
    if replaces:
        builder.note(f"{target} is a copy with no message of its own, and goes into the journal.")
        builder.rely_on(target / cli_chats.STORE)
        builder.displace(target)
    if target != directory:
        builder.move(directory, target)
        builder.remove_if_emptied(directory.parent)
    cwd = new.fs_path(platform)
    if new.has_drive and not has_lower_drive:
        cwd = cwd[0].upper() + cwd[1:]
    builder.edit_json_file(target / cli_chats.META, partial(with_cwd, cwd=cwd))
    return CliMove(copy, target, replaces)


def _holds_all_of(builder: PlanBuilder, directory: Path, other: Path) -> bool:
    def messages(place: Path) -> list[str]:
        store = place / cli_chats.STORE
        return (
            cli_chats.message_digests(builder.profile.reader.open(store)) if store.exists() else []
        )

    try:
        ours, theirs = messages(directory), messages(other)
    except UnreadableError:
        return False
    is_unread = not theirs and (other / cli_chats.STORE).exists()
    return (
        builder.pending.locate(other) == other and ours[: len(theirs)] == theirs and not is_unread
    )


def with_cwd(meta: Json, cwd: str) -> Json:
    return {**meta, "cwd": cwd} if "cwd" in as_dict(meta) else meta
