"""Proves pages by reading them twice, where nothing but a file's time would show a commit.

While its WAL is empty, a database file holds exactly one commit. So pages that read the same
before and after such an instant all belong to that commit.
"""

from array import array
from collections.abc import Callable
from zlib import crc32

from cursorkit.errors import DataChangedError
from cursorkit.sqlite.moment import Moment
from cursorkit.system import copying

ReadAt = Callable[[int, int], bytes]
"""Reads an amount at an offset."""


class Rereading:
    """Notes what is fetched from a database, and checks that the file still holds it.

    A command may ask for proof after every chat, which would take quadratic time. So once as much
    has been read again as the file holds, a checksum is taken of each of its pages. From then on
    that is the first reading of a page, and fetching it is the second.
    """

    def __init__(self, moment: Moment) -> None:
        self._moment = moment
        self._offsets = array("Q", [0])
        self._amounts = array("I", [len(moment.first_page)])
        self._checksum = crc32(moment.first_page)
        """Covers all that was fetched, in order."""
        self._reads_proven = 0
        self._bytes_reread = 0
        self._page_checksums: array[int] | None = None
        self._has_changed = False

    def fetch(self, read_at: ReadAt, amount: int, offset: int) -> bytes:
        """Reads a page, or a part of one, for SQLite."""
        if self._page_checksums is None:
            data = read_at(amount, offset)
            self._offsets.append(offset)
            self._amounts.append(amount)
            self._checksum = crc32(data, self._checksum)
            return data
        number, start = divmod(offset, self._moment.page_size)
        page = read_at(self._moment.page_size, offset - start)
        if number < len(self._page_checksums):
            self._has_changed |= crc32(page) != self._page_checksums[number]
        elif page:  # the file has grown
            self._has_changed = True
        return page[start : start + amount]

    def holds(self) -> bool:
        """Says whether all that was fetched so far belongs to one commit."""
        if not self._has_changed and self._reads_proven < len(self._offsets):
            try:
                with self._moment.open() as file:
                    self._has_changed = not self._reads_the_same(copying.positioned_reader(file))
            except (OSError, DataChangedError):
                self._has_changed = True
            self._reads_proven = len(self._offsets)
        return not self._has_changed

    def _reads_the_same(self, read_at: ReadAt) -> bool:
        if self._bytes_reread > self._moment.size:
            page_size = self._moment.page_size
            starts = range(0, self._moment.size, page_size)
            pages = (read_at(page_size, start) for start in starts)
            self._page_checksums = array("I", map(crc32, pages))
        # The WAL must be seen empty between the two readings, or both may see half a checkpoint.
        if not self._moment.holds_for(()):
            return False
        checksum = 0
        for data in map(read_at, self._amounts, self._offsets):
            checksum = crc32(data, checksum)
        self._bytes_reread += sum(self._amounts)
        return checksum == self._checksum
