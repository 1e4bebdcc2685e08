"""Lists every source of earlier versions of files."""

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

# The first reads the messages, by which the others are dated.
CHAT_SOURCES: list[ChatSource] = [
    ToolCallTexts(),
    AgentStateTexts(),
    BaseTexts(),
    Checkpoints(),
    CodeBlockDiffs(),
    PendingEdits(),
]
PROFILE_SOURCES: list[ProfileSource] = [LocalHistory(), UnsavedEditors(), CheckpointFolders()]
