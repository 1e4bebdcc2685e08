"""Finds the chat behind a secret that was seen in a shared, content-addressed blob."""

from collections import defaultdict
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.blobs import BlobClosure
from cursorkit.format.keys import Owner
from cursorkit.secrets.scan import SecretSighting


def attribute_blobs(profile: Profile, sightings: list[SecretSighting]) -> None:
    """Give each such sighting the first chat whose state cites its blob, if any does."""
    wanted: dict[Path, dict[str, list[SecretSighting]]] = defaultdict(lambda: defaultdict(list))
    for each in sightings:
        if each.chat_id is None and (key := each.source.key) and keys.BLOB.has(key):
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
    profile: Profile, file: Path, chats: list[str], by_key: dict[str, list[SecretSighting]]
) -> None:
    citing = [f for f in keys.families(owner=Owner.CHAT, cites_blobs=True) if f is not keys.MESSAGE]
    closure = BlobClosure(profile.reader.open(file))
    for done, chat_id in enumerate(chats, 1):
        closure.add(
            part.row
            for part in profile.parts.of(profile.catalog.conversations[chat_id]).rows(citing)
        )
        for key in by_key.keys() & closure.present:
            for sighting in by_key.pop(key):
                sighting.chat_id = chat_id
        if not by_key:
            return
        profile.progress("Tracing secrets to chats", done, len(chats))
