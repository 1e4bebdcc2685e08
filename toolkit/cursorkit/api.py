"""Lists the public API: a function for each command, and every type that their results hold."""

from cursorkit.change.apply.applying import apply_plan
from cursorkit.change.plan.model import (
    Arrival,
    CopiedChat,
    Plan,
    PlannedChat,
    PlannedMove,
    Removal,
    RestoredChat,
)
from cursorkit.change.plan.preview import FilePreview, Preview, RowPreview, preview_plan
from cursorkit.change.undo.planner import plan_abandonment
from cursorkit.chats.fields import FieldChange
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile, open_data, open_every_user
from cursorkit.chats.shown import Abridgement, ChatCopy, ChatSummary, ShownMessage, TouchedFile
from cursorkit.chats.space import ChatSpace, Space, WorkspaceSpace
from cursorkit.commands.archive import Archived, HeldSecret, archive_chats
from cursorkit.commands.attach import plan_attachment
from cursorkit.commands.audit.examine import audit_profile
from cursorkit.commands.audit.model import (
    Audit,
    AuditFinding,
    AuditFindingKind,
    CommandRun,
    Coverage,
    FileUse,
    LooseMode,
    ModesFrom,
    Outbound,
    Risk,
    Secret,
    Severity,
    Usage,
)
from cursorkit.commands.chats import ChatList, list_chats
from cursorkit.commands.copy import plan_copy
from cursorkit.commands.diff.job import diff_profiles
from cursorkit.commands.diff.result import (
    Aspect,
    ChangedChat,
    ChangeKind,
    ComparedChat,
    ConfigurationChange,
    ConversationChanges,
    Diff,
    KeyTypeChange,
    MovedWorkspace,
    RowDiff,
    WorkspaceChanges,
    WorkspaceSummary,
)
from cursorkit.commands.doctor.diagnosis import diagnose
from cursorkit.commands.doctor.findings import Confidence, Diagnosis, Finding, FindingKind
from cursorkit.commands.export.document import export_file, export_text
from cursorkit.commands.export.folder import ExportOutcome
from cursorkit.commands.export.job import Export, ExportedFile, export_chats
from cursorkit.commands.files.listing import list_file_versions
from cursorkit.commands.files.model import (
    FileVersion,
    FileVersions,
    KnownFile,
    LostVersion,
    Omission,
    OmittedFile,
    OnDisk,
    Restoration,
    WrittenFile,
)
from cursorkit.commands.files.restoring import restore_files
from cursorkit.commands.importing.planner import plan_import
from cursorkit.commands.inventory import (
    ChatCounts,
    ChatInfo,
    DatabaseInfo,
    Inventory,
    KeyType,
    TableInfo,
    Unknown,
    WorkspaceInfo,
    take_inventory,
)
from cursorkit.commands.log import Operation, OperationLog, read_log
from cursorkit.commands.migrate import plan_migration
from cursorkit.commands.protect.setting_up import (
    Protection,
    ProtectionPlan,
    plan_protection,
    protection_status,
    start_protection,
    stop_protection,
)
from cursorkit.commands.prune.in_archive import ArchiveRemoval, remove_from_archive
from cursorkit.commands.prune.planner import PruningAdvice, Saving, advise_pruning, plan_prune
from cursorkit.commands.query import QueryResult, run_query
from cursorkit.commands.repair.planner import plan_repair
from cursorkit.commands.report.page import SavedReport, write_report
from cursorkit.commands.search.hits import OtherMatch, SearchMatch
from cursorkit.commands.search.job import CloseChat, RankedChat, SearchResult, search_chats
from cursorkit.commands.show import ShownChat, show_chat
from cursorkit.commands.snapshot.capture import Snapshot, take_snapshot
from cursorkit.commands.timeline import Event, EventCounts, EventKind, Timeline, build_timeline
from cursorkit.commands.undo import plan_undo
from cursorkit.commands.verify import verify_snapshot
from cursorkit.errors import (
    BusyError,
    ChatLossError,
    CursorkitError,
    CursorRunningError,
    DataChangedError,
    DataNotFoundError,
    JournalError,
    StalePlanError,
    UnreadableError,
    UsageError,
    VerificationError,
)
from cursorkit.format.configuration.credentials import Credential
from cursorkit.format.configuration.model import (
    AllowList,
    Configuration,
    ConfigurationFile,
    ConfigurationKind,
    ConfigurationScope,
    Extension,
    Hook,
    Instruction,
    McpServer,
    Plugin,
    RunMode,
    Setting,
    SettingName,
    Unexamined,
)
from cursorkit.format.file_versions.model import Grade, VersionSource
from cursorkit.format.messages.tool_calls import Approval, OutboundKind, Outcome
from cursorkit.format.messages.tool_outline import ShownCall
from cursorkit.format.model import (
    Attribution,
    CodeBlock,
    Conversation,
    Format,
    Message,
    Source,
    State,
    ToolCall,
)
from cursorkit.format.stores.base import Role
from cursorkit.moves.evidence import MoveSummary
from cursorkit.paths.location import Platform
from cursorkit.reporting import Warnings
from cursorkit.salvage.job import RecoveredChat, Recovery, RowCounts, recover_rows
from cursorkit.salvage.with_backups import SourceReport
from cursorkit.sources.folders import FolderStatus
from cursorkit.sources.manifest import NotCollected, Skipped
from cursorkit.sources.verification import FileProblem, ProblemKind, Verification
from cursorkit.system.access import Access
from cursorkit.version import __version__

__all__ = [  # noqa: RUF022
    # Data, and choosing chats
    "__version__", "open_data", "open_every_user",
    "Profile", "ChatFilter", "Conversation", "Message", "ToolCall",
    "CodeBlock", "Source", "State", "Format", "Attribution", "Platform", "Warnings",
    # Errors
    "CursorkitError", "UsageError", "DataNotFoundError", "UnreadableError", "BusyError",
    "CursorRunningError", "DataChangedError",
    "StalePlanError", "ChatLossError", "JournalError", "VerificationError",
    # Changes
    "plan_migration", "plan_repair", "plan_attachment", "plan_import", "plan_undo",
    "plan_abandonment", "preview_plan", "apply_plan", "Plan", "Preview", "PlannedChat",
    "RestoredChat",
    "PlannedMove", "Removal", "RowPreview", "FilePreview", "FieldChange", "MoveSummary", "read_log",
    "OperationLog", "Operation", "diagnose", "Diagnosis", "Finding", "FindingKind", "Confidence",
    # Keeping and sharing
    "archive_chats", "Archived", "HeldSecret", "plan_copy", "CopiedChat", "Arrival",
    "plan_prune", "advise_pruning", "PruningAdvice", "Saving", "Space", "ChatSpace",
    "WorkspaceSpace", "remove_from_archive", "ArchiveRemoval",
    "plan_protection", "ProtectionPlan", "start_protection", "protection_status",
    "stop_protection", "Protection",
    # Reading
    "list_chats", "ChatList", "ChatSummary", "show_chat", "ShownChat", "ShownMessage", "ShownCall",
    "search_chats", "SearchResult", "SearchMatch", "export_chats", "Export", "ExportedFile",
    "ExportOutcome", "run_query", "QueryResult", "write_report", "SavedReport", "take_inventory",
    "Inventory", "DatabaseInfo", "Role", "TableInfo", "KeyType", "ChatCounts", "WorkspaceInfo",
    "FolderStatus", "ChatInfo", "ChatCopy", "RankedChat", "OtherMatch", "Unknown",
    "Abridgement", "TouchedFile", "CloseChat", "export_file", "export_text",
    # Earlier versions of files
    "list_file_versions", "FileVersions", "FileVersion", "KnownFile", "LostVersion", "Grade",
    "VersionSource", "OnDisk", "restore_files", "Restoration", "WrittenFile", "OmittedFile",
    "Omission",
    # Examining
    "take_snapshot", "Snapshot", "Skipped", "verify_snapshot", "Verification", "FileProblem",
    "ProblemKind", "diff_profiles", "Diff", "ConversationChanges", "ComparedChat", "ChangedChat",
    "Aspect", "RowDiff", "ChangeKind", "WorkspaceChanges", "WorkspaceSummary", "MovedWorkspace",
    "KeyTypeChange", "audit_profile", "Audit", "Coverage", "Credential", "Secret", "CommandRun",
    "Risk", "Outcome", "FileUse", "Usage", "LooseMode", "build_timeline", "Timeline", "Event",
    "EventKind", "EventCounts", "recover_rows", "Recovery", "RowCounts", "RecoveredChat",
    "SourceReport",
    # What the agent could do, and who approved
    "AuditFinding", "AuditFindingKind", "Severity", "Approval", "Outbound", "OutboundKind",
    "ModesFrom", "Configuration", "ConfigurationFile", "ConfigurationKind", "ConfigurationChange",
    "ConfigurationScope", "RunMode", "McpServer", "Hook", "Instruction", "Plugin", "Extension",
    "AllowList", "Setting", "SettingName", "Unexamined", "NotCollected", "Access",
]  # fmt: skip
