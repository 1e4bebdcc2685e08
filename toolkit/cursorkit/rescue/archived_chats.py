"""Opens the archives that hold chats which have left Cursor, for `show` and `search` to read."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cursorkit.change.state_directory import has_operations
from cursorkit.chats.losses import is_intact
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, DataChangedError
from cursorkit.sources.archive import is_away
from cursorkit.text.wording import count


def archives_with_pruned_chats(profile: Profile) -> Iterator[tuple[Profile, list[str]]]:
    """Yields each archive that a prune wrote to, with the ids of its chats that have not returned.

    An archive stays open until the profile closes. One that can't be read is a warning.
    """
    if not has_operations(profile.layout):
        return
    from cursorkit.change.removed_chats import read_chat_history  # it is slow to import

    by_archive: dict[Path, list[str]] = defaultdict(list)
    for chat_id, root in read_chat_history(profile.layout).pruned.items():
        present = profile.catalog.conversations.get(chat_id)
        if root and not (present and is_intact(present)):
            by_archive[root].append(chat_id)
    for root, chat_ids in by_archive.items():
        try:
            archive = profile.open_until_closed(root)
            archived = archive.catalog.conversations
        except DataChangedError:
            raise
        except CursorkitError as error:
            cause = f"The archive {root} is not there now." if is_away(root) else error
            profile.warnings.add(f"Not read: {count(len(chat_ids), 'pruned chat')}. {cause}")
            continue
        if held := [chat_id for chat_id in chat_ids if chat_id in archived]:
            yield archive, held


def how_to_bring_back(profile: Profile, archive: Profile, chat_id: str) -> str:
    """Returns a sentence that says where a pruned chat is, and which command restores it."""
    command = profile.layout.command("repair", "--chat", chat_id)
    where = archive.layout.given
    return f"This chat was pruned, and is read from {where}. To bring it back: {command}"
