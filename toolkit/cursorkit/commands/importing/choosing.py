"""Chooses the chats of a source that an import takes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cursorkit.archives.reading import ArchiveReader
from cursorkit.chats.filter import ALL_STATES, ChatFilter
from cursorkit.chats.index_faults import is_in_editor
from cursorkit.chats.profile import Profile
from cursorkit.format.model import Conversation, State
from cursorkit.sources.layout import DataKind


@dataclass(frozen=True)
class Offer:
    chats: list[Conversation]
    """With their subagents. They are in order of workspace, which is worked out once for each."""
    earlier_versions: list[str]
    """The ids of an archive's earlier versions of them, which come only by name."""


def choose_chats(
    source: Profile,
    profile: Profile,
    names: Sequence[str],
    others: ChatFilter,
    *,
    keep_both: bool,
    withdrawn: Collection[str] = (),
) -> Offer:
    """Takes the chats in `names`, and those that `others` selects unless they are `withdrawn`."""
    catalog, versions = source.catalog, _earlier_versions(source)
    named = {catalog.find_chat(text).id for text in names}
    if keep_both:
        named |= {version for version, of in versions.items() if of in named}
    wanted = set(named)
    if others.is_set or not names:
        living = replace(others, states=ALL_STATES - {State.DELETED})
        wanted.update(chat.id for chat in living.select(catalog) if chat.id not in withdrawn)
    found = catalog.with_subagents(filter(wanted.__contains__, catalog.conversations))
    found |= catalog.with_families(list(found))
    offered = {c.id: c for c in found.values() if c.id in named or c.id not in versions}
    chosen = [c for c in offered.values() if _has_something(source, profile, c, c.id in named)]
    return Offer(
        sorted(chosen, key=lambda chat: chat.workspace_id or ""),
        [version for version, of in versions.items() if version not in named and of in offered],
    )


def _earlier_versions(source: Profile) -> dict[str, str]:
    if source.layout.kind is not DataKind.ARCHIVE:
        return {}
    return ArchiveReader(source.layout.root, source.global_database).earlier_versions()


def _has_something(source: Profile, profile: Profile, chat: Conversation, is_named: bool) -> bool:
    if chat.fullest.state is State.ACTIVE or chat.messages or chat.versions:
        # A deleted chat's message rows may outlive its record; only a name brings those along.
        return chat.state is not State.DELETED or is_named
    if chat.record is not None:
        return chat.state is not State.DELETED and source.parts.of(chat).has_other_content
    # A workspace's backup holds only the index entries of chats whose content is here.
    present = profile.catalog.conversations.get(chat.id)
    return chat.is_indexed and present is not None and is_in_editor(present)
