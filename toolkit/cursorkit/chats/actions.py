"""Reads what the agent did: the actions that messages record, and the files that they name."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.profile import Profile
from cursorkit.errors import UnreadableError
from cursorkit.format import keys, stores
from cursorkit.format.messages import records, tool_calls
from cursorkit.format.messages.parsing import (
    REDACTED,
    attached_files,
    members_if_action,
    parse_message,
)
from cursorkit.format.messages.tool_calls import (
    UNSUCCESSFUL,
    ActionKind,
    Approval,
    McpTool,
    OutboundKind,
    Outcome,
    Request,
    approval_of,
    is_editors_call,
    reason_for_asking,
    request_of,
    widened_allow_list,
)
from cursorkit.format.model import Conversation, Format, Message, Source, ToolCall
from cursorkit.format.stores.recovered import recovery_directory
from cursorkit.paths.location import Location, Platform, parse_native, parse_uri
from cursorkit.reporting import Warnings
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.parallel import Rowids, map_items, map_parts
from cursorkit.sqlite.rows import Row
from cursorkit.text.jsontext import BadJsonError, Json


class ResolvedPath(NamedTuple):
    """Holds the absolute path that a tool call meant, and whether it is outside the project."""

    path: str
    outside: bool | None
    """None if the chat has no folder, or a workspace file that may name other folders."""


class PathResolver:
    """Makes paths absolute by their text alone: symbolic links are not followed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._home = catalog.folders.home
        self._resolve = lru_cache(maxsize=8192)(self._resolve_against)

    def resolve(self, chat: Conversation, path: str) -> ResolvedPath:
        """Makes a path from a tool call absolute, relative to its chat's folder."""
        workspace = self._catalog.workspaces.get(chat.workspace_id or "")
        return self._resolve(chat.location, bool(workspace and workspace.is_file), path)

    def directory(self, chat: Conversation, stated: str | None) -> str | None:
        """Returns the directory that a command ran in: the stated one, or its chat's folder."""
        path = self.resolve(chat, stated or ".").path
        return path if stated or path != "." else None

    def _resolve_against(self, root: Location | None, is_file: bool, path: str) -> ResolvedPath:
        """Resolves a path against a project's folder, or the workspace file at `root`."""
        platform = self._catalog.platform
        if root and is_file:
            root = root.parent
        is_remote = root is not None and root.is_remote
        if root and is_remote:  # the agent's paths are those of the other machine
            platform = Platform.WINDOWS if root.has_drive else Platform.LINUX
        location = parse_uri(path) or parse_native(path, platform)
        if location and root and is_remote and not location.is_remote:
            location = replace(root, path=location.path)
        if location is None:
            relative = path.replace("\\", "/") if platform is Platform.WINDOWS else path
            base = None if is_file else root
            if relative.partition("/")[0] == "~":
                base, relative = None if is_remote else self._home, relative[1:]
            if base is None:
                return ResolvedPath(path, None)
            location = base.join(relative)
        location = replace(location, path=posixpath.normpath("/" + location.path.lstrip("/")))
        shown = location.display(platform)
        if root is None:
            return ResolvedPath(shown, None)
        is_inside = root.contains(location, platform)
        if is_file and not is_inside:
            return ResolvedPath(shown, None)
        return ResolvedPath(shown, outside=not is_inside)


@dataclass(slots=True)
class Action:
    """Describes a prompt, a tool call or an answer. Its texts are not masked."""

    act: ActionKind
    chat_id: str
    message_id: str | None
    source: Source
    time: datetime | None
    time_field: str | None
    model: str | None = None
    """On the first action of a message only, so that each message counts once."""
    tool: str | None = None
    text: str | None = None
    """A prompt, a command, or what the agent said."""
    directory: str | None = None
    paths: Sequence[tuple[ActionKind, str]] = ()
    mcp: McpTool | None = None
    outcome: Outcome = Outcome.UNKNOWN
    exit_code: int | None = None
    approval: Approval = Approval.UNRECORDED
    reason_for_asking: str | None = None
    widened_allow_list: bool = False
    request: Request | None = None
    is_time_approximate: bool = False
    """True if the action has no time of its own, so that `time` is that of its prompt."""

    @property
    def is_unsuccessful(self) -> bool:
        """Returns True if the action failed, was rejected, or still awaits approval."""
        return self.outcome in UNSUCCESSFUL or self.approval is Approval.PENDING


def _new_action(act: ActionKind, message: Message) -> Action:
    """Builds the record of something that the agent did, with its message's id and time."""
    return Action(
        act,
        message.conversation_id,
        message.id,
        message.source,
        message.created_at,
        message.time_field,
    )


def _call_action(call: ToolCall, message: Message, *, is_editors: bool) -> Action:
    """Builds the action for one tool call: its paths, outcome, approval and any request."""
    act = tool_calls.act_of(call)
    action = _new_action(act, message)
    action.tool, action.paths = call.name, tool_calls.paths_of(call, act)
    action.outcome, action.exit_code = tool_calls.outcome_of(call, act)
    action.approval = approval_of(call, act, action.outcome, is_editors=is_editors)
    action.request = request_of(call, act)
    if act is ActionKind.COMMAND:
        action.reason_for_asking = reason_for_asking(call)
        action.widened_allow_list = widened_allow_list(call)
        action.text, action.directory = tool_calls.command_of(call), tool_calls.directory_of(call)
    elif act is ActionKind.MCP:
        action.mcp = tool_calls.mcp_tool_of(call)
    return action


def actions_of(message: Message, value: Json, *, statements: bool = False) -> list[Action]:
    """Returns the actions that a message records: one for each tool call, then any prompt.

    `value` is the message as stored. `statements` adds what the agent said.
    """
    is_editors = is_editors_call(value)
    actions = [_call_action(call, message, is_editors=is_editors) for call in message.tool_calls]
    if message.role == "user" and (message.text or not actions):
        prompt = _new_action(ActionKind.PROMPT, message)
        prompt.text = message.text
        prompt.paths = [(ActionKind.ATTACH, uri) for uri in dict.fromkeys(attached_files(value))]
        actions.append(prompt)
    elif not actions:
        paths = dict.fromkeys(block.path for block in message.code_blocks if block.path)
        if paths or message.model:
            actions.append(_new_action(ActionKind.ANSWER, message))
            actions[0].paths = [(ActionKind.PROPOSE, path) for path in paths]
    if statements and message.role == "assistant" and message.text.strip() not in ("", REDACTED):
        actions.append(_new_action(ActionKind.ANSWER, message))
        actions[-1].text = message.text
    if actions:
        actions[0].model = message.model
    return actions


def paired_actions(
    messages: Iterable[tuple[Message, Json]], *, statements: bool = False
) -> list[Action]:
    """Returns one chat's actions, joining each tool call with a result in a later message.

    An action with no time of its own takes that of the prompt which it answers.
    """
    kept: list[Action] = []
    waiting: dict[str | None, Action] = {}
    prompt: Action | None = None
    for message, value in messages:
        actions = actions_of(message, value, statements=statements)
        for action in actions:
            if action.act is ActionKind.PROMPT:
                prompt = action
            elif action.time is None and prompt and prompt.time:
                action.time, action.time_field = prompt.time, prompt.time_field
                action.is_time_approximate = True
        for call, action in zip(message.tool_calls, actions, strict=False):
            earlier = waiting.pop(call.id, None) if call.is_result else None
            if earlier:
                earlier.outcome, earlier.exit_code = tool_calls.outcome_of(call, earlier.act)
                if earlier.outcome is Outcome.REJECTED:
                    earlier.approval = Approval.REJECTED
                continue
            kept.append(action)
            if call.result is None and call.status is None:
                waiting[call.id] = action
        kept += actions[len(message.tool_calls) :]
    return kept


_MOST_CHATS_READ_BY_KEY = 8
_FIRST_CD = re.compile(r"\A\s*cd [^&;\n]+&&")


def read_actions(
    profile: Profile, chats: Mapping[str, Conversation], *, statements: bool = False
) -> Iterator[Action]:
    """Yields the actions of many chats, each once and in no particular order.

    What an archive's earlier version of a chat shares with the chat is not yielded again.
    `statements` adds what the agent said.
    """
    originals = profile.catalog.earlier_versions
    is_recovered = recovery_directory(profile.layout) is not None
    current = {chat_id: chat for chat_id, chat in chats.items() if chat_id not in originals}
    earlier = {chat_id: chat for chat_id, chat in chats.items() if chat_id in originals}
    with_versions = {originals[chat_id] for chat_id in earlier}
    times_yielded: Counter[tuple[str, int]] = Counter()
    for group in (current, earlier):
        seen: Counter[tuple[str, int]] = Counter()
        for action in _actions_in_every_store(profile, group, statements):
            if is_recovered and action.approval is Approval.PENDING:
                # A row is saved again when the user answers, and that version may be overwritten.
                action.approval, action.outcome = Approval.UNRECORDED, Outcome.UNKNOWN
            original_id = originals.get(action.chat_id, action.chat_id)
            if original_id in with_versions:
                identity = action_identity(action)
                seen[action.chat_id, identity] += 1
                if seen[action.chat_id, identity] <= times_yielded[original_id, identity]:
                    continue
                times_yielded[original_id, identity] += 1
            yield action


def action_identity(action: Action) -> int:
    """Returns a number that is the same for one action in every version of its chat."""
    target = action.request.target if action.request else None
    return hash((action.act, action.time, action.tool, action.text, target, len(action.paths)))


def _actions_in_every_store(
    profile: Profile, chats: Mapping[str, Conversation], statements: bool
) -> Iterator[Action]:
    """Yields the chats' actions. A command, fetch or search that only a transcript has is last."""
    times_yielded: Counter[tuple[str, int]] = Counter()
    for action in _stored_actions(profile, chats, statements):
        if action_key := _deduplication_key(action):
            times_yielded[action_key] += 1
        yield action
    for chat in chats.values():
        read = {version.record.file for version in chat.distinct_versions if version.record}
        for file in (transcript for transcript in chat.transcripts if transcript not in read):
            source, reader = Source(file), partial(stores.TRANSCRIPTS.read, file)
            copy = Conversation(
                chat.id, record=source, is_outside_editor=True, read_messages=reader
            )
            seen: Counter[tuple[str, int]] = Counter()
            for action in paired_actions(_parsed_messages(profile, copy)):
                if action_key := _deduplication_key(action):
                    seen[action_key] += 1
                    if seen[action_key] > times_yielded[action_key]:
                        times_yielded[action_key] += 1
                        yield action


def _deduplication_key(action: Action) -> tuple[str, int] | None:
    """Returns a key by which a command or a web request is recognised in any store."""
    if action.act is ActionKind.COMMAND:
        # Cursor may store a command without the `cd` that the model put before it.
        return action.chat_id, hash(_FIRST_CD.sub("", action.text or "").strip())
    if action.request and action.request.kind is not OutboundKind.MCP:
        return action.chat_id, hash(action.request[:2])
    return None


def _stored_actions(
    profile: Profile, chats: Mapping[str, Conversation], statements: bool
) -> Iterator[Action]:
    """Yields the chats' actions from their stores, reading message rows in file order."""
    by_table: dict[tuple[Path, str], dict[str, Conversation]] = defaultdict(dict)
    paired = partial(paired_actions, statements=statements)
    # `recover` writes rows as it finds them, so only the list of messages has their order.
    is_in_order = recovery_directory(profile.layout) is None
    for chat in chats.values():
        if len(versions := chat.distinct_versions) > 1:
            yield from _without_repeats_across_copies(
                paired(_parsed_messages(profile, version)) for version in versions
            )
        elif is_in_order and chat.row_store and _has_only_rows(profile, chat):
            by_table[chat.row_store.file, chat.row_store.table or ""][chat.id] = chat
        elif profile.catalog.quick_count(chat):
            yield from paired(_parsed_messages(profile, chat))
    for (file, table), wanted in by_table.items():
        try:
            yield from _actions_from_rows(profile, file, table, wanted, statements)
        except UnreadableError as error:
            profile.warnings.add_unreadable(file, str(error))


def _without_repeats_across_copies(copies: Iterable[list[Action]]) -> Iterator[Action]:
    """Yields each action once, however many copies of its chat record it."""
    earlier: Counter[object] = Counter()
    for actions in copies:
        seen: Counter[object] = Counter()
        for action in actions:
            names = tuple(path.replace("\\", "/").rpartition("/")[2] for _, path in action.paths)
            is_web = action.request and action.request.kind is not OutboundKind.MCP
            text = action.request.target if action.request and is_web else action.text
            action_key = action.act, text, () if action.act is ActionKind.PROMPT else names
            seen[action_key] += 1
            if seen[action_key] > earlier[action_key]:
                yield action
        earlier |= seen


def _has_only_rows(profile: Profile, chat: Conversation) -> bool:
    """Returns True if a chat's messages are all in rows, and no listed one is missing."""
    if chat.format not in (Format.MESSAGE_ROWS, Format.PAGED):
        return False
    if chat.listed_messages > profile.catalog.quick_count(chat):
        return False
    with suppress(UnreadableError):
        return not records.embedded_messages(profile.chats.record(chat))
    return True


def _parsed_messages(profile: Profile, chat: Conversation) -> Iterator[tuple[Message, Json]]:
    """Yields each readable message of a chat, parsed and as stored. It warns of the others."""
    for name, value, source, _ in profile.chats.stored_messages(chat):
        if isinstance(value, BadJsonError):
            profile.warnings.add(f"Skipped {source}: {value}.")
        else:
            message = parse_message(value, chat.id, name, source)
            profile.chats.note_unknown(message.unknown)
            yield message, value


@dataclass
class _Batch:
    """Holds what one helper process found in its share of the message rows."""

    actions: list[Action] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)
    warnings: Warnings = field(default_factory=Warnings)


def _actions_from_rows(
    profile: Profile, file: Path, table: str, chats: Mapping[str, Conversation], statements: bool
) -> Iterator[Action]:
    """Yields the actions in one table's message rows: by key for few chats, else by a scan."""
    database, label = profile.reader.open(file), "Reading messages"
    batches: Iterator[_Batch]
    if len(chats) <= max(_MOST_CHATS_READ_BY_KEY, len(profile.catalog.conversations) // 10):
        read = partial(_actions_of_one_chat, table, statements)
        batches = map_items(database, read, sorted(chats), label, profile.progress)
    else:
        scan = partial(_actions_in_rowid_range, table, statements, set(chats))
        batches = map_parts(database, table, scan, label, profile.progress)
    for batch in batches:
        profile.chats.note_unknown(sorted(batch.unknown))
        profile.warnings.update(batch.warnings)
        yield from batch.actions


def _actions_of_one_chat(table: str, statements: bool, database: Database, chat_id: str) -> _Batch:
    """Reads one chat's message rows, and returns what the agent did in them."""
    batch = _Batch()
    try:
        written = database.keys_as_written(table, keys.MESSAGE.under(chat_id))
        rows = filter(None, (database.get(table, key) for key in written))
        _add_actions(batch, rows, Source(database.path, table), {chat_id}, statements)
    except UnreadableError as error:
        batch.warnings.add_unreadable(database.path, str(error))
    return batch


def _actions_in_rowid_range(
    table: str, statements: bool, chats: set[str], database: Database, rowids: Rowids
) -> _Batch:
    """Reads the message rows in a range of rowids, and returns what the agent did in them."""
    batch = _Batch()
    rows = database.scan_past_damage(table, keys.MESSAGE.prefix, rowids, batch.warnings)
    _add_actions(batch, rows, Source(database.path, table), chats, statements)
    return batch


def _add_actions(
    batch: _Batch, rows: Iterable[Row], place: Source, chats: set[str], statements: bool
) -> None:
    """Parses the message rows that belong to `chats`, and adds their actions to a batch."""
    for row in rows:
        _, chat_id, name = keys.parse(row.key)
        if chat_id not in chats:
            continue
        source = Source(place.file, place.table, row.key)
        try:
            value = members_if_action(row.data())
            if value is None and statements:
                value = row.json()
            if value is not None:
                message = parse_message(value, chat_id, name, source)
                batch.unknown.update(message.unknown)
                batch.actions += actions_of(message, value, statements=statements)
        except BadJsonError as error:
            batch.warnings.add(f"Skipped {source}: {error}.")
