"""`prune --no-archive`: follows the chosen chats into every other file of Cursor's."""

from cursorkit.change.builder import PlanBuilder
from cursorkit.chats.references import References
from cursorkit.commands.prune.choosing import Choice
from cursorkit.edits.removing.backups import BackupCleaner, Destruction
from cursorkit.edits.removing.chats import Remover
from cursorkit.edits.removing.destroying import (
    destroy_checkpoint_folders,
    destroy_cited_files,
    forget_in_editor_state,
    untrack_chats,
)
from cursorkit.edits.removing.elsewhere import note_what_stays
from cursorkit.edits.removing.traces import Traces, secrets_in_blob
from cursorkit.text.wording import count, some


def destroy_everywhere(
    builder: PlanBuilder, references: References, remover: Remover, choice: Choice
) -> None:
    """Goes on from a `remover` that has planned the chats' own rows. Adds to the choice's blobs."""
    profile, traces = builder.profile, Traces()
    chosen_ids = {chat.id for chat in choice.chats}
    backups = BackupCleaner(builder, Destruction(chosen_ids, choice.chat_ids - chosen_ids))
    for chat in choice.all_chats:
        traces.add(profile, chat)
    backups.add_traces(traces)
    _add_loose_blobs(builder, references, choice, traces)
    digests = [references.digests[number] for number in sorted(choice.blobs)]
    remover.remove_blobs(digests)
    _forget_in_editor_state(builder, remover, traces)
    destroy_cited_files(builder, remover, traces, choice.chat_ids)
    destroy_checkpoint_folders(builder, remover, traces)
    untrack_chats(builder, traces)
    backups.clean(traces, set(digests))
    note_what_stays(builder, traces)


def _add_loose_blobs(
    builder: PlanBuilder, references: References, choice: Choice, traces: Traces
) -> None:
    """Adds the unreferenced blobs that hold the chats' text, and counts the others in a note."""
    database, digests = references.database, references.digests
    if choice.doubt:
        builder.intent.uncleaned.append(
            f"{database.path} keeps their blobs, and with them much of their text."
        )
        return
    loose = set(range(len(digests))) - choice.kept_blobs - choice.blobs
    found = {number for number in loose if traces.are_in_blob(database, digests[number])}
    choice.blobs = references.with_those_citing(choice.blobs | found, choice.kept_blobs)
    # They may be of messages that Cursor deleted, or all that is left of another chat.
    kinds = [secrets_in_blob(database, digests[number]) for number in loose - choice.blobs]
    if kinds:
        holding = ""
        if any(kinds):
            holding = (
                f", {sum(map(bool, kinds)):,} with a secret ({some(sorted(set().union(*kinds)))})"
            )
        builder.note(
            f"What Cursor deleted earlier may stay in {count(len(kinds), 'unreferenced blob')}"
            f"{holding}. Add --unreferenced to destroy those too."
        )


def _forget_in_editor_state(builder: PlanBuilder, remover: Remover, traces: Traces) -> None:
    profile = builder.profile
    workspaces = filter(None, map(profile.catalog.workspaces.get, sorted(traces.workspace_ids)))
    for database in (profile.layout.global_database, *(each.database for each in workspaces)):
        if database is None:
            continue
        if cause := profile.warnings.unreadable.get(database):
            builder.intent.uncleaned.append(cause)
        else:
            forget_in_editor_state(builder, remover, database, traces)
