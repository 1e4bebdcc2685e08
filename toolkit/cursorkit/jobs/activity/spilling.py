"""Sorts more items than should be held in memory."""

import heapq
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from cursorkit.storage.scratch import Scratch

_Item = TypeVar("_Item")
_ITEMS_PER_BLOCK = 500


class SpillingSorter(Generic[_Item]):
    """A stable sort. Sorted runs wait in one file of our own, in the private scratch directory."""

    def __init__(
        self, scratch: Scratch, key: Callable[[_Item], Any], most_held: int = 50_000
    ) -> None:
        self._scratch = scratch
        self._key = key
        self._most_held = most_held
        self._held: list[_Item] = []
        self._file: Path | None = None
        self._runs: list[list[int]] = []
        """For each run, where its blocks begin."""

    def add(self, item: _Item) -> None:
        self._held.append(item)
        if len(self._held) >= self._most_held:
            self._spill()

    def in_order(self) -> Iterator[_Item]:
        self._held.sort(key=self._key)
        return heapq.merge(*map(self._read, self._runs), self._held, key=self._key)

    def _spill(self) -> None:
        self._held.sort(key=self._key)
        self._file = self._file or self._scratch.new_path("sorted")
        offsets = []
        with self._file.open("ab") as file:
            for start in range(0, len(self._held), _ITEMS_PER_BLOCK):
                offsets.append(file.tell())
                pickle.dump(self._held[start : start + _ITEMS_PER_BLOCK], file)
        self._runs.append(offsets)
        self._held = []

    def _read(self, offsets: list[int]) -> Iterator[_Item]:
        # Opened for each block, so that Windows can remove it when a reader stops early.
        for offset in offsets:
            assert self._file
            with self._file.open("rb") as file:
                file.seek(offset)
                block = pickle.load(file)
            yield from block
