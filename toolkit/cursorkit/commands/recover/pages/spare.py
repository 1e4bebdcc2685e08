"""The pages that no table uses, through which a deleted row's overflow chain may still run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.commands.recover.pages.survey import FREE, LOST, TRUNK, PageSurvey, free_before_log
from cursorkit.sqlite.pages.database import MAIN, Chain, Place, RawDatabase, View

_ENTERED, _TAKEN = 1, 2
_MAX_STRAY_PAGES = 256
_MIN_STRAY_BYTES = 16
_text_run = re.compile(rb"[^\x00-\x08\x0e-\x1a]*").match


class Stray(NamedTuple):
    """Text from overflow pages whose cell is gone, so that its key is unknown."""

    number: int
    places: list[Place]
    text: bytes


class SparePages:
    def __init__(self, database: RawDatabase, survey: PageSurvey) -> None:
        self._database, self._roles = database, survey.roles
        self._free_before_log = free_before_log(database)
        self._marks = bytearray(max(len(survey.roles), database.file_pages + 1))
        for _, place in self._places():
            following = int.from_bytes(database.read_bytes(*place, 4))
            if 0 < following < len(self._marks):
                self._marks[following] = _ENTERED

    def locate(self, number: int) -> Place | None:
        """A view of spare pages only, as the main file has them where it still does."""
        if number in self._free_before_log:
            return self._database.in_file(number)
        return self.locate_now(number)

    def view_for(self, place: Place) -> View:
        """A cell in the log may be younger than anything in the main file."""
        return self.locate if place.file == MAIN else self.locate_now

    def locate_now(self, number: int) -> Place | None:
        if number < len(self._roles) and self._roles[number] in (FREE, LOST):
            return self._database.locate(number)
        return None

    def is_reused(self, number: int) -> bool:
        """Whether a table, an index or a live row has the page now."""
        return 0 < number < len(self._roles) and self._roles[number] not in (FREE, LOST, TRUNK)

    def is_mid_chain(self, number: int) -> bool:
        """Whether another spare page leads to this one, so that no chain should start here."""
        return number < len(self._marks) and bool(self._marks[number] & _ENTERED)

    def copies_of(self, chain: Chain) -> Iterator[Place]:
        """The spare pages that hold the same bytes as the pages of a chain in the log."""
        read = self._database.read
        for number, place in zip(chain.numbers, chain.places, strict=True):
            for spare in {self.locate(number), self.locate_now(number)}:
                if spare and spare != place and read(spare) == read(place):
                    yield spare

    def take(self, numbers: list[int]) -> None:
        """Note that these pages are part of a row that was found."""
        for number in numbers:
            if number < len(self._marks):
                self._marks[number] |= _TAKEN

    def strays(self) -> Iterator[Stray]:
        """The text in the overflow pages that nothing took, joined along their chains."""
        for skipped in (_TAKEN | _ENTERED, _TAKEN):  # the heads of chains first
            for number, _ in self._places():
                if not self._marks[number] & skipped:
                    stray = self._stray_from(number)
                    if len(stray.text) >= _MIN_STRAY_BYTES:
                        yield stray

    def _stray_from(self, first: int) -> Stray:
        number, places, parts = first, [], []
        for _ in range(_MAX_STRAY_PAGES):
            place = self.locate(number)
            if place is None or self._marks[number] & _TAKEN:
                break
            self._marks[number] |= _TAKEN
            data = self._database.read(place)
            run = _text_run(data, 4)
            if data[:1] != b"\0" or not run:
                break
            places.append(place)
            parts.append(run[0])
            if run.end() < len(data):
                break
            number = int.from_bytes(data[:4])
        return Stray(first, places, b"".join(parts))

    def _places(self) -> Iterator[tuple[int, Place]]:
        for role in (FREE, LOST):
            number = 0
            while (number := self._roles.find(role, number + 1)) > 0:
                if number not in self._free_before_log and (place := self._database.locate(number)):
                    yield number, place
        for number in sorted(self._free_before_log):
            if place := self._database.in_file(number):
                yield number, place
