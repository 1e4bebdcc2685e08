"""What is fuzzed: for each parser, a function that must not fail and some inputs to start from."""

import io
import struct
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from cursorkit.format.stores.raw_rows import read_row
from cursorkit.paths import location
from cursorkit.paths.location import Platform
from cursorkit.reporting import no_progress
from cursorkit.salvage.collector import CandidateCollector
from cursorkit.salvage.scan import PageScanner
from cursorkit.salvage.with_backups import choose_version
from cursorkit.sqlite.pages import wal
from cursorkit.sqlite.pages.candidates import CandidateStore
from cursorkit.sqlite.pages.carve import carve
from cursorkit.sqlite.pages.database import RawDatabase
from cursorkit.sqlite.pages.record import MalformedError
from cursorkit.text import protobuf
from tests.salvage.truth import Store
from tools.fuzz.agents import fuzz_states, fuzz_transcripts, state_seeds, transcript_seeds

PAGE = 512
SEPARATOR = b"<<next file>>"


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    longest: int


def search(main, log=None, journal=None):
    """Everything that `recover` does with a database's bytes, short of writing the result."""
    files = (None if data is None else io.BytesIO(data) for data in (main, log, journal))
    scanner = PageScanner(RawDatabase(*files), no_progress)
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(CandidateStore(Path(":memory:"), Path(directory, "spool"))) as candidates,
    ):
        CandidateCollector(0, scanner, None if scanner.damaged else scanner, candidates).run(None)
        list(scanner.spare_pages.strays())
        for finds in candidates.by_key():
            chosen = [
                each for each in choose_version(finds, candidates.payload, True) if each.is_chosen
            ]
            assert len(chosen) <= 1
            for version in chosen:
                assert len(candidates.payload(version.candidate)) == version.candidate.size
                assert (
                    read_row(candidates.payload(version.candidate), version.candidate.size).key
                    == finds[0].key
                )


def fuzz_cells(data):
    page = data[:PAGE].ljust(PAGE, b"\0")
    for carved in carve(page, 0, min(len(data), PAGE)):
        assert 0 <= carved.cell.start < PAGE
        assert len(carved.cell.local) <= carved.cell.size
        with suppress(MalformedError):
            read_row(carved.cell.local, carved.cell.size)


def fuzz_wal(data):
    main, _, log = data.partition(SEPARATOR)
    search(main, log)
    search(main, _with_checksums(log))


def _with_checksums(log):
    """A fuzzer can't guess checksums, and would never get past them."""
    if len(log) < 32:
        return log
    seed = wal.checksum(log[:24], "<", (0, 0))
    parts = [log[:24], struct.pack(">II", *seed)]
    for at in range(32, len(log) - PAGE - 23, PAGE + 24):
        page = log[at + 24 : at + 24 + PAGE]
        seed = wal.checksum(log[at : at + 8] + page, "<", seed)
        parts += [log[at : at + 16], struct.pack(">II", *seed), page]
    return b"".join(parts)


def fuzz_journal(data):
    main, _, journal = data.partition(SEPARATOR)
    search(main, None, journal)


def fuzz_protobuf(data):
    with suppress(protobuf.NotProtobufError):
        assert sum(len(field) for _, field in protobuf.delimited_fields(data)) <= len(data)
    for digest in protobuf.cited_digests(data, lambda digest: digest < "8"):
        assert bytes.fromhex(digest) in data


def fuzz_uris(data):
    try:
        text = data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        text = data.decode("utf-8", "surrogateescape")
    scheme, authority, path = (*text.split("|", 2), "", "")[:3]
    for platform in Platform:
        for stored in (text, {"scheme": scheme, "authority": authority, "path": path}):
            if place := location.parse_stored(stored, platform):
                assert place.contains(place.join("child"), platform)
                assert place.parent.contains(place, platform)
                assert location.parse_uri_object(place.uri_object(platform)) == place
                place.display(platform)
    # What we write must name the same place when it is read again.
    if (place := location.parse_uri(text)) and data.isascii() and not place.path.startswith("//"):
        again = location.parse_uri(place.uri())
        assert again and again.key(Platform.LINUX) == place.key(Platform.LINUX)


def _databases(journal, suffix=None):
    """Small real databases with deleted rows, each followed by its log if `suffix` names one."""
    seeds = []
    for seed, vacuum in enumerate(("none", "incremental")):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "state.vscdb")
            store = Store(path, page_size=PAGE, auto_vacuum=vacuum, journal=journal, seed=seed)
            sizes = iter((20, 700, 1300, 90) * 9)
            first = store.add_chat(4, size=lambda sizes=sizes: next(sizes))
            store.add_chat(2, size=lambda: 600)
            store.sql("PRAGMA wal_checkpoint(RESTART)")
            store.delete_chat(first)
            parts = [path.read_bytes()]
            if suffix:
                parts.append(Path(f"{path}{suffix}").read_bytes()[: 32 + 48 * (PAGE + 24)])
            store.close()
        seeds.append(SEPARATOR.join(parts))
    return seeds


def _journals():
    seeds = _databases("persist", "-journal")
    header = bytes.fromhex("d9d505f920a163d7") + struct.pack(">5I", 9, 0, 30, 512, PAGE)
    return seeds + [seed.replace(SEPARATOR + bytes(28), SEPARATOR + header) for seed in seeds]


def _pages():
    return [
        data[at : at + PAGE] for data in _databases("delete") for at in range(0, len(data), PAGE)
    ]


def _messages():
    cited = b"\x0a\x20" + bytes(range(200, 232))
    return [cited, b"\x12\x22" + cited + b"\x18\x96\x01\x25abcd\x29abcdefgh"]


def _uris():
    return [
        b"file:///c%3A/Work/My%20App%20%28%C3%A9%29",
        b"file://host/share/app",
        b"vscode-remote://user:word@wsl%2Bubuntu:22/srv/app",
        b"vscode-remote://ssh-remote%2B7b22686f73744e616d65223a22626f78227d/srv",
        b"\\\\?\\UNC\\host\\share\\app",
        b"C:\\Dev\\My App\\",
        b"file||/C:/Work/app",
    ]


TARGETS = {
    "pages": Target(search, lambda: _databases("delete"), 32_768),
    "cells": Target(fuzz_cells, _pages, PAGE),
    "wal": Target(fuzz_wal, lambda: _databases("wal", "-wal"), 65_536),
    "journal": Target(fuzz_journal, _journals, 65_536),
    "protobuf": Target(fuzz_protobuf, _messages, 4096),
    "uris": Target(fuzz_uris, _uris, 256),
    "states": Target(fuzz_states, state_seeds, 4096),
    "transcripts": Target(fuzz_transcripts, transcript_seeds, 4096),
}
