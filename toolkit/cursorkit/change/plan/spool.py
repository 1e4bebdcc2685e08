"""Keeps a step's row changes in a file, the spool, so that a plan of any size fits in memory.

A spool is a series of blocks. Each is one gzip member, and can be read without the others.
"""

import struct
import zlib
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

import msgspec

from cursorkit.archives.reading import ArchiveReader
from cursorkit.change.plan.rows import RowChange, RowValue
from cursorkit.change.plan.steps import EditRows
from cursorkit.errors import JournalError, UnreadableError
from cursorkit.sqlite.reader import DatabaseReader, ReadMode
from cursorkit.system.hashing import digest_of
from cursorkit.text.jsontext import to_text

PAYLOAD = "payload"
_LENGTH = struct.Struct("<I")
_GZIP = 31  # zlib's name for that format
_BUFFER_BYTES = 1024 * 1024
_ROW_BYTES_PER_BLOCK = 8 * 1024 * 1024
_READ_BYTES = 64 * 1024
_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(RowChange)


class SpoolWriter:
    """Appends row changes to a spool file. It never keeps it open, as a plan may have many."""

    def __init__(self, directory: Path, name: str) -> None:
        self._changes, self._payload = directory / name, directory / PAYLOAD / name
        self._frames, self._values = bytearray(), bytearray()
        self._row_bytes = 0

    def write(self, change: RowChange, size: int, payload: bytes | None = None) -> None:
        """Buffers the change of a row that has `size` bytes.

        `payload` is its new value, which is kept only until the operation finishes.
        """
        if payload is not None and change.after:
            change.after.payload_size = len(payload)
            self._values += payload
        frame = _ENCODER.encode(change)
        self._frames += _LENGTH.pack(len(frame)) + frame
        self._row_bytes += size
        is_full = len(self._frames) + len(self._values) > _BUFFER_BYTES
        if is_full or self._row_bytes > _ROW_BYTES_PER_BLOCK:
            self.flush()

    def flush(self) -> None:
        """Compresses the buffered row changes, and appends them to their file as one block."""
        if self._frames:
            with self._changes.open("ab") as file:
                file.write(zlib.compress(self._frames, level=1, wbits=_GZIP))
        if self._values:
            with self._payload.open("ab") as file:
                file.write(self._values)
        self._frames, self._values = bytearray(), bytearray()
        self._row_bytes = 0


def _read_block(file: BinaryIO) -> bytes:
    """Unpacks the block at a file's position and checks its checksum. At the end it is empty."""
    if not (packed := file.read(_READ_BYTES)):
        return b""
    unpacker = zlib.decompressobj(_GZIP)
    pieces = [unpacker.decompress(packed)]
    while not unpacker.eof:
        if not (packed := file.read(_READ_BYTES)):
            raise ValueError("it is cut short")
        pieces.append(unpacker.decompress(packed))
    file.seek(file.tell() - len(unpacker.unused_data))
    return b"".join(pieces)


def _changes_in(block: bytes) -> list[RowChange]:
    """Decodes the row changes of an unpacked block."""
    changes = []
    position = 0
    while position < len(block):
        start = position + _LENGTH.size
        position = start + _LENGTH.unpack_from(block, position)[0]
        changes.append(_DECODER.decode(block[start:position]))
    return changes


def pack_change(change: RowChange) -> bytes:
    """Returns a row change in a form that takes little memory. `unpack_change` reverses that."""
    return zlib.compress(_ENCODER.encode(change), level=1)


def unpack_change(packed: bytes) -> RowChange:
    """Returns the row change that `pack_change` was given."""
    return _DECODER.decode(zlib.decompress(packed))


def block_offsets(spool: Path) -> list[int]:
    """Returns where each block of a spool file begins, so that several processes can share them."""
    offsets = [0]
    try:
        with spool.open("rb") as file:
            while _read_block(file):
                offsets.append(file.tell())
    except (OSError, ValueError, zlib.error) as error:
        raise damaged_journal(spool, error) from error
    return offsets[:-1]


def changes_at(spool: Path, offset: int) -> list[RowChange]:
    """Returns the row changes of the block that begins at one of `block_offsets`."""
    with spool.open("rb") as file:
        file.seek(offset)
        return _changes_in(_read_block(file))


def read_spool(directory: Path, step: EditRows) -> Generator[RowChange]:
    """Yields a step's row changes, and raises `JournalError` if their file is damaged."""
    if not step.count:
        return
    path = directory / step.spool
    count = 0
    try:
        with path.open("rb") as file:
            while block := _read_block(file):
                changes = _changes_in(block) if count < step.count else []
                count += len(changes)
                if count > step.count or not changes:
                    raise ValueError("it holds more rows than it should")
                yield from changes
        if count < step.count:
            raise ValueError("it is cut short")
    except (OSError, ValueError, zlib.error, struct.error) as error:
        raise damaged_journal(path, error) from error


def read_with_values(
    directory: Path, step: EditRows, *, is_checked: bool = True
) -> Generator[RowChange]:
    """Yields a step's row changes, with the new values that the payload or a source holds.

    Without `is_checked`, the caller must compare each value with its checksum before it counts.
    """
    with closing(NewValues(directory, step, is_checked=is_checked)) as values:
        offset = 0
        for change in read_spool(directory, step):
            if change.after and change.after.is_kept_apart:
                change.after.value = values.read(change, change.after, offset)
                offset += change.after.payload_size or 0
            yield change


class NewValues:
    """Reads those new values of a step that are in its payload, or in one of its sources."""

    def __init__(self, directory: Path, step: EditRows, *, is_checked: bool = True) -> None:
        self._payload_path = directory / PAYLOAD / step.spool
        self._source_paths = step.sources
        self._is_checked = is_checked
        self._opened = ExitStack()
        self._payload: BinaryIO | None = None
        self._sources: dict[int, ArchiveReader] = {}

    def read(self, change: RowChange, new: RowValue, offset: int) -> bytes | None:
        """Returns a row's new value. If it is in the payload, it begins there at `offset`."""
        if new.source is not None:
            return self._from_source(change, new, new.source)
        try:
            value = self._from_payload(offset, new.payload_size or 0)
        except OSError as error:
            raise damaged_journal(self._payload_path, error) from error
        if self._is_checked and digest_of(value) != new.digest:
            raise damaged_journal(self._payload_path, "a value does not match its checksum")
        return value

    def _from_payload(self, offset: int, size: int) -> bytes:
        """Returns some bytes of the payload file, which only a value that has bytes needs."""
        if not size:
            return b""
        if self._payload is None:
            self._payload = self._opened.enter_context(self._payload_path.open("rb"))
        self._payload.seek(offset)
        return self._payload.read(size)

    def _from_source(self, change: RowChange, new: RowValue, number: int) -> bytes | None:
        """Returns a value from a source. An archive may have it among its earlier values by now."""
        path = self._source_paths[number]
        try:
            if number not in self._sources:
                reader = self._opened.enter_context(closing(DatabaseReader(ReadMode.SNAPSHOT)))
                self._sources[number] = ArchiveReader(path.parent, reader.open(path))
            source = self._sources[number]
            if self._is_checked:
                row = source.row(change.table, to_text(change.key), new.storage, new.digest)
                if row:
                    return row.value
            else:
                return source.unchecked_value(change.table, change.key)
        except UnreadableError as error:
            raise _lacking_source(path, change) from error
        raise _lacking_source(path, change)

    def close(self) -> None:
        """Closes the payload and the sources."""
        self._opened.close()


def _lacking_source(path: Path, change: RowChange) -> JournalError:
    """Builds the error for a source that no longer has a row which an operation takes from it."""
    return JournalError(
        f"{path} is gone, or no longer has {change.name}, and the operation takes its rows from "
        "there. Put it back and run the command again, or roll the operation back with "
        "`cursorkit undo`."
    )


def damaged_journal(path: Path, cause: object) -> JournalError:
    """Builds the error for a journal file that can't be trusted."""
    return JournalError(
        f"The journal file {path} is damaged ({cause}), so its operation can't be finished or "
        "undone. Nothing was changed. Restore that file from a backup if you have one."
    )
