"""Guesses which folders on this machine are the projects of another machine's chats."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.format.indexes.editor_state import tracked_repositories
from cursorkit.format.model import Conversation, Workspace
from cursorkit.moves.candidates import Clues, FolderSearch, StrandedWorkspace, cited_files
from cursorkit.moves.evidence import FoundMove, MoveSummary, weigh_candidate
from cursorkit.system.files import is_within


def suggest_maps(
    source: Profile, profile: Profile, chats: Iterable[Conversation]
) -> list[MoveSummary]:
    """Suggests a local folder for each of the chats' projects, as candidates for `--map`.

    Folders are matched by name, git remote and the files that the chats cite. No workspace id can
    prove such a match, so none is certain.
    """
    source_catalog = source.catalog
    local_catalog = profile.catalog
    projects = _projects_of(source, chats)
    home = Path.home() if profile.layout.is_own else profile.layout.home
    if not (projects and home and local_catalog.folders.is_same_system):
        return []
    FolderSearch(profile, projects).run_in(home)
    guesses = []
    for project in projects:
        if guess := _best_match(source, profile, project, home):
            guesses.append(guess)
    # A folder that has the name of one project is not offered for another.
    matched_by_name = {move.new for move in guesses if move.new.name == move.old.name}
    return [
        MoveSummary(
            move.old.display(source_catalog.platform),
            move.new.display(local_catalog.platform),
            len(move.chats),
            False,
            move.evidence,
        )
        for move in guesses
        if move.new.name == move.old.name or move.new not in matched_by_name
    ]


def _projects_of(source: Profile, chats: Iterable[Conversation]) -> list[StrandedWorkspace]:
    """Groups chats by project, with the clues that identify each. Remote projects are left out."""
    catalog = source.catalog
    chats_by_location = defaultdict(list)
    for chat in chats:
        if chat.location and not chat.location.is_remote:
            chats_by_location[chat.location].append(chat)
    if not chats_by_location:
        return []
    git_remotes = defaultdict(set)
    if database := source.global_database:
        for remote, location in tracked_repositories(database, catalog.platform):
            git_remotes[location.key(catalog.platform)].add(remote)
    projects = []
    for location, project_chats in chats_by_location.items():
        workspace_id = project_chats[0].workspace_id or ""
        workspace = catalog.workspaces.get(workspace_id) or Workspace("", location)
        folder = location.parent if workspace.is_file else location
        files = cited_files(source, workspace, folder, project_chats)
        clues = Clues(files, git_remotes[location.key(catalog.platform)])
        without_id = Workspace("", location, workspace.is_file)
        projects.append(StrandedWorkspace(without_id, location, project_chats, clues))
    return projects


def _best_match(
    source: Profile, profile: Profile, project: StrandedWorkspace, home: Path
) -> FoundMove | None:
    """Returns the move to the local folder that fits a project best, unless there is a tie.

    A folder inside the source does not count, unless the source contains the whole of `home`.
    """
    source_root = source.layout.root
    moves = []
    for path in project.alike:
        if is_within(Path(path), source_root) and not is_within(home, source_root):
            continue
        move = weigh_candidate(profile.catalog, project, path, set())
        if move and not move.is_contradicted:
            moves.append(move)
    moves.sort(key=lambda move: -move.weight)
    if moves and all(moves[0].weight > other.weight for other in moves[1:]):
        return moves[0]
    return None
