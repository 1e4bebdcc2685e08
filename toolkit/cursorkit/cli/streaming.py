"""Prints results that may be too large for memory."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import click

from cursorkit.cli import exits
from cursorkit.cli.common import Run
from cursorkit.cli.console import has_pager
from cursorkit.render.documents import schema_name
from cursorkit.render.json_stream import member, members_then_items
from cursorkit.storage.scratch import scratch_parent

_IN_MEMORY = 4_000_000
_CHUNK = 64 * 1024


class Document:
    """A JSON document with one long array. It is held back, so that a failure prints no half."""

    def __init__(self, run: Run, spool: IO[str]) -> None:
        self._spool = spool
        self._spool.write("{\n" + member("schema", schema_name(run.name)) + ",\n")

    def write(self, members: Mapping[str, object], name: str, items: Iterable[object]) -> None:
        for piece in members_then_items(members, name, items):
            self._spool.write(piece)

    def add(self, name: str, value: object) -> None:
        self._spool.write(",\n" + member(name, value))


@contextmanager
def long_document(run: Run) -> Iterator[Document]:
    """Prints when the block ends well. Open the data inside it."""
    with tempfile.SpooledTemporaryFile(
        _IN_MEMORY, "w+", encoding="ascii", dir=str(scratch_parent())
    ) as spool:
        document = Document(run, spool)
        yield document
        document.add("warnings", run.warnings)
        spool.write("\n}\n")
        spool.seek(0)
        click.get_current_context().meta[exits.DOCUMENT_PRINTED] = True
        while chunk := spool.read(_CHUNK):
            sys.stdout.write(chunk)
        sys.stdout.flush()


def print_lines(run: Run, lines: Iterable[str]) -> None:
    """Each line as it comes on a terminal, and otherwise through the stream's buffer."""
    write = run.echo if sys.stdout.isatty() else _write_line
    for line in lines:
        write(line)
    sys.stdout.flush()


def _write_line(line: str) -> None:
    sys.stdout.write(line + "\n")


def page(run: Run, pieces: Iterable[str], *, use_pager: bool) -> None:
    """Each piece ends in a line break."""
    if use_pager and has_pager():
        run.clear_progress()
        os.environ.setdefault("LESS", "-FRX")  # colours, and no paging for a short chat
        click.echo_via_pager(pieces, color=run.colour)
    else:
        print_lines(run, (piece.removesuffix("\n") for piece in pieces))
