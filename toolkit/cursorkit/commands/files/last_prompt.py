"""Works out what the last prompt did to some files, so that `restore` can take it back.

Cursor stores no text for what a shell command does. So the files on disk are compared with their
last known texts, and the chat is read for commands that may explain a difference.
"""

from dataclasses import dataclass, field
from itertools import dropwhile

from cursorkit.chats.actions import Action, PathResolver, actions_of
from cursorkit.chats.profile import Profile
from cursorkit.commands.files.history import FileHistory, PromptedChange
from cursorkit.commands.files.listing import PathLookup
from cursorkit.commands.files.model import OnDisk
from cursorkit.format.file_versions.model import FileMoment
from cursorkit.format.messages.tool_calls import UNSUCCESSFUL, ActionKind, Outcome


@dataclass
class LastPrompt:
    """Sorts the files by what became of them, for the last prompt whose edits are stored."""

    moment: FileMoment = field(default_factory=FileMoment)
    """The moment of its last edit."""
    to_take_back: list[FileHistory] = field(default_factory=list)
    with_other_work: list[FileHistory] = field(default_factory=list)
    """Those of `to_take_back` that also hold changes which the prompt's edits did not make."""
    made: list[FileHistory] = field(default_factory=list)
    """The files that did not exist before it."""
    lost_since: list[FileHistory] = field(default_factory=list)
    """The files that have gone in another way, and whose newest text is wanted."""
    saved_since: list[FileHistory] = field(default_factory=list)
    """The files that have later work in them, which taking the prompt back would displace."""
    maybe_by_its_commands: list[FileHistory] = field(default_factory=list)
    """The files that it did not edit, and that one of its shell commands may have changed."""
    maybe_by_later_prompt: list[str] = field(default_factory=list)
    """The names of the files that a later prompt may have changed, without storing their texts."""
    has_commands: bool = False
    """True if it ran a shell command."""

    @property
    def is_known(self) -> bool:
        """Returns True if there is such a prompt."""
        return bool(self.to_take_back or self.made or self.lost_since or self.saved_since)


def find_last_prompt(profile: Profile, lookup: PathLookup) -> LastPrompt:
    """Returns what the last prompt did to the files of a lookup."""
    changes = {
        history: change for history in lookup.histories if (change := history.last_prompted_change)
    }
    if not changes:
        return LastPrompt()
    latest = max(changes.values(), key=lambda change: change.last_edit.order)
    edited = {each: change for each, change in changes.items() if change.prompt == latest.prompt}
    moment = latest.last_edit.moment
    own_actions, later_actions = _actions_since(profile, moment)
    prompt = LastPrompt(moment, has_commands=_has_command(own_actions))
    unexplained = [
        history
        for history in lookup.histories
        if history.was_seen_by(moment.chat_id) and _has_unknown_state(lookup, history)
    ]
    prompt.maybe_by_later_prompt = _edited_files(profile, lookup, later_actions)
    if _has_command(later_actions):
        prompt.maybe_by_later_prompt += map(lookup.name_of, unexplained)
    if prompt.has_commands:
        prompt.maybe_by_its_commands = [each for each in unexplained if each not in edited]
    for history, change in edited.items():
        _sort_file(prompt, lookup, history, change, history in unexplained)
    return prompt


def _sort_file(
    prompt: LastPrompt,
    lookup: PathLookup,
    history: FileHistory,
    change: PromptedChange,
    is_unexplained: bool,
) -> None:
    """Adds a file that the prompt edited to the list that says what to do with it."""
    state = lookup.summarise(history).on_disk
    was_deleted = change.after is not None and change.after.is_absence
    is_only_file_as_saved = state is OnDisk.SAME and not lookup.is_folder
    is_ruined_later = is_unexplained and lookup.name_of(history) in prompt.maybe_by_later_prompt
    has_later_save = _has_later_save(history, change)
    if not change.before.text:
        prompt.made.append(history)
    elif is_ruined_later or (state is OnDisk.MISSING and not was_deleted):
        prompt.lost_since.append(history)
    elif has_later_save and not is_only_file_as_saved:
        prompt.saved_since.append(history)
    else:
        prompt.to_take_back.append(history)
        if is_unexplained or has_later_save or history.has_other_edit_during(change):
            prompt.with_other_work.append(history)


def _has_later_save(history: FileHistory, change: PromptedChange) -> bool:
    """Returns True if a file was saved with another text after a prompt changed it."""
    newest = history.newest()
    if newest is None or change.after is None:
        return False
    return newest.order > change.last_edit.order and newest.text != change.after.text


def _has_unknown_state(lookup: PathLookup, history: FileHistory) -> bool:
    """Returns True if no record explains why a file is missing, or has the text that it has."""
    state = lookup.summarise(history).on_disk
    if state is OnDisk.MISSING:
        return not history.is_deleted
    is_known_text = any(lookup.is_on_disk(history, version) for version in history.versions)
    return state is OnDisk.DIFFERENT and not is_known_text


def _actions_since(profile: Profile, moment: FileMoment) -> tuple[list[Action], list[Action]]:
    """Returns what was done for the prompt that led to a moment, and for its chat's later ones."""
    if moment.chat_id is None or moment.chat_id not in profile.catalog.conversations:
        return [], []
    turns: list[list[Action]] = [[]]
    for message in profile.messages(moment.chat_id):
        if message.role == "user":
            turns.append([])
        turns[-1] += actions_of(message, None)

    def is_earlier(turn: list[Action]) -> bool:
        """Returns True for a turn that lacks the moment's message."""
        return all(action.message_id != moment.message_id for action in turn)

    own, *later = list(dropwhile(is_earlier, turns)) or [[]]
    return own, [action for turn in later for action in turn]


def _has_command(actions: list[Action]) -> bool:
    """Returns True if any of the actions is a shell command that was not refused."""
    commands = (action for action in actions if action.act is ActionKind.COMMAND)
    return any(command.outcome is not Outcome.REJECTED for command in commands)


def _edited_files(profile: Profile, lookup: PathLookup, actions: list[Action]) -> list[str]:
    """Returns the names of the files of a lookup that the actions changed or deleted."""
    catalog, resolver = profile.catalog, PathResolver(profile.catalog)
    names = []
    for action in actions:
        if action.outcome in UNSUCCESSFUL:
            continue
        for kind, path in action.paths:
            resolved = resolver.resolve(catalog.conversations[action.chat_id], path)
            file = catalog.folders.parse(resolved.path)
            is_inside = lookup.place is not None and lookup.place.contains(file, catalog.platform)
            if is_inside and kind in (ActionKind.CHANGE, ActionKind.DELETE):
                names.append(lookup.name_at(file))
    return names
