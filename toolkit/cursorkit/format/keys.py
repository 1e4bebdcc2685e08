"""Lists Cursor's tables and what each family of keys holds.

A key family is the set of rows whose keys share a prefix. To add one, add a row to `FAMILIES`.
"""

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

USER_SETTINGS_KEY = (
    "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage."
    "applicationUser"
)
ENROLLED = "remoteAgentHost.enrolled."
"""The prefix of the settings keys that end in an account's id."""
# Settings keys end in ids, paths and server names, which are no part of a family's name.
_VARIABLE_PART = re.compile(
    r"[:/]|[.-]?[0-9a-f]{8}-?[0-9a-f]{4}|(?<=^mcpOAuth)\.|(?<=^glass\.localRepoBranchRecency)\."
)


class Owner(Enum):
    """Says whose id follows the prefix in the keys of a family."""

    CHAT = auto()
    WORKSPACE = auto()
    NOBODY = auto()


class ValueKind(Enum):
    """Says how the values of a key family are encoded."""

    JSON = auto()
    STATE = auto()  # the agent's state: a protobuf, raw or in hex or base64
    POINTER = auto()  # the digest of a blob
    HASHED = auto()  # the key ends in the value's SHA-256, and any chat may cite it
    OPAQUE = auto()


@dataclass(frozen=True, eq=False)
class Family:
    """Describes the rows whose keys share a prefix: who owns them, and what their values hold."""

    prefix: str
    owner: Owner = Owner.NOBODY
    value: ValueKind = ValueKind.OPAQUE
    has_links: bool = False
    """True if the values hold file links that Cursor follows. No other value is ever rewritten."""
    cites_blobs: bool = False
    """True if the values may refer to shared blobs by hash."""
    is_cache: bool = False
    """True if Cursor rewrites the rows when a chat is merely viewed."""
    is_per_message: bool = False
    """True if a message's id follows the chat's id in each key."""
    is_setting: bool = False
    """True if the rows are editor state and no part of a chat. Any string in them may be a link."""

    @property
    def name(self) -> str:
        """Returns the family's short name: its prefix up to a colon, less a final `.` or `-`."""
        return self.prefix.partition(":")[0].rstrip(".-")

    def key(self, *ids: str) -> str:
        """Builds a key of this family from the prefix and the ids, which it joins with colons."""
        return self.prefix + ":".join(ids)

    def under(self, owner_id: str) -> str:
        """Returns the prefix of one owner's keys.

        It ends in a colon, so `c1` never matches `c10`.
        """
        return f"{self.prefix}{owner_id}:"

    def has(self, key: str) -> bool:
        """Returns True if a key belongs to this family."""
        return key.startswith(self.prefix)


class Key(NamedTuple):
    """Holds the parts of a row's key: its family, its owner's id and the rest."""

    family: Family | None
    owner_id: str
    rest: str
    """Everything after the colon that ends the owner's id. It may hold more colons."""


# Shorthands for the table: a family that a chat owns, and a family of the editor's settings.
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
    MASKED := _chat("cursorkitMasked:"),  # ours: the chat came from a redacted archive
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
"""The families of edits that await review. Each row belongs to the chat that its value names."""
_BY_PREFIX = {family.prefix: family for family in FAMILIES}
_ANY_PREFIX = re.compile("|".join(map(re.escape, _BY_PREFIX)))
# The first part of each two-part prefix, such as `agentKv:` of `agentKv:blob:`.
_NAMESPACES = {
    family.prefix.partition(":")[0] + ":" for family in FAMILIES if family.prefix.count(":") > 1
}
_unknown_families_cache: WeakKeyDictionary[Database, dict[str, list[Family]]] = WeakKeyDictionary()


def families(**traits: object) -> list[Family]:
    """Returns the key families whose attributes have all the given values."""
    return [
        family
        for family in FAMILIES
        if all(getattr(family, name) is wanted for name, wanted in traits.items())
    ]


def family_of(key: str) -> Family | None:
    """Returns the known family that a key belongs to, or None."""
    match = _ANY_PREFIX.match(key)
    return _BY_PREFIX[match[0]] if match else None


def parse(key: str) -> Key:
    """Splits a key into its family, its owner's id and the rest. An unknown key is all `rest`."""
    family = family_of(key)
    if family is None:
        return Key(None, "", key)
    owner_id, _, rest = key[len(family.prefix) :].partition(":")
    return Key(family, owner_id, rest)


def chat_of(key: str) -> str | None:
    """Returns the id of the chat that owns a row, or None if the row's key names no chat."""
    family = family_of(key)
    if family is None or family.owner is not Owner.CHAT:
        return None
    return key[len(family.prefix) :].partition(":")[0]


def is_shared(key: str) -> bool:
    """Returns True if a key names a content-addressed row, which any chat may cite."""
    family = family_of(key)
    return family is not None and family.value is ValueKind.HASHED


def is_cache(key: str) -> bool:
    """Returns True if a key names a row that Cursor rewrites when a chat is merely viewed."""
    family = family_of(key)
    return family is not None and family.is_cache


def is_placeholder(chat_id: str) -> bool:
    """Returns True if the id in a chat's key is a placeholder or a cloud agent's id."""
    return chat_id.startswith(("_", "empty-state", "bc-"))


def family_name(key: str) -> str:
    """Returns the name that a key is counted under. It omits ids and paths, so is safe to print."""
    family = family_of(key)
    if family and not family.is_setting:
        return family.name
    if key.startswith(ENROLLED):
        return ENROLLED
    return _VARIABLE_PART.split(key, maxsplit=1)[0][:80] or "(no key)"


def owners(database: Database, table: str, family: Family, start: str = "") -> list[str]:
    """Returns the distinct owner ids in a family's keys, reading only the table's key index.

    An id keeps the colon that follows it, if there is one. Only ids that begin with `start` count.
    """

    def prefix_with_owner(key: str) -> str | None:
        """Returns a key up to and including the colon after the owner's id, or None."""
        colon = key.find(":", len(family.prefix))
        return key[: colon + 1] or None

    prefixes = database.prefixes(table, prefix_with_owner, family.key(start))
    return [prefix[len(family.prefix) :] for prefix in prefixes]


def chat_rows(
    database: Database, table: str, chat_id: str, only: Iterable[Family] | None = None
) -> Iterator[tuple[Family, Row]]:
    """Yields each row that a chat owns, with the row's family.

    Unless `only` names some families, it reads all of them, unknown ones included, messages first.
    """
    for family in only or chat_families(database, table):
        if row := database.get(table, family.key(chat_id)):
            yield family, row
        for row in database.rows_as_written(table, family.under(chat_id)):
            yield family, row


def chat_families(database: Database, table: str) -> list[Family]:
    """Returns the families whose rows a chat may own: known ones, then a table's unknown ones."""
    return [*families(owner=Owner.CHAT), *_unknown_families(database, table)]


def prefix_of(key: str) -> str | None:
    """Returns the prefix of a key's family, known or not. Returns None if the key has no prefix."""
    if family := family_of(key):
        return family.prefix
    end = key.find(":") + 1
    if key[:end] in _NAMESPACES:
        end = key.find(":", end) + 1
    return key[:end] or None


def _unknown_families(database: Database, table: str) -> list[Family]:
    """Makes a family for each `<kind>:` prefix in a table that `FAMILIES` does not list.

    Any of them may carry a chat's id. The result is cached for each database and table.
    """
    by_table = _unknown_families_cache.setdefault(database, {})
    if table not in by_table:
        by_table[table] = [
            _chat(prefix)
            for prefix in database.prefixes(table, prefix_of)
            if prefix.endswith(":") and not family_of(prefix)
        ]
    return by_table[table]
