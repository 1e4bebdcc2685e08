"""Guesses which folders here are those that another machine's chats belong to."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.format.indexes.editor_state import tracked_repositories
from cursorkit.format.model import Conversation, Workspace
from cursorkit.moves.candidates import FolderSearch, StrandedWorkspace
from cursorkit.moves.clues import Clues, cited_files
from cursorkit.moves.evidence import MoveSummary, weigh
from cursorkit.system.files import is_within


def suggest_maps(
    source: Profile, profile: Profile, chats: Iterable[Conversation]
) -> list[MoveSummary]:
    """By name, git remote and the files that the chats cite. No id can prove any of them."""
    theirs, ours = source.catalog, profile.catalog
    groups, remotes, lost = defaultdict(list), defaultdict(set), []
    for chat in chats:
        if chat.location and not chat.location.is_remote:
            groups[chat.location].append(chat)
    if groups and (database := source.global_database):
        for name, place in tracked_repositories(database, theirs.platform):
            remotes[place.key(theirs.platform)].add(name)
    for location, found in groups.items():
        workspace = theirs.workspaces.get(found[0].workspace_id or "") or Workspace("", location)
        files = cited_files(
            source, workspace, location.parent if workspace.is_file else location, found
        )
        clues = Clues(files, remotes[location.key(theirs.platform)])
        lost.append(
            StrandedWorkspace(Workspace("", location, workspace.is_file), location, found, clues)
        )
    home = Path.home() if profile.layout.is_own else profile.layout.home
    if not (lost and home and ours.folders.is_same_system):
        return []
    FolderSearch(profile, lost).run_in(home)
    guesses = []
    for each in lost:
        paths = (
            path
            for path in each.alike
            if not is_within(Path(path), source.layout.root) or is_within(home, source.layout.root)
        )
        moves = [
            m for path in paths if (m := weigh(ours, each, path, set())) and not m.is_contradicted
        ]
        moves.sort(key=lambda move: -move.weight)
        if moves and all(moves[0].weight > other.weight for other in moves[1:]):
            guesses.append(moves[0])
    named = {move.new for move in guesses if move.new.name == move.old.name}
    return [
        MoveSummary(
            m.old.display(theirs.platform),
            m.new.display(ours.platform),
            len(m.chats),
            False,
            m.evidence,
        )
        for m in guesses
        if m.new.name == m.old.name or m.new not in named
    ]
