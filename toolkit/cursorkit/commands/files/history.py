"""One file's history: its distinct texts, and which of them it held when."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from cursorkit.format.file_versions.model import FileSighting, FileText, Grade, Phase, VersionSource
from cursorkit.paths.location import Location, Platform

_GRADES = list(Grade)
_CAUSES = (VersionSource.EDIT, VersionSource.WRITE, VersionSource.CODE_BLOCK)
_BY_THE_AGENT = (
    *_CAUSES,
    *(VersionSource.DELETE, VersionSource.AGENT_STATE, VersionSource.CHECKPOINT_FOLDER),
)


@dataclass(frozen=True)
class DistinctText:
    text: FileText
    seen: FileSighting
    """When the file last came to hold it, or else its latest sighting."""
    sightings: list[FileSighting]

    @property
    def best(self) -> FileSighting:
        """The one whose grade and notes hold for the text."""
        return min(
            self.sightings, key=lambda s: (_GRADES.index(s.grade), not s.applied, len(s.notes))
        )

    @property
    def is_whole(self) -> bool:
        return self.best.is_whole

    @property
    def applied(self) -> bool | None:
        stated = {each.applied for each in self.sightings if each.is_whole or not self.is_whole}
        return True if True in stated else None if None in stated else False


@dataclass(frozen=True)
class PromptedChange:
    """What the answer to one prompt did to a file."""

    before: FileSighting
    after: FileSighting | None
    """None if that is not stored whole."""
    start: datetime | None
    """A time at which `FileHistory.at` gives `before`, if there is one."""


def _start(edit: FileSighting) -> datetime | None:
    """The last whole second before its prompt, which can be typed and is before all its edits."""
    times = filter(None, (edit.moment.asked_at, edit.moment.not_before))
    time = min(times, default=None)
    return time and (time - timedelta.resolution).replace(microsecond=0)


def _digest(seen: FileSighting) -> str | None:
    return seen.text.sha256 if seen.text else None


class FileHistory:
    def __init__(self, place: Location | None, sightings: list[FileSighting]) -> None:
        self.place = place
        sightings = sorted(sightings, key=lambda seen: seen.order)
        self.lost = [seen for seen in sightings if seen.problem]
        self._timeline = _timeline(sightings)
        became = {digest: _cause([*run]) for digest, run in groupby(self._timeline, _digest)}
        by_text: dict[FileText, list[FileSighting]] = defaultdict(list)
        for seen in sightings:
            if seen.text:
                by_text[seen.text].append(seen)
        texts = [
            DistinctText(t, became.get(t.sha256, all_[-1]), all_) for t, all_ in by_text.items()
        ]
        self.texts = sorted(texts, key=lambda each: each.seen.order)[::-1]
        """Newest first, and those with no known place last."""
        self._by_digest = {each.text.sha256: each for each in texts}
        self._changes = [
            seen
            for seen in sightings
            if not (seen.is_whole or seen.is_absence) and seen.applied is not False
            if seen.phase >= Phase.AFTER and not seen.is_weak
        ]
        edits = [
            seen
            for seen in sightings
            if seen.source in _BY_THE_AGENT and seen.phase >= Phase.AFTER
            if seen.applied is not False
        ]
        self._met_in_part = {
            seen.order[:2]
            for seen in sightings
            if seen.source is VersionSource.BEFORE_EDIT and not (seen.is_whole or seen.is_absence)
        }
        held = set(map(id, self._timeline))
        self._edits = [seen for seen in edits if not seen.is_weak or id(seen) in held] or edits

    @property
    def is_deleted(self) -> bool:
        """Whether the last that is known is that it did not exist."""
        return (
            bool(self._timeline)
            and self._timeline[-1].is_absence
            and not self.missed(self._timeline[-1])
        )

    def text_of(self, seen: FileSighting) -> DistinctText:
        return self._by_digest[_digest(seen) or ""]

    def newest(self) -> FileSighting | None:
        """The last whole text that it held, even if it was deleted afterwards."""
        return next((seen for seen in reversed(self._timeline) if seen.text), None)

    def at(self, time: datetime) -> FileSighting | None:
        """Its state then. With nothing that early, the first known, unless the agent made that."""
        if before := self.before_prompt_at(time):
            return before
        dated = [seen for seen in self._timeline if seen.moment.not_before]
        if earlier := [seen for seen in dated if seen.order[0] <= time]:
            return earlier[-1]
        later = (each for each in (*self._changes, *self._edits) if each.order[0] > time)
        if dated and not any(each.order <= dated[0].order for each in later):
            return dated[0]
        undated = (seen for seen in self._timeline if not seen.moment.not_before)
        return next((seen for seen in undated if seen.phase < Phase.AFTER or not dated), None)

    def before_prompt_at(self, time: datetime) -> FileSighting | None:
        """What a prompt's first edit found, if `time` is between the prompt and that edit."""
        edit = next((each for each in self._edits if each.order[0] > time), None)
        if edit is None or (start := _start(edit)) is None or time < start:
            return None
        if not any(edit is edits[0] for edits in self._turns):
            return None
        before = self._before(edit)
        return before if before and before.order[0] > time else None

    @cached_property
    def last_prompted(self) -> PromptedChange | None:
        """Of the latest prompt that changed the file, and before which its state is known."""
        for edits in reversed(self._turns):
            before, after = self._before(edits[0]), self._after(edits[-1])
            if before and not (after and after.text == before.text):
                start = _start(edits[0])
                then = self.at(start) if start else None
                is_reached = then is not None and then.text == before.text
                return PromptedChange(before, after, start if is_reached else None)
        return None

    def replaced_by(self, text: DistinctText) -> DistinctText | None:
        """The text that the latest prompt wrote this one over, if it did."""
        change = self.last_prompted
        if change and change.before.text and change.after and change.after.text == text.text:
            return self.text_of(change.before)
        return None

    @cached_property
    def _turns(self) -> list[list[FileSighting]]:
        """The agent's edits, prompt by prompt, in the order in which the prompts ended."""
        turns: dict[object, list[FileSighting]] = defaultdict(list)
        for seen in self._edits:
            moment = seen.moment
            turn = seen.order[:2] if moment.turn is None else moment.turn
            turns[moment.chat_id, turn].append(seen)
        return sorted(turns.values(), key=lambda edits: edits[-1].order)

    def _place_of(self, edit: FileSighting) -> int:
        return bisect_left(self._timeline, edit.order, key=lambda seen: seen.order)

    def _before(self, edit: FileSighting) -> FileSighting | None:
        """The state that it met. None if another edit, of unknown result, came in between."""
        start = _start(edit)
        for place in reversed(range(self._place_of(edit))):
            seen = self._timeline[place]
            is_result = seen.phase >= Phase.AFTER
            is_save = is_result and not seen.moment.chat_id
            if is_save and seen.text == edit.text and start and seen.order[0] > start:
                continue  # the edit's own save, by a clock that is ahead of the chat's
            if is_result and not seen.moment.not_before and edit.moment.not_before:
                continue  # it may as well be later
            is_stale = any(seen.order < each.order < edit.order for each in self._changes)
            if edit.order[:2] in self._met_in_part and start and seen.order[0] <= start:
                is_stale = True  # an earlier record does not stand in for a text that is damaged
            return None if is_stale else seen
        return None

    def _after(self, edit: FileSighting) -> FileSighting | None:
        if edit.is_whole or edit.is_absence:
            return edit
        following = self._timeline[self._place_of(edit) :]
        return following[0] if following and edit.applied else None

    def missed(self, since: FileSighting, until: datetime | None = None) -> list[FileSighting]:
        """The later changes whose whole text is not stored."""
        later = (seen for seen in self._changes if seen.order > since.order)
        return [seen for seen in later if until is None or seen.order[0] <= until]

    def found_after(self, seen: FileSighting) -> FileSighting | None:
        """Another text that it was next found to hold, with no record of when that came."""
        place = next(n for n, each in enumerate(self._timeline) if each is seen)
        following = self._timeline[place + 1 : place + 2]
        is_found = following and following[0].phase < Phase.AFTER and following[0].text
        return following[0] if is_found and following[0].text != seen.text else None


def _timeline(sightings: list[FileSighting]) -> list[FileSighting]:
    """The states that the file was in. A guess at a moment gives way to a record of one."""
    held = [s for s in sightings if (s.is_whole or s.is_absence) and s.applied is not False]
    dated = {_digest(seen) for seen in held if seen.moment.not_before}
    held = [seen for seen in held if seen.moment.not_before or _digest(seen) not in dated]
    firm = {_digest(seen) for seen in held if not seen.is_weak}
    return [seen for seen in held if not seen.is_weak or _digest(seen) not in firm]


def _cause(run: list[FileSighting]) -> FileSighting:
    """Of sightings of one text in a row, the first; but a save gives way to the edit behind it."""
    first = run[0]
    if first.moment.chat_id or first.phase < Phase.AFTER:
        return first
    return next((seen for seen in run[:2] if seen.source in _CAUSES), first)


def histories(sightings: Iterable[FileSighting], platform: Platform) -> list[FileHistory]:
    """Of each file that had a text, in the order of their paths."""
    by_place: dict[Location | None, list[FileSighting]] = defaultdict(list)
    for seen in sightings:
        by_place[seen.place].append(seen)
    by_key: dict[tuple[str, ...], list[FileSighting]] = defaultdict(list)
    for place, found in by_place.items():
        by_key[place.key(platform) if place else ()] += found
    return [
        FileHistory(max(found, key=lambda seen: seen.order).place, found)
        for _, found in sorted(by_key.items())
        if not all(seen.is_absence for seen in found)
    ]
