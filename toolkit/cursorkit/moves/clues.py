"""Gathers what Cursor's data remembers of a project folder, to recognise the folder elsewhere."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.indexes.editor_state import saved_versions
from cursorkit.format.indexes.workspaces import last_used
from cursorkit.format.keys import ITEMS
from cursorkit.format.messages.parsing import cited_strings
from cursorkit.format.model import Conversation, Workspace
from cursorkit.paths.location import Location, parse_stored
from cursorkit.system import disk
from cursorkit.text.jsontext import Json, try_parse

_MAX_CHATS = 6
_MAX_MESSAGES_PER_CHAT = 60
_MAX_FILES = 30
_MIN_DISTINCTIVE_BYTES = 20
# Files that so many projects have that finding them says little.
_COMMON_FILE_NAME = re.compile(
    r"(readme|licen[sc]e|changelog|contributing|agents|claude)(\.\w+)?|\.\w[\w.-]*|makefile|"
    r"dockerfile|package(-lock)?\.json|tsconfig\.json|pyproject\.toml|requirements\.txt|"
    r"cargo\.toml|go\.mod|src|lib|app|docs|tests?",
    re.IGNORECASE,
)
_REMOTE_URL = re.compile(
    r"^\s*url\s*=\s*(?:\w+://)?(?:[^@/\s]+@)?(\S+?)(?:\.git)?/?\s*$", re.MULTILINE
)


@dataclass
class Clues:
    """Holds the files and git remotes by which a project folder can be recognised after a move."""

    files: list[tuple[str, ...]] = field(default_factory=list)
    """The paths that the folder's chats cite, each as its segments relative to the folder."""
    remotes: set[str] = field(default_factory=set)
    """The git remotes that Cursor has seen in the folder."""

    def files_in(self, folder: str) -> list[tuple[str, ...]]:
        """Returns the cited files that exist in a candidate folder."""
        return [file for file in self.files if os.path.exists(os.path.join(folder, *file))]

    @property
    def distinctive_files(self) -> list[tuple[str, ...]]:
        """Returns the cited files, without those that most projects have, such as a README."""
        return [file for file in self.files if not _COMMON_FILE_NAME.fullmatch(file[-1])]

    def are_convincing(self, present: list[tuple[str, ...]]) -> bool:
        """Returns True if the cited files present in a folder are enough to identify the project.

        Files come and go, so five or a third of them will do, if one is more than a common file
        such as a README.
        """
        is_enough = len(present) >= 5 or 3 * len(present) >= len(self.files)
        return is_enough and any(not _COMMON_FILE_NAME.fullmatch(file[-1]) for file in present)

    def shared_remote(self, folder: str) -> str | None:
        """Returns a git remote that a candidate folder shares with the old folder, if any."""
        if not self.remotes:
            return None
        return min(self.remotes & git_remotes(folder), default=None)


def git_remotes(folder: str) -> set[str]:
    """Returns a folder's git remotes as `host/owner/repo`, with any credentials left out."""
    config = Path(folder, ".git", "config")
    with suppress(OSError):
        if config.is_file():
            text = config.read_text(encoding="utf-8", errors="replace")
            return {url.replace(":", "/", 1).lower() for url in _REMOTE_URL.findall(text)}
    return set()


def cited_files(
    profile: Profile, workspace: Workspace, folder: Location, chats: list[Conversation]
) -> list[tuple[str, ...]]:
    """Returns some paths under `folder` that a workspace's newest chats or opened files name.

    Each path is given as its segments relative to the folder.
    """
    platform = profile.catalog.platform
    depth = len(folder.segments)
    files: dict[tuple[str, ...], None] = {}  # an ordered set
    with suppress(UnreadableError):
        for may_be_relative, text in cited_strings(_recent_json_values(profile, workspace, chats)):
            location = None
            if len(text) < 1024 and "\n" not in text:
                location = parse_stored(text, platform)
            if location is None and may_be_relative:
                location = folder.join(*re.split(r"[/\\]", text))
            if location and folder.contains(location, platform):
                relative = tuple(name for name in location.segments[depth:] if name != ".")
                if relative and ".." not in relative and "\0" not in "".join(relative):
                    files[relative] = None
            if len(files) >= _MAX_FILES:
                break
    return list(files)


def _recent_json_values(
    profile: Profile, workspace: Workspace, chats: list[Conversation]
) -> Iterator[Json]:
    """Yields the records and first messages of the newest chats, then the list of opened files."""
    oldest_first = sorted(
        chats, key=lambda chat: chat.updated_at.timestamp() if chat.updated_at else 0
    )
    for chat in reversed(oldest_first[-_MAX_CHATS:]):
        yield profile.chats.record(chat)
        messages = profile.chats.stored_messages(chat)
        yield from (message.value for message in islice(messages, _MAX_MESSAGES_PER_CHAT))
    if workspace.database:
        row = profile.reader.open(workspace.database).get(ITEMS, keys.OPENED_FILES.key())
        yield try_parse(row.value if row else None)


def file_matching_local_history(profile: Profile, workspace: Workspace, folder: str) -> str | None:
    """Returns the relative path of a file in `folder` that equals a copy in Cursor's local history.

    Only a copy from the workspace's old folder counts, saved no later than the workspace's last
    use. Common file names and tiny files do not count.
    """
    user_directory = profile.layout.user_directory
    old_folder = workspace.location
    platform = profile.catalog.platform
    if not (user_directory and old_folder):
        return None
    for file, saved_copy, saved_ms in saved_versions(user_directory):
        was_saved_by_last_use = saved_ms * 10**6 <= last_used(workspace)
        if not was_saved_by_last_use or not old_folder.contains(file, platform):
            continue
        if _COMMON_FILE_NAME.fullmatch(file.name):
            continue
        relative = file.segments[len(old_folder.segments) :]
        with suppress(OSError, ValueError):
            is_large_enough = saved_copy.stat().st_size >= _MIN_DISTINCTIVE_BYTES
            if is_large_enough and disk.has_same_content(saved_copy, Path(folder, *relative)):
                return "/".join(relative)
    return None
