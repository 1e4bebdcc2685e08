"""Finds what lies at or under a place, without looking at everything else."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from cursorkit.paths.location import Location, LocationKey
from cursorkit.paths.platform import Platform

_Item = TypeVar("_Item")


class PlaceIndex(Generic[_Item]):
    def __init__(self, items: Iterable[tuple[Location | None, _Item]], platform: Platform) -> None:
        self._platform = platform
        self._under: dict[LocationKey, list[_Item]] = defaultdict(list)
        for place, item in items:
            key = place.key(platform) if place else ()
            for length in range(2, len(key) + 1):
                self._under[key[:length]].append(item)

    def under(self, place: Location) -> list[_Item]:
        return list(self._under.get(place.key(self._platform), ()))
