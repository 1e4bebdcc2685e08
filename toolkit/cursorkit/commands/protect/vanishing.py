"""Notices the chats that have gone from Cursor since the last run, though nobody deleted them."""

from collections.abc import Collection

from cursorkit.chats.losses import is_deleted_in_editor, is_intact
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError


def present_chats(profile: Profile) -> dict[str, bool]:
    """Returns the editor's chats that have their content, each with whether an index lists it."""
    chats = profile.catalog.conversations.values()
    return {
        chat.id: chat.is_indexed for chat in chats if is_intact(chat) and not chat.is_outside_editor
    }


def gone_since(before: dict[str, bool], now: dict[str, bool]) -> set[str]:
    """Returns the chats that have lost their content or their place in an index, for any reason."""
    return {
        chat_id
        for chat_id, was_listed in before.items()
        if chat_id not in now or (was_listed and not now[chat_id])
    }


def vanished_among(profile: Profile, suspects: Collection[str]) -> list[str]:
    """Returns those of some chats that `doctor` would call lost or hidden.

    Its checks are too slow for every run, so they are loaded and made only if there is a suspect.
    """
    chats = profile.catalog.conversations
    undeleted = {
        chat_id
        for chat_id in suspects
        if not (chat_id in chats and is_deleted_in_editor(profile, chats[chat_id]))
    }
    if not undeleted:
        return []
    from cursorkit.change.removed_chats import read_chat_history
    from cursorkit.chats.index_faults import find_index_faults
    from cursorkit.rescue.survey import RescueRequest, survey_losses

    try:
        survey = survey_losses(profile, RescueRequest())
    except UnreadableError:  # a source is damaged, so only our own journals can explain a loss
        history = read_chat_history(profile.layout)
        return sorted(undeleted - history.pruned.keys() - history.withdrawn)
    needed = {chat_id for chat_ids in survey.needed.values() for chat_id in chat_ids}
    lost = {
        assembly.chat_id
        for assembly in survey.assemblies.values()
        if assembly.gains
        or assembly.is_gone
        or assembly.missing_messages
        or (assembly.chat_id in needed and not assembly.has_diverged)
        if not survey.was_searched_for(assembly)
    }
    faults = find_index_faults(profile)
    lost.update(chat.id for chat in (*faults.lost_lists, *faults.unindexed))
    return sorted(undeleted & lost)
