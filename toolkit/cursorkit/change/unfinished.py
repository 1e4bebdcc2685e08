"""Tells the user of an interrupted operation, and of each way out of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from cursorkit.change.journal import Journal, list_journals
from cursorkit.change.plan import Intent
from cursorkit.errors import ChatLossError, JournalError, UnreadableError
from cursorkit.paths.location import Location, parse_uri
from cursorkit.sources.layout import Layout
from cursorkit.system import host


def unfinished_journal(layout: Layout) -> Journal | None:
    return next((each for each in reversed(list_journals(layout)) if each.is_unfinished), None)


def describe_unfinished(journal: Journal, layout: Layout) -> str:
    text = f"Operation {journal.id} is unfinished. Finish it with "
    text += f"`{layout.command(journal.header.command, *journal.header.arguments)}`"
    return text + (
        "." if journal.header.undoes else f", or roll it back with `{layout.command('undo')}`."
    )


@contextmanager
def naming_the_way_out(journal: Journal, layout: Layout) -> Iterator[None]:
    """An operation that can be neither finished nor undone must not block all others."""
    try:
        yield
    except (JournalError, ChatLossError, UnreadableError) as error:
        if journal.is_in_effect and journal.is_readable:
            for command in migrations_back(journal.intent, layout, with_folder=True):
                error.add_note(f"To move its chats back without the journal: {command}")
        abandon = layout.command("undo", journal.number, "--abandon")
        error.add_note(f"To leave the data as it is, and give operation {journal.id} up: {abandon}")
        raise


def migrations_back(intent: Intent, layout: Layout, *, with_folder: bool = False) -> Iterator[str]:
    """The commands that reverse an operation's first few moves."""
    for pair in intent.path_pairs[:3]:
        old, new = ((parse_uri(uri) or Location("/")).display(host.platform()) for uri in pair)
        must_move = with_folder and os.path.exists(new) and not os.path.exists(old)
        yield layout.command("migrate", new, old, *["--move-folder"] * must_move)


def unfinished_warning(layout: Layout) -> str | None:
    try:
        journal = unfinished_journal(layout)
        return describe_unfinished(journal, layout) if journal else None
    except JournalError as error:
        return f"An operation is unfinished. {error}"
    except OSError:
        return None  # a state directory that we may not read must not stop a read
