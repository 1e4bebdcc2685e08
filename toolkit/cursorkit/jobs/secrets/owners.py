"""Finds the chat behind a secret that was seen in a shared, content-addressed blob."""

from collections import defaultdict
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.history import families
from cursorkit.history.blobs import STATE_FAMILIES, BlobClosure
from cursorkit.history.owned import chat_rows
from cursorkit.jobs.secrets.scan import Sighting
from cursorkit.profile import Profile
from cursorkit.storage.database import DISK_KV

_CITING = [
    family
    for family in families.CHAT_FAMILIES
    if family.prefix.startswith((families.RECORD, *STATE_FAMILIES))
]


def attribute_blobs(profile: Profile, sightings: list[Sighting]) -> None:
    """Give each such sighting the first chat whose state cites its blob, if any does."""
    wanted: dict[Path, dict[str, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for each in sightings:
        if each.chat_id is None and (key := each.source.key) and key.startswith(families.BLOB):
            wanted[each.source.file][key].append(each)
    # A blob usually repeats a message, so chats with secrets of their own are tried first.
    likely = {each.chat_id for each in sightings}
    chats = sorted(profile.catalog.conversations, key=lambda chat_id: chat_id not in likely)
    for file, by_key in wanted.items():
        try:
            _follow(profile, file, chats, by_key)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _follow(
    profile: Profile, file: Path, chats: list[str], by_key: dict[str, list[Sighting]]
) -> None:
    database = profile.reader.open(file)
    closure = BlobClosure(database)
    for done, chat_id in enumerate(chats, 1):
        closure.add(row for _, row in chat_rows(database, DISK_KV, chat_id, _CITING))
        for key in by_key.keys() & closure.present:
            for sighting in by_key.pop(key):
                sighting.chat_id = chat_id
        if not by_key:
            return
        profile.progress("Tracing secrets to chats", done, len(chats))
