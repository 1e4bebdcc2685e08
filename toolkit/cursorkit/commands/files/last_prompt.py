"""Works out what the last prompt did to some files, so that `restore` can take it back."""

from dataclasses import dataclass, field
from itertools import dropwhile

from cursorkit.chats.profile import Profile
from cursorkit.commands.files.history import FileHistory, PromptedChange
from cursorkit.commands.files.listing import PathLookup
from cursorkit.commands.files.model import OnDisk
from cursorkit.format.file_versions.model import FileMoment


@dataclass
class LastPrompt:
    """Sorts the files that were changed by the last prompt which is known to have changed any."""

    moment: FileMoment = field(default_factory=FileMoment)
    """The moment of its last edit."""
    to_take_back: list[FileHistory] = field(default_factory=list)
    made: list[FileHistory] = field(default_factory=list)
    """The files that did not exist before it."""
    lost_since: list[FileHistory] = field(default_factory=list)
    """The files that have gone in another way, and whose newest text is wanted."""
    saved_since: list[FileHistory] = field(default_factory=list)
    """The files that have later work in them, which taking the prompt back would displace."""


def find_last_prompt(lookup: PathLookup) -> LastPrompt:
    """Returns what the last prompt did to the files of a lookup."""
    changes = {
        history: change for history in lookup.histories if (change := history.last_prompted_change)
    }
    if not changes:
        return LastPrompt()
    latest = max(changes.values(), key=lambda change: change.last_edit.order)
    prompt = LastPrompt(latest.last_edit.moment)
    for history, change in changes.items():
        if change.prompt != latest.prompt:
            continue
        state = lookup.summarise(history).on_disk
        was_deleted = change.after is not None and change.after.is_absence
        is_only_file_as_saved = state is OnDisk.SAME and not lookup.is_folder
        if not change.before.text:
            prompt.made.append(history)
        elif state is OnDisk.MISSING and not was_deleted:
            prompt.lost_since.append(history)
        elif _has_later_work(history, change) and not is_only_file_as_saved:
            prompt.saved_since.append(history)
        else:
            prompt.to_take_back.append(history)
    return prompt


def _has_later_work(history: FileHistory, change: PromptedChange) -> bool:
    """Returns True if a file was saved with another text after a prompt changed it."""
    newest = history.newest()
    if newest is None or change.after is None:
        return False
    return newest.order > change.last_edit.order and newest.text != change.after.text


def maybe_removed_by_later_prompt(
    profile: Profile, lookup: PathLookup, prompt: LastPrompt
) -> list[FileHistory]:
    """Returns the missing files of the prompt's chat, if a later prompt of it ran any tool.

    Cursor does not record what a shell command removes, so that later prompt may be the culprit.
    """
    moment = prompt.moment
    missing = [
        history
        for history in lookup.histories
        if history.was_seen_by(moment.chat_id) and not history.is_deleted
        if lookup.summarise(history).on_disk is OnDisk.MISSING
    ]
    if not missing or moment.chat_id not in profile.catalog.conversations:
        return []
    messages = profile.messages(moment.chat_id or "")
    since_edit = dropwhile(lambda message: message.id != moment.message_id, messages)
    since_next_prompt = dropwhile(lambda message: message.role != "user", since_edit)
    return missing if any(message.tool_calls for message in since_next_prompt) else []
