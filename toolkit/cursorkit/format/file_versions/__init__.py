"""Lists every place in which Cursor keeps earlier versions of the user's files."""

from cursorkit.format.file_versions.agent_state import AgentStateTexts
from cursorkit.format.file_versions.calls import ToolCallTexts
from cursorkit.format.file_versions.chat import ChatSource
from cursorkit.format.file_versions.on_disk import (
    CheckpointFolders,
    LocalHistory,
    ProfileSource,
    UnsavedEditors,
)
from cursorkit.format.file_versions.review import (
    BaseTexts,
    Checkpoints,
    CodeBlockDiffs,
    PendingEdits,
)

# `ToolCallTexts` must come first. It reads the chat's messages, whose times the others use.
CHAT_SOURCES: list[ChatSource] = [
    ToolCallTexts(),
    AgentStateTexts(),
    BaseTexts(),
    Checkpoints(),
    CodeBlockDiffs(),
    PendingEdits(),
]
PROFILE_SOURCES: list[ProfileSource] = [LocalHistory(), UnsavedEditors(), CheckpointFolders()]
