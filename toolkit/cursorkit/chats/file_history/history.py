"""One file's history: its distinct texts, and which of them it held when."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from cursorkit.format.file_versions.model import FileText, Grade, Phase, Sighting, VersionSource
from cursorkit.paths.location import Location
from cursorkit.paths.platform import Platform

_GRADES = list(Grade)
_CAUSES = (VersionSource.EDIT, VersionSource.WRITE, VersionSource.CODE_BLOCK)


@dataclass(frozen=True)
class DistinctText:
    text: FileText
    seen: Sighting
    """When the file last came to hold it, or else its latest sighting."""
    sightings: list[Sighting]

    @property
    def best(self) -> Sighting:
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


def _digest(seen: Sighting) -> str | None:
    return seen.text.sha256 if seen.text else None


class FileHistory:
    def __init__(self, place: Location | None, sightings: list[Sighting]) -> None:
        self.place = place
        sightings = sorted(sightings, key=lambda seen: seen.order)
        self.lost = [seen for seen in sightings if seen.problem]
        self._timeline = _timeline(sightings)
        became = {digest: _cause([*run]) for digest, run in groupby(self._timeline, _digest)}
        by_text: dict[FileText, list[Sighting]] = defaultdict(list)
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

    @property
    def is_deleted(self) -> bool:
        """Whether the last that is known is that it did not exist."""
        return (
            bool(self._timeline)
            and self._timeline[-1].is_absence
            and not self.missed(self._timeline[-1])
        )

    def text_of(self, seen: Sighting) -> DistinctText:
        return self._by_digest[_digest(seen) or ""]

    def newest(self) -> Sighting | None:
        """The last whole text that it held, even if it was deleted afterwards."""
        return next((seen for seen in reversed(self._timeline) if seen.text), None)

    def at(self, time: datetime) -> Sighting | None:
        """Its state then. With nothing that early, what the first look at it found."""
        dated = [seen for seen in self._timeline if seen.moment.not_before]
        if earlier := [seen for seen in dated if seen.order[0] <= time]:
            return earlier[-1]
        if not dated or dated[0].phase >= Phase.AFTER:
            return None
        is_changed = any(
            time < each.order[0] and each.order < dated[0].order for each in self._changes
        )
        return None if is_changed else dated[0]

    def missed(self, since: Sighting, until: datetime | None = None) -> list[Sighting]:
        """The later changes whose whole text is not stored."""
        later = (seen for seen in self._changes if seen.order > since.order)
        return [seen for seen in later if until is None or seen.order[0] <= until]

    def found_after(self, seen: Sighting) -> Sighting | None:
        """Another text that it was next found to hold, with no record of when that came."""
        place = next(n for n, each in enumerate(self._timeline) if each is seen)
        following = self._timeline[place + 1 : place + 2]
        is_found = following and following[0].phase < Phase.AFTER and following[0].text
        return following[0] if is_found and following[0].text != seen.text else None


def _timeline(sightings: list[Sighting]) -> list[Sighting]:
    """The states that the file was in. A guess at a moment gives way to a record of one."""
    held = [s for s in sightings if (s.is_whole or s.is_absence) and s.applied is not False]
    dated = {_digest(seen) for seen in held if seen.moment.not_before}
    held = [seen for seen in held if seen.moment.not_before or _digest(seen) not in dated]
    firm = {_digest(seen) for seen in held if not seen.is_weak}
    return [seen for seen in held if not seen.is_weak or _digest(seen) not in firm]


def _cause(run: list[Sighting]) -> Sighting:
    """Of sightings of one text in a row, the first; but a save gives way to the edit behind it."""
    first = run[0]
    if first.moment.chat_id or first.phase < Phase.AFTER:
        return first
    return next((seen for seen in run[:2] if seen.source in _CAUSES), first)


def histories(sightings: Iterable[Sighting], platform: Platform) -> list[FileHistory]:
    """Of each file that had a text, in the order of their paths."""
    by_place: dict[Location | None, list[Sighting]] = defaultdict(list)
    for seen in sightings:
        by_place[seen.place].append(seen)
    by_key: dict[tuple[str, ...], list[Sighting]] = defaultdict(list)
    for place, found in by_place.items():
        by_key[place.key(platform) if place else ()] += found
    return [
        FileHistory(max(found, key=lambda seen: seen.order).place, found)
        for _, found in sorted(by_key.items())
        if not all(seen.is_absence for seen in found)
    ]
