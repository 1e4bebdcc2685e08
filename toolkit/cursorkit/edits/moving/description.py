"""Says what a relocation is for: in words for the preview, and in ids for verification."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.plan import PlannedChat, PlannedMove
from cursorkit.edits.moving.dot_directory import CliMove
from cursorkit.edits.moving.lookups import lookups
from cursorkit.edits.moving.relocation import Relocation
from cursorkit.format.model import Attribution, Conversation, State, Workspace
from cursorkit.text.wording import count, some


def describe(
    builder: PlanBuilder,
    relocation: Relocation,
    owners: Mapping[str, Workspace],
    cli_moves: Mapping[str, CliMove],
    unlistable: Collection[str],
) -> None:
    """`owners` gives each editor chat's new workspace; `unlistable` ones have a damaged header."""
    catalog, targets = relocation.catalog, relocation.targets
    chats = [catalog.conversations[each] for each in {**owners, **cli_moves}]
    chats = [chat for chat in chats if chat.state is not State.DELETED]
    movable = [chat for chat in chats if chat.id not in unlistable]
    listed = {chat.id for chat in movable if _is_listed(chat) and chat.id in owners}
    for chat in chats:
        planned = PlannedChat(
            chat.id,
            chat.title,
            chat.workspace_id,
            None,
            chat.id in listed,
            is_damaged=chat.state is State.DAMAGED,
        )
        target = owners.get(chat.id)
        if move := cli_moves.get(chat.id):
            link = move.copy.link
            planned = replace(
                planned,
                old_workspace_id=chat.workspace_id if target else link.workspace_id,
                old_cli_folder=link.source.file.parts[-3],
                cli_folder=move.target.parent.name,
                replaces_cli_copy=move.replaces,
                working_directories=[move.copy.new.display(catalog.platform)],
            )
            target = target or targets.get(link.workspace_id or "")
        builder.intent.chats.append(replace(planned, workspace_id=(target and target.id) or None))
    _describe_workspaces(builder, relocation, movable)
    builder.intent.path_pairs.append((relocation.old.uri(), relocation.new.uri()))
    builder.intent.summary.append(_summary(relocation, len(movable)))
    if relocation.evidence:
        builder.intent.summary.append(f"  {relocation.evidence}")
    for note in relocation.notes:
        builder.note(note)
    for link, note in relocation.stranded.items():
        if builder.pending.exists(link.source.file.parent):  # no other move has taken it
            builder.note(note)
    _note_unlisted(builder, chats, listed)
    if left := unwritten_under(builder, relocation):
        builder.note(left)


def unwritten_under(builder: PlanBuilder, relocation: Relocation) -> str | None:
    """Names the stores that a move leaves."""
    platform = relocation.catalog.platform
    left = [
        f"{store} {chat.id}"
        for chat in lookups(builder).unwritten
        for store in chat.unwritten
        if chat.location and relocation.old.contains(chat.location, platform)
    ]
    if not left:
        return None
    return f"Left as they are, since cursorkit never writes such stores: {some(left)}."


def _is_listed(chat: Conversation) -> bool:
    """Whether an index is what gives it its workspace."""
    return any(link.is_entry and link.attribution is chat.attribution for link in chat.links)


def _summary(relocation: Relocation, chats: int) -> str:
    old, new = map(relocation.catalog.display, (relocation.old, relocation.new))
    what = count(chats, "chat") + (" and the folder itself" if relocation.move_folder else "")
    if old == new:
        return f"Move {what} to the folder that is now at {new}."
    return f"Move {what} from {old} to {new}."


def _describe_workspaces(
    builder: PlanBuilder, relocation: Relocation, chats: list[Conversation]
) -> None:
    catalog = relocation.catalog
    counts = Counter(chat.workspace_id for chat in chats)
    for source, target in relocation.pairs:
        old, new = catalog.display(source.location), catalog.display(target.location)
        builder.intent.moves.append(PlannedMove(old, new, source.id, target.id, counts[source.id]))
        if stale := [each for each in source.pointers if each not in catalog.conversations]:
            builder.note(
                f"Stale pointer in {old}: a tab names {some(stale)}, but there is no such chat."
            )


def _note_unlisted(builder: PlanBuilder, chats: list[Conversation], listed: set[str]) -> None:
    if builder.intent.command != "migrate":
        return  # a repair goes on to add the entries
    active = [chat for chat in chats if chat.state is State.ACTIVE and not chat.parent_id]
    in_editor = [chat for chat in active if chat.record and chat.record.table]
    if loose := [chat for chat in in_editor if chat.id not in listed]:
        builder.note(
            f"No index lists {count(len(loose), 'chat')} of these, before or after. "
            "`cursorkit doctor` says what to do."
        )
    older = [chat for chat in in_editor if chat.attribution is Attribution.WORKSPACE_LIST]
    if older and builder.profile.catalog.active_index:
        builder.note(
            f"Indexed as before Cursor 3: {count(len(older), 'chat')}. If Cursor does not list "
            "them, run `cursorkit repair --add-headers`."
        )
