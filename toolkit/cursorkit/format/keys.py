"""Lists Cursor's tables and what each kind of key holds. A new key family is one new row here."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row

ITEMS = "ItemTable"
DISK_KV = "cursorDiskKV"
HEADERS = "composerHeaders"
REMOTE_HEADERS = "remoteAgentHeaders"
CLI_BLOBS = "blobs"
CLI_META = "meta"
KEY_VALUE_TABLES = (ITEMS, DISK_KV)
KNOWN_TABLES = (*KEY_VALUE_TABLES, HEADERS, REMOTE_HEADERS, CLI_BLOBS, CLI_META)
KEY_VALUE_SCHEMA = "CREATE TABLE IF NOT EXISTS {} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
HEADER_SCHEMA = f"""CREATE TABLE IF NOT EXISTS {HEADERS} (composerId TEXT PRIMARY KEY,
  workspaceId TEXT, createdAt INTEGER, lastUpdatedAt INTEGER, isArchived INTEGER,
  isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER, subagentTypeName TEXT, value TEXT)"""


class Owner(Enum):
    """Whose id follows the prefix."""

    CHAT = auto()
    WORKSPACE = auto()
    NOBODY = auto()


class ValueKind(Enum):
    JSON = auto()
    STATE = auto()  # the agent's state: a protobuf, as it is or encoded
    POINTER = auto()  # the digest of a blob
    HASHED = auto()  # its key ends in its SHA-256, and any chat may cite it
    OPAQUE = auto()


@dataclass(frozen=True, eq=False)
class Family:
    """The rows whose keys begin alike."""

    prefix: str
    owner: Owner = Owner.NOBODY
    value: ValueKind = ValueKind.OPAQUE
    has_links: bool = False
    """The value has live file links. Any other value is never rewritten."""
    cites_blobs: bool = False
    is_cache: bool = False
    """Cursor rewrites it when a chat is merely looked at."""
    is_per_message: bool = False
    """A message's id follows the chat's."""
    is_setting: bool = False
    """It is the editor's state, in which any string may be a link, and no part of a chat."""

    @property
    def name(self) -> str:
        return self.prefix.partition(":")[0].rstrip(".-")

    def key(self, *ids: str) -> str:
        return self.prefix + ":".join(ids)

    def under(self, owner_id: str) -> str:
        """How the keys of one owner's many rows begin: `c1` never catches `c10`."""
        return f"{self.prefix}{owner_id}:"

    def has(self, key: str) -> bool:
        return key.startswith(self.prefix)


class Key(NamedTuple):
    family: Family | None
    owner_id: str
    rest: str
    """All after the next colon. It may hold more of them."""


_chat = partial(Family, owner=Owner.CHAT)
_setting = partial(Family, value=ValueKind.JSON, has_links=True, is_setting=True)
_JSON, _STATE, _POINTER = ValueKind.JSON, ValueKind.STATE, ValueKind.POINTER

FAMILIES = (
    MESSAGE := _chat(
        "bubbleId:", value=_JSON, has_links=True, cites_blobs=True, is_per_message=True
    ),
    RECORD := _chat("composerData:", value=_JSON, has_links=True, cites_blobs=True),
    MESSAGE_PAGE := _chat("composerConvHeaders:", value=_JSON),
    CHECKPOINT := _chat("checkpointId:", value=_JSON, has_links=True),
    ORIGINAL_FILE := _chat("ofsContent:"),
    STATE := _chat("composerConversationState:", value=_STATE, cites_blobs=True),
    _chat("messageRequestContext:", value=_JSON, is_per_message=True),
    CODE_BLOCK_DIFF := _chat("codeBlockDiff:", value=_JSON),
    _chat("codeBlockPartialInlineDiffFates:"),
    STATE_POINTER := _chat("agentKv:checkpoint:", value=_POINTER, cites_blobs=True),
    _chat("agentKv:bubbleCheckpoint:", value=_POINTER, cites_blobs=True, is_per_message=True),
    _chat("agentKv:artifact:", value=_STATE, cites_blobs=True),
    DRAFT := _chat("composerDraft:"),
    DIAGNOSTIC := _chat("composerRootWriterDiagnostic:"),
    _chat("composerVirtualRowHeights:", is_cache=True),
    _chat("composerTranscriptHeightTail:", is_cache=True),
    _chat("composerTranscriptHeightTailIde:", is_cache=True),
    BLOB := Family("agentKv:blob:", value=ValueKind.HASHED, cites_blobs=True),
    CONTENT := Family("composer.content.", value=ValueKind.HASHED),
    INLINE_DIFF := Family("inlineDiff:", Owner.WORKSPACE, has_links=True),
    INLINE_DIFF_UNDO := Family("inlineDiffUndoRedo-", has_links=True),
    Family("inlineDiffs-", Owner.WORKSPACE, has_links=True),
    Family("patch-graph:", Owner.WORKSPACE),
    Family("cloudAgent:"),
    Family("bcCachedDetails:"),
    Family("inlineDiffsData"),
    Family("expectedContent-v1-"),
    Family("composer.autoAccept."),
    Family("ai_"),
    Family("model-nudge."),
    TABLE_RULES_FLAG := Family("composer.composerHeaders.migratedToTable"),
    _setting("cursor/glass.tabs.v2/", Owner.WORKSPACE),
    _setting("cursor/glass.fileTab.viewState/", Owner.WORKSPACE),
    _setting(
        "agentData.cacheStorage.agentEnvironment.slashMenuItems.v2.local.glass.", Owner.WORKSPACE
    ),
    OPENED_FILES := _setting("history.entries"),
    _setting("memento/workbench."),
    _setting("workbench.explorer.treeViewState"),
    _setting("workbench.parts.embeddedAuxBarEditor.state"),
    _setting("workbench.backgroundComposer.workspacePersistentData"),
    _setting("debug.breakpoint"),
)
PENDING_EDITS = (INLINE_DIFF, INLINE_DIFF_UNDO)
"""Edits that await review. They belong to the chat that their value names."""
_BY_PREFIX = {family.prefix: family for family in FAMILIES}
_ANY_PREFIX = re.compile("|".join(map(re.escape, _BY_PREFIX)))
# Settings keys end in ids, paths and server names, which are no part of a family's name.
ENROLLED = "remoteAgentHost.enrolled."
"""An account's id follows."""
_VARIABLE_PART = re.compile(
    r"[:/]|[.-]?[0-9a-f]{8}-?[0-9a-f]{4}|(?<=^mcpOAuth)\.|(?<=^glass\.localRepoBranchRecency)\."
)
_NESTED = {each.prefix.partition(":")[0] + ":" for each in FAMILIES if each.prefix.count(":") > 1}
_unknown: WeakKeyDictionary[Database, dict[str, list[Family]]] = WeakKeyDictionary()


def families(**traits: object) -> list[Family]:
    """Those that have each of the traits."""
    return [f for f in FAMILIES if all(getattr(f, name) is each for name, each in traits.items())]


def family_of(key: str) -> Family | None:
    match = _ANY_PREFIX.match(key)
    return _BY_PREFIX[match[0]] if match else None


def parse(key: str) -> Key:
    family = family_of(key)
    owner_id, _, rest = key[len(family.prefix) :].partition(":") if family else ("", "", key)
    return Key(family, owner_id, rest)


def chat_of(key: str) -> str | None:
    """The id of the chat that owns a row, if its key names one."""
    family, owner_id, _ = parse(key)
    return owner_id if family and family.owner is Owner.CHAT else None


def is_shared(key: str) -> bool:
    return (family := family_of(key)) is not None and family.value is ValueKind.HASHED


def is_cache(key: str) -> bool:
    return (family := family_of(key)) is not None and family.is_cache


def is_placeholder(chat_id: str) -> bool:
    """What stands where a chat's id does, and is none, or is a cloud agent's."""
    return chat_id.startswith(("_", "empty-state", "bc-"))


def family_name(key: str) -> str:
    """The name that a key is counted under. It is safe to print."""
    if (family := family_of(key)) and not family.is_setting:
        return family.name
    if key.startswith(ENROLLED):
        return ENROLLED
    return _VARIABLE_PART.split(key, maxsplit=1)[0][:80] or "(no key)"


def owners(database: Database, table: str, family: Family, start: str = "") -> list[str]:
    """What follows the prefix in each key, up to and with a colon. Only the index is read."""

    def head(key: str) -> str | None:
        return key[: key.find(":", len(family.prefix)) + 1] or None

    heads = database.prefixes(table, head, family.key(start))
    return [each[len(family.prefix) :] for each in heads]


def chat_rows(
    database: Database, table: str, chat_id: str, only: Iterable[Family] | None = None
) -> Iterator[tuple[Family, Row]]:
    """By default in every family, unknown ones included. Messages come first."""
    for family in only or chat_families(database, table):
        if row := database.get(table, family.key(chat_id)):
            yield family, row
        for row in database.rows_as_written(table, family.under(chat_id)):
            yield family, row


def chat_families(database: Database, table: str) -> list[Family]:
    return [*families(owner=Owner.CHAT), *_unknown_families(database, table)]


def prefix_of(key: str) -> str | None:
    """Returns the prefix of a key's family, known or not. None if the key has no such part."""
    if family := family_of(key):
        return family.prefix
    end = key.find(":") + 1
    if key[:end] in _NESTED:
        end = key.find(":", end) + 1
    return key[:end] or None


def _unknown_families(database: Database, table: str) -> list[Family]:
    """Each `<kind>:` that we have no name for. Any of them may carry a chat's id."""
    by_table = _unknown.setdefault(database, {})
    if table not in by_table:
        found = (each for each in database.prefixes(table, prefix_of) if each.endswith(":"))
        by_table[table] = [_chat(each) for each in found if not family_of(each)]
    return by_table[table]
