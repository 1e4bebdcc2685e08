"""What each kind of key holds. A new family in Cursor's data is one new row here."""

import re
from dataclasses import dataclass
from enum import Enum, auto

RECORD = "composerData:"
MESSAGE = "bubbleId:"
MESSAGE_PAGE = "composerConvHeaders:"
CHECKPOINT = "checkpointId:"
ORIGINAL_FILE = "ofsContent:"
BLOB = "agentKv:blob:"
CONTENT = "composer.content."
INLINE_DIFF = "inlineDiff:"
INLINE_DIFF_UNDO = "inlineDiffUndoRedo-"

GLOBAL_LIST = "composer.composerHeaders"
WORKSPACE_LIST = "composer.composerData"
CHAT_TABS = "workbench.panel.aichat.view.aichat.chatdata"
VIEW_PANE = "workbench.panel.composerChatViewPane"
TABLE_RULES_FLAG = "composer.composerHeaders.migratedToTable"
TABLE_GATE_FLAG = "composer.composerHeaders.tableGateEnabled"


class Owner(Enum):
    """Whose id follows the prefix."""

    CHAT = auto()
    WORKSPACE = auto()
    NOBODY = auto()


@dataclass(frozen=True)
class Family:
    prefix: str
    owner: Owner = Owner.NOBODY
    has_links: bool = False
    """The value is JSON with live file links. Any other value is never rewritten."""

    @property
    def name(self) -> str:
        return self.prefix.partition(":")[0].rstrip(".-")


FAMILIES = (
    Family(RECORD, Owner.CHAT, has_links=True),
    Family(MESSAGE, Owner.CHAT, has_links=True),
    Family(MESSAGE_PAGE, Owner.CHAT),
    Family("composerConversationState:", Owner.CHAT),
    Family(CHECKPOINT, Owner.CHAT, has_links=True),
    Family("messageRequestContext:", Owner.CHAT),
    Family("codeBlockDiff:", Owner.CHAT),
    Family("codeBlockPartialInlineDiffFates:", Owner.CHAT),
    Family(ORIGINAL_FILE, Owner.CHAT),
    Family("agentKv:checkpoint:", Owner.CHAT),
    Family("agentKv:bubbleCheckpoint:", Owner.CHAT),
    Family("agentKv:artifact:", Owner.CHAT),
    Family("composerVirtualRowHeights:", Owner.CHAT),
    Family("composerDraft:", Owner.CHAT),
    Family("composerRootWriterDiagnostic:", Owner.CHAT),
    Family("composerTranscriptHeightTail:", Owner.CHAT),
    Family(BLOB),
    Family(CONTENT),
    Family(INLINE_DIFF, Owner.WORKSPACE, has_links=True),
    Family("inlineDiffs-", Owner.WORKSPACE, has_links=True),
    Family("patch-graph:", Owner.WORKSPACE),
    Family(INLINE_DIFF_UNDO, has_links=True),
    Family("cloudAgent:"),
    Family("bcCachedDetails:"),
    Family("inlineDiffsData"),
    Family("expectedContent-v1-"),
    Family("composer.autoAccept."),
    Family("ai_"),
    Family("model-nudge."),
    Family(TABLE_RULES_FLAG),
)
CHAT_FAMILIES = tuple(family for family in FAMILIES if family.owner is Owner.CHAT)

_BY_PREFIX = {family.prefix: family for family in FAMILIES}
_ANY_PREFIX = re.compile("|".join(map(re.escape, _BY_PREFIX)))
# Settings keys end in ids, paths and server names, which are no part of a family's name.
_VARIABLE_PART = re.compile(
    r"[:/]|[.-]?[0-9a-f]{8}-?[0-9a-f]{4}|(?<=^mcpOAuth)\.|(?<=^glass\.localRepoBranchRecency)\."
)


def family_of(key: str) -> Family | None:
    match = _ANY_PREFIX.match(key)
    return _BY_PREFIX[match[0]] if match else None


def family_name(key: str) -> str:
    """The name that a key is counted under. It is safe to print."""
    if family := family_of(key):
        return family.name
    return _VARIABLE_PART.split(key, maxsplit=1)[0][:80] or "(no key)"


def chat_of(key: str) -> str | None:
    """The id of the chat that owns a row, if its key names one."""
    family = family_of(key)
    if family is None or family.owner is not Owner.CHAT:
        return None
    return key[len(family.prefix) :].partition(":")[0]
