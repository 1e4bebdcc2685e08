"""What a workspace's chats remember of its folder, to recognise that folder by."""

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

_MOST_CHATS, _MOST_MESSAGES, _MOST_FILES = 6, 60, 30
_TELLING_BYTES = 20
# Files that so many projects have that finding them says little.
_COMMONPLACE = re.compile(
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
    files: list[tuple[str, ...]] = field(default_factory=list)
    """Paths within the folder that its chats cite."""
    remotes: set[str] = field(default_factory=set)

    def files_in(self, folder: str) -> list[tuple[str, ...]]:
        return [file for file in self.files if os.path.exists(os.path.join(folder, *file))]

    @property
    def telling_files(self) -> list[tuple[str, ...]]:
        return [file for file in self.files if not _COMMONPLACE.fullmatch(file[-1])]

    def are_convincing(self, found: list[tuple[str, ...]]) -> bool:
        """Files come and go, so a part of them will do, if it is more than a README."""
        is_enough = len(found) >= 5 or 3 * len(found) >= len(self.files)
        return is_enough and any(not _COMMONPLACE.fullmatch(file[-1]) for file in found)

    def shared_remote(self, folder: str) -> str | None:
        return min(self.remotes & git_remotes(folder), default=None) if self.remotes else None


def git_remotes(folder: str) -> set[str]:
    """As `host/owner/repo`, with any credentials left out."""
    config = Path(folder, ".git", "config")
    with suppress(OSError):
        if config.is_file():
            text = config.read_text(encoding="utf-8", errors="replace")
            return {url.replace(":", "/", 1).lower() for url in _REMOTE_URL.findall(text)}
    return set()


def cited_files(
    profile: Profile, workspace: Workspace, folder: Location, chats: list[Conversation]
) -> list[tuple[str, ...]]:
    platform, depth = profile.catalog.platform, len(folder.segments)
    files: dict[tuple[str, ...], None] = {}
    with suppress(UnreadableError):
        for is_relative, text in cited_strings(_values(profile, workspace, chats)):
            location = (
                parse_stored(text, platform) if len(text) < 1024 and "\n" not in text else None
            )
            if location is None and is_relative:
                location = folder.join(*re.split(r"[/\\]", text))
            if location and folder.contains(location, platform):
                rest = tuple(part for part in location.segments[depth:] if part != ".")
                if rest and ".." not in rest and "\0" not in "".join(rest):
                    files[rest] = None
            if len(files) >= _MOST_FILES:
                break
    return list(files)


def _values(profile: Profile, workspace: Workspace, chats: list[Conversation]) -> Iterator[Json]:
    newest = sorted(chats, key=lambda chat: chat.updated_at.timestamp() if chat.updated_at else 0)
    for chat in reversed(newest[-_MOST_CHATS:]):
        yield profile.chats.record(chat)
        messages = profile.chats.stored_messages(chat)
        yield from (message.value for message in islice(messages, _MOST_MESSAGES))
    if workspace.database:
        row = profile.reader.open(workspace.database).get(ITEMS, keys.OPENED_FILES.key())
        yield try_parse(row and row.value)


def file_as_saved(profile: Profile, workspace: Workspace, folder: str) -> str | None:
    """A file in the folder that is just as Cursor saved it while that workspace was open."""
    user, old, platform = (
        profile.layout.user_directory,
        workspace.location,
        profile.catalog.platform,
    )
    for place, version, saved_ms in saved_versions(user) if user and old else ():
        is_early = saved_ms * 10**6 <= last_used(workspace)
        if (
            old
            and is_early
            and old.contains(place, platform)
            and not _COMMONPLACE.fullmatch(place.name)
        ):
            rest = place.segments[len(old.segments) :]
            with suppress(OSError, ValueError):
                if version.stat().st_size >= _TELLING_BYTES and disk.has_same_content(
                    version, Path(folder, *rest)
                ):
                    return "/".join(rest)
    return None
