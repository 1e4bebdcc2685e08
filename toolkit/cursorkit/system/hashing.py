"""SHA-256 of files of any size, alone or while they are copied."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from cursorkit.system.copying import clone_file, create_private, open_source

_CHUNK = 2 * 1024 * 1024
_ZEROS = bytes(_CHUNK)
_WRITE_BACK_BYTES = 32 * _CHUNK

Advance = Callable[[int], None]
"""Called with the length of each piece that has been read."""


def _hashed_chunks(file: BinaryIO, update: Callable[[bytes], None]) -> Iterator[bytes]:
    """A second core hashes each chunk while the caller uses it and the next is read."""
    chunk = file.read(_CHUNK)
    if len(chunk) == _CHUNK:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:
            while chunk:
                hashing = pool.submit(update, chunk)
                yield chunk
                chunk = file.read(_CHUNK)
                hashing.result()
    while chunk:
        update(chunk)
        yield chunk
        chunk = file.read(_CHUNK)


def hash_file(path: Path, advance: Advance = lambda length: None) -> str:
    digest = hashlib.sha256()
    with open_source(path) as file:
        for chunk in _hashed_chunks(file, digest.update):
            advance(len(chunk))
    return digest.hexdigest()


def copy_and_hash(source: Path, target: Path, advance: Advance) -> str:
    """Copy to an owner-only file, reading the source once. Returns the digest of the copy."""
    target.unlink(missing_ok=True)
    if source.stat().st_size > _CHUNK and clone_file(source, target):
        return hash_file(target, advance)
    target.unlink(missing_ok=True)
    digest = hashlib.sha256()
    with open_source(source) as reading, create_private(target) as writing:
        sent = 0
        for chunk in _hashed_chunks(reading, digest.update):
            if chunk == _ZEROS:
                writing.seek(_CHUNK, os.SEEK_CUR)  # a sparse file stays sparse
            else:
                writing.write(chunk)
            advance(len(chunk))
            if writing.tell() - sent >= _WRITE_BACK_BYTES:
                _start_write_back(writing, sent)
                sent = writing.tell()
        writing.truncate()
    return digest.hexdigest()


def _start_write_back(file: BinaryIO, start: int) -> None:
    """Let the disk work while we hash, so that little is left for the final sync."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def digest_of(value: bytes | None) -> bytes:
    """What a journal or an archive knows a row's value by."""
    return hashlib.sha256(value or b"").digest()[:16]
