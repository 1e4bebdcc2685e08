"""Computes the SHA-256 of row values and of files of any size, also while copying them."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from cursorkit.system.copying import clone_file, create_private, open_source, start_write_back

_CHUNK = 2 * 1024 * 1024
_ZEROS = bytes(_CHUNK)
_WRITE_BACK_BYTES = 32 * _CHUNK

Advance = Callable[[int], None]
"""Reports progress. It is called with the length of each chunk that has been read."""


def _read_chunk(file: BinaryIO) -> bytes:
    """Reads a file's next chunk. An error names the file, which the system's own does not."""
    try:
        return file.read(_CHUNK)
    except OSError as error:
        error.filename = error.filename or str(file.name)
        raise


def _hashed_chunks(file: BinaryIO, update: Callable[[bytes], None]) -> Iterator[bytes]:
    """Yields a file's chunks, and passes each one to the hash function `update`.

    For a large file, a second thread hashes each chunk while the caller uses it and the next is
    read.
    """
    chunk = _read_chunk(file)
    if len(chunk) == _CHUNK:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:
            while chunk:
                hashing = pool.submit(update, chunk)
                yield chunk
                chunk = _read_chunk(file)
                hashing.result()
    while chunk:
        update(chunk)
        yield chunk
        chunk = _read_chunk(file)


def hash_file(path: Path, advance: Advance = lambda length: None) -> str:
    """Returns the SHA-256 of a file in hex."""
    digest = hashlib.sha256()
    with open_source(path) as file:
        for chunk in _hashed_chunks(file, digest.update):
            advance(len(chunk))
    return digest.hexdigest()


def copy_and_hash(source: Path, target: Path, advance: Advance) -> str:
    """Copies a file to an owner-only target, reading it once, and returns the copy's SHA-256."""
    target.unlink(missing_ok=True)
    if source.stat().st_size > _CHUNK and clone_file(source, target):
        return hash_file(target, advance)
    target.unlink(missing_ok=True)
    digest = hashlib.sha256()
    with open_source(source) as source_file, create_private(target) as target_file:
        written_back = 0
        for chunk in _hashed_chunks(source_file, digest.update):
            if chunk == _ZEROS:
                target_file.seek(_CHUNK, os.SEEK_CUR)  # a sparse file stays sparse
            else:
                target_file.write(chunk)
            advance(len(chunk))
            if target_file.tell() - written_back >= _WRITE_BACK_BYTES:
                start_write_back(target_file, written_back)
                written_back = target_file.tell()
        target_file.truncate()
    return digest.hexdigest()


def digest_of(value: bytes | None) -> bytes:
    """Returns the 16-byte hash by which a journal or an archive identifies a row's value."""
    return hashlib.sha256(value or b"").digest()[:16]
