"""Finds the files whose modes let other users of the machine at the data."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import chat_files
from cursorkit.commands.audit.model import LooseMode, ModesFrom
from cursorkit.paths.platform import Platform
from cursorkit.sources.layout import DataKind, backup_files
from cursorkit.sources.manifest import Manifest, read_manifest
from cursorkit.system import access
from cursorkit.system.access import Access
from cursorkit.system.files import sidecar

Files = Iterable[tuple[str, Path]]


class _Judged(NamedTuple):
    what: str
    path: Path
    mode: str | None
    access: Access | None


def loose_modes(
    profile: Profile, credential_files: Iterable[Path]
) -> tuple[ModesFrom, list[LooseMode]]:
    """A snapshot's own modes say nothing, so those that it recorded are judged."""
    layout = profile.layout
    files = [*_files(profile), *(("credential file", path) for path in credential_files)]
    if profile.catalog.platform is Platform.WINDOWS:
        return ModesFrom.NOT_READ, []
    if layout.kind is DataKind.SNAPSHOT:
        manifest = read_manifest(layout.root)
        if not any(file.mode for file in manifest.files):
            return ModesFrom.NOT_COLLECTED, []
        return ModesFrom.CAPTURE, _grouped(_as_captured(manifest, layout.root, files))
    if layout.is_frozen:
        return ModesFrom.NOT_COLLECTED, []
    if not access.HAS_MODES:
        return ModesFrom.NOT_READ, []
    return ModesFrom.LIVE if layout.is_own else ModesFrom.COPY, _grouped(_as_they_are(files))


def _grouped(files: Iterable[_Judged]) -> list[LooseMode]:
    found: dict[object, LooseMode] = {}
    for what, path, mode, rights in files:
        if mode and rights:
            loose = LooseMode(what, mode, rights.audience, rights.writable, rights.exposed, path)
            found.setdefault((what, mode, rights), loose).files += 1
    return sorted(found.values(), key=lambda each: not each.exposed)


def _as_they_are(files: Files) -> Iterator[_Judged]:
    status_of = cache(os.stat)
    for what, path in files:
        with suppress(OSError):
            status = os.stat(path)
            rights = access.access_of(path, status, status_of)
            yield _Judged(what, path, access.mode_text(status), rights)


def _as_captured(manifest: Manifest, root: Path, files: Files) -> Iterator[_Judged]:
    recorded = {root / file.path: file for file in manifest.files}
    for what, path in files:
        if file := recorded.get(path):
            yield _Judged(what, Path(file.source), file.mode, file.access)
    for each in manifest.not_collected:
        if each.credential:
            yield _Judged("credential file", Path(each.source), each.mode, each.access)


def _files(profile: Profile) -> Iterator[tuple[str, Path]]:
    for file in profile.catalog.databases:
        for path in (file.path, sidecar(file.path, "-wal")):
            yield f"{file.role.value} database", path
    if profile.layout.user_directory and profile.layout.global_database:
        for path in backup_files(profile.layout.global_database):
            yield "spare database", path
    for path, chat_id in chat_files(profile):
        yield "transcript" if chat_id else "tool output", path
