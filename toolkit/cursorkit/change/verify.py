"""Reads the data back after a change, and fails unless it is what was planned."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from cursorkit.change.conservation import outcome_problems
from cursorkit.change.journal import Journal
from cursorkit.change.pending import PlannedFilesystem
from cursorkit.change.plan import ExpectedListings
from cursorkit.change.rows import read_spool
from cursorkit.change.steps import (
    AddFile,
    EditRows,
    EditSearchIndex,
    Move,
    RemoveFile,
    UntrackChats,
    WriteFile,
)
from cursorkit.errors import VerificationError
from cursorkit.format.code_tracking import tracks_any
from cursorkit.format.search_index import indexed_rows
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.reader import Reader
from cursorkit.system.hashing import hash_file
from cursorkit.text.wording import some


def verify(journal: Journal, layout: Layout, outcome: ExpectedListings, is_resumed: bool) -> None:
    """After an interruption Cursor may have changed our work, so it need only not be undone."""
    with closing(Reader()) as reader:
        reader.prefer_in_place(is_closed=True)
        problems = [
            *_step_problems(journal, reader, is_resumed),
            *outcome_problems(layout, reader, outcome),
        ]
    if problems:
        raise VerificationError(f"The change did not read back as planned: {some(problems)}.")


def _step_problems(journal: Journal, reader: Reader, is_resumed: bool) -> Iterator[str]:
    # Later steps may have moved what an earlier one made; going backwards tells where to.
    later = PlannedFilesystem()
    for number, step in reversed(journal.begun_steps()):
        if isinstance(step, Move):
            target = step.target or journal.displaced(number)
            if later.locate(target) is None and (not is_resumed or later.locate(step.path)):
                yield f"{target} is missing"
            later.record(Move(target, step.path))
        elif isinstance(step, RemoveFile) and step.path.exists():
            yield f"{step.path} is still there"
        elif isinstance(step, EditSearchIndex) and step.path.exists():
            indexed = indexed_rows(reader.open(step.path), step.chats)
            if len(indexed) != (len(step.chats) if step.payload else 0) and not is_resumed:
                yield f"{step.path} differs"
        elif isinstance(step, UntrackChats) and step.path.exists():
            if tracks_any(reader.open(step.path), set(step.chats)):
                yield f"{step.path} differs"
        elif isinstance(step, EditRows | WriteFile | AddFile):
            if found := later.locate(step.path):
                yield from _content_problems(step, found, journal, reader, is_resumed)
            elif not is_resumed:
                yield f"{step.path} is missing"


def _content_problems(
    step: EditRows | WriteFile | AddFile,
    path: Path,
    journal: Journal,
    reader: Reader,
    is_resumed: bool,
) -> Iterator[str]:
    if isinstance(step, EditRows):
        for change in read_spool(journal.directory, step.spool, step.count):
            _, is_before, is_after = change.find(reader.open(path))
            if not is_after and (is_before or not is_resumed):
                yield f"{change.name} in {path} differs"
                return
    elif isinstance(step, WriteFile):
        content = path.read_bytes()
        if content != step.after and (content == step.before or not is_resumed):
            yield f"{path} differs"
    elif not is_resumed and hash_file(path) != step.sha256:
        yield f"{path} differs"
