"""Builds the catalog: asks each store for its chats, compares their copies and measures them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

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
from cursorkit.format.stores.editor import count_rows, measure_database
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.sources.layout import Layout
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count


@dataclass
class CountedCopy:
    content: StoredContent
    survey: MessageTotals
    problem: str | None = None
    is_own: bool = False
    """The chat itself is described by this one."""

    @property
    def is_partial(self) -> bool:
        return self.content.read_prompts is not None

    @property
    def shows_life(self) -> bool:
        """Whether the chat lives on in this copy. A transcript outlives a deletion in any case."""
        is_own_store = not (self.is_partial or self.content.source.table)
        return is_own_store and bool(self.survey.messages or self.problem)

    @property
    def fullness(self) -> tuple[bool, int, bool, int]:
        """Stores split an answer into messages differently, so prompts count first."""
        survey = self.survey
        return survey.messages > 0, len(survey.prompts), not self.is_partial, survey.messages


def count_copies(chat: Conversation, found: Discovery) -> list[CountedCopy]:
    """Gives a chat that the editor lacks its content. Returns the copies, if there are others."""
    copies: list[CountedCopy] = []
    known_prompts = chat.prompts if chat.messages else -1
    for content in found.contents[chat.id]:
        if content.read_prompts and known_prompts >= 0:
            glance = _counted_copy(found, content, content.read_prompts).survey
            glance.describe(chat)
            if len(glance.prompts) <= known_prompts:
                continue
        copy = _counted_copy(found, content, content.read)
        is_editors_state = content.format is Format.AGENT_STATE and content.source.table
        if is_editors_state and not copy.survey.prompts:
            continue
        _tell_of_flaws(found, chat, copy)
        copies.append(copy)
        if copy.survey.messages and not copy.is_partial:
            known_prompts = max(known_prompts, len(copy.survey.prompts))
    for copy in sorted(copies, key=lambda each: each.fullness, reverse=True):
        copy.survey.describe(chat)
    if chat.state is State.DELETED and any(copy.shows_life for copy in copies):
        _revive(chat)
    chat.is_tombstone &= (
        chat.record is None and not chat.messages and all(each.is_partial for each in copies)
    )
    if chat.is_tombstone:
        chat.state = State.DELETED
    if chat.state is State.EMPTY and not (chat.messages or chat.listed_messages or chat.problem):
        _take_content(chat, [each for each in copies if not each.content.source.table])
    copies = [each for each in copies if each.survey.messages]
    if all(each.is_own for each in copies):
        return []
    if not chat.is_outside_editor and chat.messages and (source := chat.record or chat.row_store):
        own = StoredContent(chat.format, source, partial(stores.EDITOR.messages, chat))
        copies.insert(0, replace(_counted_copy(found, own, own.read), is_own=True))
    return sorted(copies, key=lambda each: each.fullness, reverse=True)


def _revive(chat: Conversation) -> None:
    """Makes a chat that only the editor has deleted a chat of its other store."""
    chat.state, chat.record, chat.row_store = State.EMPTY, None, None
    chat.messages = chat.listed_messages = 0


def _counted_copy(found: Discovery, content: StoredContent, read: MessageReader) -> CountedCopy:
    copy = CountedCopy(content, MessageTotals())
    try:
        copy.survey.add(read(found.open))
    except UnreadableError as error:
        copy.problem = str(error)
        found.warnings.add_unreadable(content.source.file, copy.problem)
    return copy


def _tell_of_flaws(found: Discovery, chat: Conversation, copy: CountedCopy) -> None:
    survey, source, store = copy.survey, copy.content.source, stores.file_store(copy.content.format)
    for what, number in survey.unknown.items():
        found.unknown[what] += [chat.id] * number
    if flaw := store and not copy.problem and store.flaw(source.file):
        found.warnings.add(f"{source} {flaw}.", chat.id)
        copy.problem = None if survey.messages else f"its file {flaw}"
    if survey.first_gap and not copy.problem:
        more = f", and {count(survey.gaps - 1, 'other part')}" if survey.gaps > 1 else ""
        found.warnings.add(f"Skipped part of {source}: {survey.first_gap}{more}.", chat.id)
    copy.problem = copy.problem or survey.first_gap or copy.content.problem


def _take_content(chat: Conversation, copies: list[CountedCopy]) -> None:
    """From the richest store that has any, since that is what a move or an import must carry."""
    telling = [each for each in copies if each.survey.messages or each.problem] or copies
    alike = (each for each in telling if each.content.format is telling[0].content.format)
    if (best := max(alike, key=lambda each: each.fullness, default=None)) is None:
        return
    if chat.record is None or best.survey.messages or best.problem:
        best.is_own, content = True, best.content
        chat.record, chat.format = content.source, content.format
        chat.is_outside_editor, chat.read_messages = True, content.read
        chat.has_nested_record = False
        chat.messages, chat.bytes, chat.problem = best.survey.messages, content.bytes, best.problem
        chat.gaps = best.survey.gaps


def set_versions(chat: Conversation, copies: list[CountedCopy], found: Discovery) -> None:
    """Once the chat's state and owner are settled."""
    versions = [chat if copy.is_own else _version(chat, copy, found) for copy in copies]
    for copy, version in zip(copies, versions, strict=True):
        version.versions = versions
        version.diverges = _has_more(copy, copies[0])
    chat.versions = versions


def _has_more(copy: CountedCopy, fullest: CountedCopy) -> bool:
    """A transcript lacks much of what was answered, so against a store only its prompts count."""
    surveys = (copy.survey, fullest.survey)
    if copy.is_partial == fullest.is_partial:
        ours, theirs = (ChatVersion.of_fingerprints(survey.said) for survey in surveys)
    else:
        ours, theirs = (ChatVersion.of_fingerprints(survey.prompts) for survey in surveys)
    return not theirs.contains(ours)


def _version(chat: Conversation, copy: CountedCopy, found: Discovery) -> Conversation:
    content = copy.content
    version = replace(chat, format=content.format, record=content.source)
    version.is_outside_editor, version.read_messages = True, content.read
    version.has_nested_record = False
    version.messages, version.bytes = copy.survey.messages, content.bytes
    version.gaps = copy.survey.gaps
    version.row_store, version.listed_messages, version.diverges = None, 0, False
    version.state = State.ACTIVE if chat.state is State.EMPTY else chat.state
    for link in chat.links:
        if link.source == Source(content.source.file) and (link.workspace_id or link.location):
            workspace = found.workspaces.get(link.workspace_id or "")
            version.workspace_id, version.attribution = link.workspace_id, link.attribution
            version.location = (workspace and workspace.location) or link.location
    return version


_SHARE_BY_KEY = 0.1


class Measurer:
    """Counts the messages and bytes of the editor's chats, when they are asked for."""

    def __init__(self, found: Discovery) -> None:
        self._found = found
        chats = [chat for chat in found.conversations.values() if not chat.is_outside_editor]
        self._unmeasured = {chat.id: chat for chat in chats}
        self._most_singly = max(_SHARE_BY_KEY * len(chats), 4)
        self._singly, self._is_done = 0, False
        self._files = [file for file in found.databases if file.is_the_editors]
        self._is_small = True
        for file in self._files:
            if file.role is Role.GLOBAL and not file.error:
                self._is_small = found.open(file.path).is_small

    def quick_count(self, chat: Conversation) -> int:
        """Returns a chat's number of messages, in a large database from the key index if it can."""
        if self._is_small or self._unmeasured.get(chat.id) is not chat:
            return self.measured(chat).messages
        rows = self._found.uncounted.get(chat.id)
        if rows is None:
            return chat.messages
        try:
            stored = self._found.open(rows.file).count_keys(rows.table or "", rows.key or "")
            return stored if stored == chat.listed_messages else count_rows(self._found, rows)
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
            rows = self._found.uncounted.get(chat.id)
            messages = count_rows(self._found, rows) if rows else chat.messages
            self._record(chat, messages, self._bytes_by_key(chat))
        except UnreadableError:
            self.measure_all()  # which says what is damaged
        return chat

    def _bytes_by_key(self, chat: Conversation) -> int:
        total, own = 0, {source.file for source in chat.sources}
        for file in self._files:
            if not file.error and (file.role is Role.GLOBAL or file.path in own):
                database = self._found.open(file.path)
                for table in KEY_VALUE_TABLES:
                    for family in keys.families(owner=Owner.CHAT):
                        start = family.key(chat.id)
                        end = len(to_bytes(start))
                        sizes = database.sizes(table, start)
                        total += sum(n or 0 for key, n in sizes if key[end : end + 1] in b":")
        return total

    def _record(self, chat: Conversation, messages: int, row_bytes: int) -> None:
        del self._unmeasured[chat.id]
        chat.messages = messages
        chat.bytes += row_bytes

    def measure_all(self) -> None:
        """One pass over the tables, which also counts each family."""
        if self._is_done:
            return
        found, censuses, sizes = self._found, {}, Counter[str]()
        for file in self._files:
            try:
                if not file.error:
                    measure_database(found, file)
            except UnreadableError as error:
                found.fail(file, error)
            for table, census in file.censuses.items():
                censuses[file.path, table] = census
                sizes.update(census.chat_sizes)
        for chat in list(self._unmeasured.values()):
            messages, rows = chat.messages, found.uncounted.get(chat.id)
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
            copies := count_copies(chat, found)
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
        measurer.measured,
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
    own = next(
        (each for each in chat.links if chat.is_outside_editor and each.source == chat.record), best
    )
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
