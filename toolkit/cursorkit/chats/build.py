"""Builds the catalog: asks each store for its chats, compares their copies and measures them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.compare import ChatVersion
from cursorkit.errors import BusyError, UnreadableError
from cursorkit.format import indexes, keys, stores
from cursorkit.format.keys import KEY_VALUE_TABLES, Owner
from cursorkit.format.messages.totals import MessageTotals
from cursorkit.format.model import (
    Attribution,
    Conversation,
    Format,
    MessageReader,
    OpenDatabase,
    Source,
    State,
    Workspace,
)
from cursorkit.format.stores.base import Discovery, Role, StoredContent
from cursorkit.format.stores.editor_sizes import count_rows, measure_database
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.sources.archive import earlier_versions
from cursorkit.sources.layout import Layout
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count


@dataclass
class CountedCopy:
    """Holds one store's copy of a chat, with the totals of its messages."""

    content: StoredContent
    totals: MessageTotals
    problem: str | None = None
    is_own: bool = False
    """The chat itself is described by this one."""

    @property
    def is_partial(self) -> bool:
        """Returns True for a transcript, which lacks what the tools returned."""
        return self.content.read_prompts is not None

    @property
    def shows_life(self) -> bool:
        """Returns True if this copy shows that the chat was not deleted. No transcript does."""
        is_own_store = not (self.is_partial or self.content.source.table)
        return is_own_store and bool(self.totals.messages or self.problem)

    @property
    def fullness(self) -> tuple[bool, int, bool, int]:
        """Returns a sort key by which the copy with the most content is the largest.

        Stores split an answer into messages differently, so prompts count first.
        """
        totals = self.totals
        return totals.messages > 0, len(totals.prompts), not self.is_partial, totals.messages


def count_copies(chat: Conversation, discovery: Discovery) -> list[CountedCopy]:
    """Counts each store's copy of a chat, and returns them, fullest first, if it has several.

    A chat that the editor lacks gets its content from one of them.
    """
    copies: list[CountedCopy] = []
    known_prompts = chat.prompts if chat.messages else -1
    for content in discovery.contents[chat.id]:
        if content.read_prompts and known_prompts >= 0:
            prompt_totals = _counted_copy(discovery, content, content.read_prompts).totals
            prompt_totals.describe(chat)
            if len(prompt_totals.prompts) <= known_prompts:
                continue
        copy = _counted_copy(discovery, content, content.read)
        is_editors_state = content.format is Format.AGENT_STATE and content.source.table
        if is_editors_state and not copy.totals.prompts:
            continue
        _warn_of_flaws(discovery, chat, copy)
        copies.append(copy)
        if copy.totals.messages and not copy.is_partial:
            known_prompts = max(known_prompts, len(copy.totals.prompts))
    for copy in sorted(copies, key=lambda copy: copy.fullness, reverse=True):
        copy.totals.describe(chat)
    if chat.state is State.DELETED and any(copy.shows_life for copy in copies):
        _revive(chat)
    has_full_copy = not all(copy.is_partial for copy in copies)
    if chat.record is not None or chat.has_messages or has_full_copy:
        chat.is_tombstone = False
    if chat.is_tombstone:
        chat.state = State.DELETED
    if chat.state is State.EMPTY and not (chat.messages or chat.listed_messages or chat.problem):
        _take_content(chat, [copy for copy in copies if not copy.content.source.table])
    copies = [copy for copy in copies if copy.totals.messages]
    if all(copy.is_own for copy in copies):
        return []
    source = chat.record or chat.row_store
    if source and chat.has_messages and not chat.is_outside_editor:
        own = StoredContent(chat.format, source, partial(stores.EDITOR.messages, chat))
        copies.insert(0, replace(_counted_copy(discovery, own, own.read), is_own=True))
    return sorted(copies, key=lambda copy: copy.fullness, reverse=True)


def _revive(chat: Conversation) -> None:
    """Makes a chat that only the editor has deleted a chat of its other store."""
    chat.state, chat.record, chat.row_store = State.EMPTY, None, None
    chat.messages = chat.listed_messages = 0


def _counted_copy(discovery: Discovery, content: StoredContent, read: MessageReader) -> CountedCopy:
    """Reads a copy of a chat once to total its messages. An unreadable file is a warning."""
    copy = CountedCopy(content, MessageTotals())
    try:
        copy.totals.add(read(discovery.open))
    except UnreadableError as error:
        copy.problem = str(error)
        discovery.warnings.add_unreadable(content.source.file, copy.problem)
    return copy


def _warn_of_flaws(discovery: Discovery, chat: Conversation, copy: CountedCopy) -> None:
    """Warns of what is damaged or not understood in a copy, and notes it as its problem."""
    totals, source, store = copy.totals, copy.content.source, stores.file_store(copy.content.format)
    for what, number in totals.unknown.items():
        discovery.unknown[what] += repeat(chat.id, number)
    encoding_problem = store.encoding_problem(source.file) if store and not copy.problem else None
    if encoding_problem:
        discovery.warnings.add(f"{source} {encoding_problem}.", chat.id)
        copy.problem = None if totals.messages else f"its file {encoding_problem}"
    if totals.first_gap and not copy.problem:
        more = f", and {count(totals.gaps - 1, 'other part')}" if totals.gaps > 1 else ""
        discovery.warnings.add(f"Skipped part of {source}: {totals.first_gap}{more}.", chat.id)
    copy.problem = copy.problem or totals.first_gap or copy.content.problem


def _take_content(chat: Conversation, copies: list[CountedCopy]) -> None:
    """Makes the richest copy that has content the chat's own, for a move or import to carry."""
    with_content = [copy for copy in copies if copy.totals.messages or copy.problem] or copies
    alike = (copy for copy in with_content if copy.content.format is with_content[0].content.format)
    if (best := max(alike, key=lambda copy: copy.fullness, default=None)) is None:
        return
    if chat.record is None or best.totals.messages or best.problem:
        best.is_own, content = True, best.content
        chat.record, chat.format = content.source, content.format
        chat.is_outside_editor, chat.read_messages = True, content.read
        chat.has_nested_record = False
        chat.messages, chat.bytes, chat.problem = best.totals.messages, content.bytes, best.problem
        chat.gaps = best.totals.gaps


def set_versions(chat: Conversation, copies: list[CountedCopy], discovery: Discovery) -> None:
    """Gives a chat a `Conversation` for each of its copies. Its state and owner must be set."""
    versions = [
        chat if copy.is_own else _version_from_copy(chat, copy, discovery) for copy in copies
    ]
    for copy, version in zip(copies, versions, strict=True):
        version.versions = versions
        version.diverges = _has_more(copy, copies[0])
    chat.versions = versions


def _has_more(copy: CountedCopy, fullest: CountedCopy) -> bool:
    """Returns True if a copy has a message that the fullest copy lacks.

    A transcript lacks much of what was answered, so against a store only its prompts count.
    """
    both_totals = (copy.totals, fullest.totals)
    if copy.is_partial == fullest.is_partial:
        ours, theirs = (ChatVersion.of_fingerprints(totals.said) for totals in both_totals)
    else:
        ours, theirs = (ChatVersion.of_fingerprints(totals.prompts) for totals in both_totals)
    return not theirs.contains(ours)


def _version_from_copy(chat: Conversation, copy: CountedCopy, discovery: Discovery) -> Conversation:
    """Returns the chat as one of its copies in another store has it."""
    content = copy.content
    version = replace(chat, format=content.format, record=content.source)
    version.is_outside_editor, version.read_messages = True, content.read
    version.has_nested_record = False
    version.messages, version.bytes = copy.totals.messages, content.bytes
    version.gaps = copy.totals.gaps
    version.row_store, version.listed_messages, version.diverges = None, 0, False
    version.state = State.ACTIVE if chat.state is State.EMPTY else chat.state
    for link in chat.links:
        if link.source == Source(content.source.file) and (link.workspace_id or link.location):
            workspace = discovery.workspaces.get(link.workspace_id or "")
            version.workspace_id, version.attribution = link.workspace_id, link.attribution
            version.location = (workspace and workspace.location) or link.location
    return version


_SHARE_BY_KEY = 0.1


class Measurer:
    """Counts the messages and bytes of the editor's chats, when they are asked for."""

    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        chats = [chat for chat in discovery.conversations.values() if not chat.is_outside_editor]
        self._unmeasured = {chat.id: chat for chat in chats}
        self._most_singly = max(_SHARE_BY_KEY * len(chats), 4)
        self._singly, self._is_done = 0, False
        self._files = [file for file in discovery.databases if file.is_editor_database]
        self._is_small = True
        for file in self._files:
            if file.role is Role.GLOBAL and not file.error:
                self._is_small = discovery.open(file.path).is_small

    def quick_count(self, chat: Conversation) -> int:
        """Returns a chat's number of messages, in a large database from the key index if it can."""
        if self._is_small or self._unmeasured.get(chat.id) is not chat:
            return self.measured(chat).messages
        rows = self._discovery.uncounted.get(chat.id)
        if rows is None:
            return chat.messages
        try:
            stored = self._discovery.open(rows.file).count_keys(rows.table or "", rows.key or "")
            return stored if stored == chat.listed_messages else count_rows(self._discovery, rows)
        except UnreadableError:
            return self.measured(chat).messages

    def measured(self, chat: Conversation) -> Conversation:
        """Returns the chat with its exact size. Once many were asked for, it measures them all."""
        if self._unmeasured.get(chat.id) is not chat:
            return chat
        self._singly += 1
        if self._is_small or self._singly > self._most_singly:
            self.measure_all()
            return chat
        try:
            rows = self._discovery.uncounted.get(chat.id)
            messages = count_rows(self._discovery, rows) if rows else chat.messages
            self._record(chat, messages, self._bytes_by_key(chat))
        except UnreadableError:
            self.measure_all()  # which says what is damaged
        return chat

    def _bytes_by_key(self, chat: Conversation) -> int:
        """Sums the sizes of one chat's rows, looking each key family up in the key index."""
        total, own = 0, {source.file for source in chat.sources}
        for file in self._files:
            if not file.error and (file.role is Role.GLOBAL or file.path in own):
                database = self._discovery.open(file.path)
                for table in KEY_VALUE_TABLES:
                    for family in keys.families(owner=Owner.CHAT):
                        start = family.key(chat.id)
                        end = len(to_bytes(start))
                        sizes = database.sizes(table, start)
                        total += sum(size or 0 for key, size in sizes if key[end : end + 1] in b":")
        return total

    def _record(self, chat: Conversation, messages: int, row_bytes: int) -> None:
        """Stores a chat's exact message count and size, and marks it as measured."""
        del self._unmeasured[chat.id]
        chat.messages = messages
        chat.bytes += row_bytes

    def measure_all(self) -> None:
        """Measures every chat in one pass over the tables, which also counts each key family."""
        if self._is_done:
            return
        discovery, censuses, sizes = self._discovery, {}, Counter[str]()
        for file in self._files:
            try:
                if not file.error:
                    measure_database(discovery, file)
            except UnreadableError as error:
                discovery.mark_unreadable(file, error)
            for table, census in file.censuses.items():
                censuses[file.path, table] = census
                sizes.update(census.chat_sizes)
        for chat in list(self._unmeasured.values()):
            messages, rows = chat.messages, discovery.uncounted.get(chat.id)
            if rows and (counted := censuses.get((rows.file, rows.table or ""))):
                messages = counted.chat_messages[chat.id]
            elif rows:  # the pass met a damaged page
                messages = max(chat.listed_messages, messages)
            self._record(chat, messages, sizes[chat.id])
        self._is_done = True


_BY_FOLDER = (Attribution.CLI_DIRECTORY, Attribution.SDK_AGENT)


def build_catalog(
    layout: Layout,
    open_database: OpenDatabase,
    warnings: Warnings,
    progress: Progress,
    only: str = "",
) -> Catalog:
    """Reads every store, and joins their chats and workspaces into one catalog.

    Given `only`, it reads just the chats whose ids begin so.
    """
    discovery = Discovery(layout, open_database, warnings, progress, only)
    for store in stores.STORES:
        store.find(discovery)
    for file in discovery.databases:
        if file.is_busy and file.role is Role.GLOBAL:  # without it, every chat would look damaged
            raise BusyError(file.error)
    chats = discovery.conversations
    for chat_id, link in discovery.open_tabs:
        if chat_id in chats:
            chats[chat_id].links.append(link)
    order = dict.fromkeys([*(index.attribution for index in indexes.INDEXES), *Attribution])
    ranks = {attribution: rank for rank, attribution in enumerate(order)}
    copies_by_chat = {}
    for done, chat in enumerate(chats.values(), 1):
        if chat.id in discovery.contents or chat.is_tombstone:
            copies = count_copies(chat, discovery)
            if copies:
                copies_by_chat[chat.id] = copies
        if chat.id in discovery.contents:
            progress("Reading transcripts and other stores", done, len(chats))
        _set_state(chat, warnings)
        _set_owner(chat, ranks)
        for child in filter(None, map(chats.get, chat.child_ids)):
            child.parent_id = child.parent_id or chat.id
    _inherit_owners(chats.values(), ranks)
    _note_unread_content(discovery)
    for chat in chats.values():
        if chat.workspace_id:
            unknown = Workspace(chat.workspace_id, None)
            workspace = discovery.workspaces.setdefault(chat.workspace_id, unknown)
            chat.location = workspace.location or chat.location
    if layout.is_frozen and layout.global_database and chats and layout.global_database.exists():
        with suppress(UnreadableError):  # reading the stores has reported that
            for version_id, chat_id in earlier_versions(
                open_database(layout.global_database)
            ).items():
                if version_id in chats:
                    chats[version_id].version_of = chat_id
    for chat_id, copies in copies_by_chat.items():
        set_versions(chats[chat_id], copies, discovery)
    if discovery.databases and not chats and all(file.error for file in discovery.databases):
        first = discovery.databases[0]
        raise (BusyError if first.is_busy else UnreadableError)(first.error)
    measurer = Measurer(discovery)
    return Catalog(
        discovery.folders,
        discovery.workspaces,
        chats,
        discovery.databases,
        discovery.active_index,
        measurer.measure_all,
        warnings,
        discovery.unknown,
        measurer.quick_count,
        discovery.states,
        measurer.measured,
    )


def _set_state(chat: Conversation, warnings: Warnings) -> None:
    """Marks a chat that seemed empty as active or damaged, once all stores were read."""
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
    """Gives a chat the workspace of its most reliable link."""
    chat.links.sort(key=lambda link: (ranks.get(link.attribution, len(ranks)), -link.updated_ms))
    owning = [link for link in chat.links if link.workspace_id or link.attribution in _BY_FOLDER]
    links = owning or [link for link in chat.links if link.location]
    if not links:
        return
    best = links[0]
    own = next(
        (link for link in chat.links if chat.is_outside_editor and link.source == chat.record), best
    )
    # Of several files, the fullest shows where the chat went on.
    is_elsewhere = own.workspace_id != best.workspace_id or own.attribution is best.attribution
    if is_elsewhere and not best.source.table and (own.workspace_id or own.location):
        best = own
    chat.workspace_id, chat.attribution = best.workspace_id, best.attribution
    chat.location = best.location or own.location


def _inherit_owners(chats: Collection[Conversation], ranks: Mapping[Attribution, int]) -> None:
    """Gives each subagent that has no entry of its own the workspace of its parent."""
    children = defaultdict(list)
    for chat in chats:
        if ranks.get(chat.attribution, len(ranks)) > ranks[Attribution.PARENT_CHAT]:
            children[chat.parent_id].append(chat)
    parents = [chat for chat in chats if chat.workspace_id]
    by_id = {chat.id: chat for chat in chats}
    for parent_id, siblings in children.items():
        if parent_id in by_id:
            for child in siblings:
                child.location = child.location or by_id[parent_id].location
    while parents:
        parent = parents.pop()
        for child in children.pop(parent.id, []):
            if child.attribution in _BY_FOLDER:
                continue  # it has a directory of its own
            child.workspace_id, child.attribution = parent.workspace_id, Attribution.PARENT_CHAT
            parents.append(child)


def _note_unread_content(discovery: Discovery) -> None:
    """Marks listed chats as damaged, not empty, if the global database was not read."""
    file = next((file for file in discovery.databases if file.role is Role.GLOBAL), None)
    if not (file.error if file else discovery.layout.lone_database):
        return
    chats = discovery.conversations.values()
    unread = [chat for chat in chats if chat.state is State.EMPTY and chat.format is Format.UNKNOWN]
    for chat in unread:
        chat.state = State.DAMAGED
        chat.problem = "its content is in the global database, which was not read"
    if unread:
        cause = "is unreadable" if file else "is not in this data"
        discovery.warnings.add(
            f"Counted as damaged: {count(len(unread), 'listed chat')} whose content is in the "
            f"global database, which {cause}.",
            None if file else Topic.INDEX_WITHOUT_CONTENT,
        )
