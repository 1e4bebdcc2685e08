"""Builds the history of a file: its distinct texts, and which of them it held when.

A sighting is what one source says about the file at one moment. Sightings sort by their `order`,
which is (time, position in the chat, phase). So `order[0]` is a sighting's time, and `order[:2]`
is the same for the sightings from just before and just after one edit.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from cursorkit.format.file_versions.model import FileSighting, FileText, Grade, Phase, VersionSource
from cursorkit.paths.location import Location, Platform

_GRADES_BEST_FIRST = list(Grade)
_WRITING_SOURCES = (VersionSource.EDIT, VersionSource.WRITE, VersionSource.CODE_BLOCK)
_AGENT_SOURCES = (
    *_WRITING_SOURCES,
    VersionSource.DELETE,
    VersionSource.AGENT_STATE,
    VersionSource.CHECKPOINT_FOLDER,
)


@dataclass(frozen=True)
class DistinctText:
    """Holds one version of a file: a text, and every sighting of that text."""

    text: FileText
    dating_sighting: FileSighting
    """The sighting at which the file last came to hold the text, or else the text's latest."""
    sightings: list[FileSighting]

    @cached_property
    def best_sighting(self) -> FileSighting:
        """Returns the sighting with the best grade, whose grade and notes describe the version."""

        def rank(sighting: FileSighting) -> tuple[int, bool, int]:
            """Orders by grade, then applied sightings first, then by the fewest notes."""
            grade = _GRADES_BEST_FIRST.index(sighting.grade)
            return grade, not sighting.applied, len(sighting.notes)

        return min(self.sightings, key=rank)

    @property
    def is_whole(self) -> bool:
        """Returns True if any sighting shows that this text is the whole file."""
        return self.best_sighting.is_whole

    @property
    def applied(self) -> bool | None:
        """Returns whether this text was ever applied to the file, or None if that is not stored."""
        outcomes = {
            sighting.applied
            for sighting in self.sightings
            if sighting.is_whole or not self.is_whole
        }
        if True in outcomes:
            return True
        if None in outcomes:
            return None
        return False


@dataclass(frozen=True)
class PromptedChange:
    """Describes what the answer to one prompt did to a file."""

    before: FileSighting
    after: FileSighting | None
    """The file's state after the answer's last edit. None if that is not stored whole."""
    start: datetime | None
    """A time at which `FileHistory.state_at` gives `before`, if there is such a time."""
    last_edit: FileSighting
    has_later_prompt: bool
    """True if a later prompt edited the file too, from a state that is not known."""

    @property
    def prompt(self) -> object:
        """Returns a key that is equal for the changes that one prompt made to several files."""
        return _prompt_of(self.last_edit)


def _prompt_of(edit: FileSighting) -> object:
    """Returns a key for the prompt that led to an edit, or for the edit if that is unknown."""
    moment = edit.moment
    return moment.chat_id, edit.order[:2] if moment.turn is None else moment.turn


def _second_before_prompt(edit: FileSighting) -> datetime | None:
    """Returns the last whole second before the prompt that led to an edit.

    A user can type that time, and it lies before all of the prompt's edits.
    """
    times = [time for time in (edit.moment.asked_at, edit.moment.not_before) if time]
    if not times:
        return None
    return (min(times) - timedelta.resolution).replace(microsecond=0)


def _digest(sighting: FileSighting) -> str | None:
    """Returns the SHA-256 of a sighting's text, or None if the sighting has no text."""
    return sighting.text.sha256 if sighting.text else None


class FileHistory:
    """Answers which text one file held when, from the sightings of that file."""

    def __init__(self, place: Location | None, sightings: list[FileSighting]) -> None:
        self.place = place
        sightings = sorted(sightings, key=lambda sighting: sighting.order)
        self.lost = [sighting for sighting in sightings if sighting.problem]
        """The sightings whose text could not be read, oldest first."""
        self._timeline = _build_timeline(sightings)
        versions = _distinct_texts(sightings, self._timeline)
        self.versions = sorted(versions, key=lambda version: version.dating_sighting.order)
        """The file's distinct texts, newest first. Texts that have no known time come last."""
        self.versions.reverse()
        self._by_digest = {version.text.sha256: version for version in versions}
        self._incomplete_changes = [
            sighting
            for sighting in sightings
            if not (sighting.is_whole or sighting.is_absence) and sighting.applied is not False
            if sighting.phase >= Phase.AFTER and not sighting.is_time_guessed
        ]
        """The changes to the file whose result is not stored whole."""
        self._moments_with_damaged_base = {
            sighting.order[:2]
            for sighting in sightings
            if sighting.source is VersionSource.BEFORE_EDIT
            if not (sighting.is_whole or sighting.is_absence)
        }
        """The moments of the edits whose record of the text before them is partial or lost."""
        self._edits = _agent_edits(sightings, self._timeline)

    @property
    def is_deleted(self) -> bool:
        """Returns True if the last thing known about the file is that it did not exist."""
        if not self._timeline:
            return False
        last = self._timeline[-1]
        return last.is_absence and not self.incomplete_changes_after(last)

    def version_of(self, sighting: FileSighting) -> DistinctText:
        """Returns the version whose text a sighting holds."""
        return self._by_digest[_digest(sighting) or ""]

    def newest(self) -> FileSighting | None:
        """Returns the last whole text that the file held, even if it was deleted afterwards."""
        return next((state for state in reversed(self._timeline) if state.text), None)

    def before_newest(self) -> FileSighting | None:
        """Returns the last whole text that the file held before its newest one."""
        newest = self.newest()
        texts = (state for state in reversed(self._timeline) if state.text)
        return next((state for state in texts if newest and state.text != newest.text), None)

    def was_seen_by(self, chat_id: str | None) -> bool:
        """Returns True if a chat read or changed the file."""
        return any(state.moment.chat_id == chat_id for state in self._timeline)

    def state_at(self, time: datetime) -> FileSighting | None:
        """Returns the file's state at a given time.

        If no record is that early, returns the first known state, unless the agent made that state.
        """
        if before := self.state_before_running_prompt(time):
            return before
        dated = [state for state in self._timeline if state.moment.not_before]
        earlier = [state for state in dated if state.order[0] <= time]
        if earlier:
            return earlier[-1]
        changes = (*self._incomplete_changes, *self._edits)
        later_changes = (change for change in changes if change.order[0] > time)
        if dated and not any(change.order <= dated[0].order for change in later_changes):
            return dated[0]
        undated = (state for state in self._timeline if not state.moment.not_before)
        return next((state for state in undated if state.phase < Phase.AFTER or not dated), None)

    def state_before_running_prompt(self, time: datetime) -> FileSighting | None:
        """Returns the state that a prompt's first edit found, if `time` falls between the two."""
        next_edit = next((edit for edit in self._edits if edit.order[0] > time), None)
        if next_edit is None:
            return None
        start = _second_before_prompt(next_edit)
        if start is None or time < start:
            return None
        if not any(next_edit is edits[0] for edits in self._edits_by_prompt):
            return None
        before = self._state_before(next_edit)
        return before if before and before.order[0] > time else None

    @cached_property
    def last_prompted_change(self) -> PromptedChange | None:
        """Returns the latest change that a prompt made to the file, from a known earlier state."""
        has_later_prompt = False
        for edits in reversed(self._edits_by_prompt):
            before = self._state_before(edits[0])
            after = self._state_after(edits[-1])
            has_later_prompt = has_later_prompt or before is None
            if before is None or (after and after.text == before.text):
                continue
            start = _second_before_prompt(edits[0])
            state_at_start = self.state_at(start) if start else None
            start_gives_before = state_at_start is not None and state_at_start.text == before.text
            typed_start = start if start_gives_before else None
            return PromptedChange(before, after, typed_start, edits[-1], has_later_prompt)
        return None

    def has_other_edit_during(self, change: PromptedChange) -> bool:
        """Returns True if another prompt edited the file between the edits of this change."""
        during = (
            edit
            for edit in self._edits
            if change.before.order < edit.order < change.last_edit.order
        )
        return any(_prompt_of(edit) != change.prompt for edit in during)

    def version_replaced_by(self, version: DistinctText) -> DistinctText | None:
        """Returns the version that the latest prompt overwrote, if that prompt wrote `version`."""
        change = self.last_prompted_change
        if change and change.before.text and change.after and change.after.text == version.text:
            return self.version_of(change.before)
        return None

    @cached_property
    def _edits_by_prompt(self) -> list[list[FileSighting]]:
        """Groups the agent's edits by prompt, in the order of each prompt's last edit."""
        turns: dict[object, list[FileSighting]] = defaultdict(list)
        for edit in self._edits:
            turns[_prompt_of(edit)].append(edit)
        return sorted(turns.values(), key=lambda edits: edits[-1].order)

    def _timeline_index(self, edit: FileSighting) -> int:
        """Returns the index of the first state in the timeline that is not before an edit."""
        return bisect_left(self._timeline, edit.order, key=lambda state: state.order)

    def _state_before(self, edit: FileSighting) -> FileSighting | None:
        """Returns the file's state just before an edit.

        Returns None if another edit, whose result is unknown, came after the last known state.
        """
        start = _second_before_prompt(edit)
        for index in reversed(range(self._timeline_index(edit))):
            state = self._timeline[index]
            is_result = state.phase >= Phase.AFTER
            is_save = is_result and not state.moment.chat_id
            if is_save and state.text == edit.text and start and state.order[0] > start:
                continue  # this is the edit's own save, timed by a clock that is ahead
            if is_result and not state.moment.not_before and edit.moment.not_before:
                continue  # an undated result may just as well be later than the edit
            if any(state.order < change.order < edit.order for change in self._incomplete_changes):
                return None
            has_damaged_base = edit.order[:2] in self._moments_with_damaged_base
            if has_damaged_base and start and state.order[0] <= start:
                return None  # an earlier record does not stand in for a text that is damaged
            return state
        return None

    def _state_after(self, edit: FileSighting) -> FileSighting | None:
        """Returns the file's state just after an edit, or None if that is unknown."""
        if edit.is_whole or edit.is_absence:
            return edit
        following = self._timeline[self._timeline_index(edit) :]
        return following[0] if following and edit.applied else None

    def incomplete_changes_after(
        self, since: FileSighting, until: datetime | None = None
    ) -> list[FileSighting]:
        """Returns the changes after a sighting, up to `until`, whose whole text is not stored."""
        later = (change for change in self._incomplete_changes if change.order > since.order)
        return [change for change in later if until is None or change.order[0] <= until]

    def other_text_found_after(self, state: FileSighting) -> FileSighting | None:
        """Returns the next state, if it has another text and nothing says when that was written."""
        position = next(index for index, other in enumerate(self._timeline) if other is state)
        if position + 1 == len(self._timeline):
            return None
        following = self._timeline[position + 1]
        was_found_there = following.phase < Phase.AFTER
        if was_found_there and following.text and following.text != state.text:
            return following
        return None


def _build_timeline(sightings: list[FileSighting]) -> list[FileSighting]:
    """Returns the sightings that give a state the file was in: a whole text, or its absence.

    A sighting whose time is missing or guessed gives way to a better dated one of the same text.
    """
    states = [
        sighting
        for sighting in sightings
        if (sighting.is_whole or sighting.is_absence) and sighting.applied is not False
    ]
    dated = {_digest(state) for state in states if state.moment.not_before}
    states = [state for state in states if state.moment.not_before or _digest(state) not in dated]
    not_guessed = {_digest(state) for state in states if not state.is_time_guessed}
    return [
        state for state in states if not state.is_time_guessed or _digest(state) not in not_guessed
    ]


def _distinct_texts(
    sightings: list[FileSighting], timeline: list[FileSighting]
) -> list[DistinctText]:
    """Groups a file's sightings by their text, and picks the sighting that dates each text."""
    # Of several runs of one text, the last one wins.
    origins = {digest: _origin_of_run(list(run)) for digest, run in groupby(timeline, _digest)}
    by_text: dict[FileText, list[FileSighting]] = defaultdict(list)
    for sighting in sightings:
        if sighting.text:
            by_text[sighting.text].append(sighting)
    return [
        DistinctText(text, origins.get(text.sha256, group[-1]), group)
        for text, group in by_text.items()
    ]


def _origin_of_run(run: list[FileSighting]) -> FileSighting:
    """Picks, of consecutive sightings of one text, the one that brought the text into the file.

    That is the first, except that a save gives way to the agent's edit that caused it.
    """
    first = run[0]
    if first.moment.chat_id or first.phase < Phase.AFTER:
        return first
    return next((sighting for sighting in run[:2] if sighting.source in _WRITING_SOURCES), first)


def _agent_edits(sightings: list[FileSighting], timeline: list[FileSighting]) -> list[FileSighting]:
    """Returns the agent's edits of a file, without the proposals that were turned down.

    An edit whose time is a guess counts only if the timeline has it, or if no other edit is left.
    """
    edits = [
        sighting
        for sighting in sightings
        if sighting.source in _AGENT_SOURCES and sighting.phase >= Phase.AFTER
        if sighting.applied is not False
    ]
    in_timeline = set(map(id, timeline))
    reliable = [edit for edit in edits if not edit.is_time_guessed or id(edit) in in_timeline]
    return reliable or edits


def build_histories(sightings: Iterable[FileSighting], platform: Platform) -> list[FileHistory]:
    """Returns the history of each sighted file that ever had a text, sorted by path."""
    by_place: dict[Location | None, list[FileSighting]] = defaultdict(list)
    for sighting in sightings:
        by_place[sighting.place].append(sighting)
    # Several spellings of a path can be one file on this platform.
    by_file: dict[tuple[str, ...], list[FileSighting]] = defaultdict(list)
    for place, group in by_place.items():
        key = place.key(platform) if place else ()
        by_file[key] += group
    histories = []
    for _, group in sorted(by_file.items()):
        if not all(sighting.is_absence for sighting in group):
            latest = max(group, key=lambda sighting: sighting.order)
            histories.append(FileHistory(latest.place, group))
    return histories
