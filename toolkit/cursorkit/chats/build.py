"""Builds the catalog: asks each store in turn, then settles each chat's state and owner."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.copies import set_versions, survey_copies
from cursorkit.chats.measuring import Measurer
from cursorkit.errors import BusyError, UnreadableError
from cursorkit.format import indexes, stores
from cursorkit.format.model import Attribution, Conversation, Format, OpenDatabase, State, Workspace
from cursorkit.format.stores.base import Discovery, Role
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.sources.layout import Layout
from cursorkit.text.wording import count

_BY_FOLDER = (Attribution.CLI_DIRECTORY, Attribution.SDK_AGENT)


def build_catalog(
    layout: Layout,
    open_database: OpenDatabase,
    warnings: Warnings,
    progress: Progress,
    only: str = "",
) -> Catalog:
    """Given `only`, of the chats whose ids begin so."""
    found = Discovery(layout, open_database, warnings, progress, only)
    for store in stores.STORES:
        store.find(found)
    chats = found.conversations
    for chat_id, link in found.open_tabs:
        if chat_id in chats:
            chats[chat_id].links.append(link)
    order = dict.fromkeys([*(each.attribution for each in indexes.INDEXES), *Attribution])
    ranks = {attribution: rank for rank, attribution in enumerate(order)}
    several = {}
    for done, chat in enumerate(chats.values(), 1):
        if (chat.id in found.contents or chat.is_tombstone) and (
            copies := survey_copies(chat, found)
        ):
            several[chat.id] = copies
        if chat.id in found.contents:
            progress("Reading transcripts and other stores", done, len(chats))
        _set_state(chat, warnings)
        _set_owner(chat, ranks)
        for child in filter(None, map(chats.get, chat.child_ids)):
            child.parent_id = child.parent_id or chat.id
    _inherit_owners(chats.values(), ranks)
    _note_unread_content(found)
    for chat in chats.values():
        if chat.workspace_id:
            unknown = Workspace(chat.workspace_id, None)
            workspace = found.workspaces.setdefault(chat.workspace_id, unknown)
            chat.location = workspace.location or chat.location
    for chat_id, copies in several.items():
        set_versions(chats[chat_id], copies, found)
    if found.databases and not chats and all(file.error for file in found.databases):
        first = found.databases[0]
        raise (BusyError if first.is_busy else UnreadableError)(first.error)
    measurer = Measurer(found)
    return Catalog(
        found.folders,
        found.workspaces,
        chats,
        found.databases,
        found.active_index,
        measurer.measure_all,
        warnings,
        found.unknown,
        measurer.quick_count,
        found.states,
    )


def _set_state(chat: Conversation, warnings: Warnings) -> None:
    if chat.state is not State.EMPTY:
        return
    if chat.messages:
        chat.state, chat.problem = State.ACTIVE, None
        return
    if chat.listed_messages:
        chat.problem = f"its record lists {chat.listed_messages} messages, and none is stored"
    if chat.problem:
        chat.state = State.DAMAGED
        warnings.add(f"Chat {chat.id} is damaged: {chat.problem} ({chat.record}).", chat.id)


def _set_owner(chat: Conversation, ranks: Mapping[Attribution, int]) -> None:
    chat.links.sort(key=lambda link: (ranks.get(link.attribution, len(ranks)), -link.updated_ms))
    owning = [each for each in chat.links if each.workspace_id or each.attribution in _BY_FOLDER]
    links = owning or [each for each in chat.links if each.location]
    if not links:
        return
    best = links[0]
    own = next((each for each in chat.links if chat.reader and each.source == chat.record), best)
    # Of several files, the fullest shows where the chat went on.
    is_elsewhere = own.workspace_id != best.workspace_id or own.attribution is best.attribution
    if is_elsewhere and not best.source.table and (own.workspace_id or own.location):
        best = own
    chat.workspace_id, chat.attribution = best.workspace_id, best.attribution
    chat.location = best.location or own.location


def _inherit_owners(chats: Collection[Conversation], ranks: Mapping[Attribution, int]) -> None:
    """A subagent with no entry of its own belongs where its parent does."""
    children = defaultdict(list)
    for chat in chats:
        if ranks.get(chat.attribution, len(ranks)) > ranks[Attribution.PARENT_CHAT]:
            children[chat.parent_id].append(chat)
    parents = [chat for chat in chats if chat.workspace_id]
    by_id = {chat.id: chat for chat in chats}
    for parent_id, found in children.items():
        for child in found if parent_id in by_id else ():
            child.location = child.location or by_id[parent_id or ""].location
    while parents:
        parent = parents.pop()
        for child in children.pop(parent.id, []):
            if child.attribution in _BY_FOLDER:
                continue  # it has a directory of its own
            child.workspace_id, child.attribution = parent.workspace_id, Attribution.PARENT_CHAT
            parents.append(child)


def _note_unread_content(found: Discovery) -> None:
    """A listed chat is known to be empty only if the global database was read."""
    file = next((each for each in found.databases if each.role is Role.GLOBAL), None)
    if not (file.error if file else found.layout.lone_database):
        return
    chats = found.conversations.values()
    unread = [c for c in chats if c.state is State.EMPTY and c.format is Format.UNKNOWN]
    for chat in unread:
        chat.state = State.DAMAGED
        chat.problem = "its content is in the global database, which was not read"
    if unread:
        cause = "is unreadable" if file else "is not in this data"
        if file and file.is_busy:
            cause = "was only busy. That is no sign of damage"
        found.warnings.add(
            f"Counted as damaged: {count(len(unread), 'listed chat')} whose content is in the "
            f"global database, which {cause}.",
            None if file else Topic.INDEX_WITHOUT_CONTENT,
        )
