"""Tells what a tool call did, who approved it, and what it sent to another machine."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from cursorkit.format.blobs.fetching import UNKNOWN_TOOL
from cursorkit.format.model import ToolCall
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    as_text,
    dig,
    parse_members,
    to_bytes,
    try_parse,
)


class ActionKind(StrEnum):
    """Says what kind of action a tool call or a message performed."""

    COMMAND = "command"
    READ = "read"
    SEARCH = "search"
    CHANGE = "change"
    DELETE = "delete"
    MCP = "mcp"
    OTHER = "other"
    PROMPT = "prompt"
    ATTACH = "attach"
    """The user put a file in a prompt."""
    PROPOSE = "propose"
    """An answer held code for a file, outside any tool call. The code may not have been applied."""
    ANSWER = "answer"


class Outcome(StrEnum):
    """Says how a tool call ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    """The tool returned, and nothing stored says whether its work succeeded."""
    UNKNOWN = "unknown"


UNSUCCESSFUL = (Outcome.FAILED, Outcome.REJECTED, Outcome.CANCELLED)


class McpTool(NamedTuple):
    """Names a tool of an MCP server, and the server if that is known."""

    server: str | None
    tool: str


# The tools of each kind, as `_normalized_name` spells them. `tool15` and the like are for calls
# that are stored with a number and no name.
_TOOL_NAMES = {
    ActionKind.COMMAND: "runterminalcmd runterminalcommand runterminal shell bash terminal tool15",
    ActionKind.READ: "readfile read readlints tool5 tool40",
    ActionKind.SEARCH: "grep grepsearch rg ripgrep ripgrepsearch ripgreprawsearch codebasesearch "
    "semanticsearch semanticsearchfull filesearch glob globfilesearch listdir ls "
    "tool3 tool6 tool8 tool9 tool39 tool41 tool42",
    ActionKind.CHANGE: "editfile edit write writefile createfile searchreplace strreplace "
    "multiedit multistrreplace applypatch editnotebook reapply tool7 tool38",
    ActionKind.DELETE: "deletefile delete tool11",
    ActionKind.MCP: "callmcptool tool19 tool49",
}
_ACTS_BY_NAME = {name: act for act, names in _TOOL_NAMES.items() for name in names.split()}
_VERSION_OR_SEPARATOR = re.compile(r"_v\d+$|[_ -]")
_PATH_MEMBERS = (
    *("targetFile", "target_file", "relativeWorkspacePath", "relative_workspace_path"),
    *("filePath", "file_path", "path", "paths", "target_notebook", "effectiveUri"),
    *("targetDirectory", "target_directory", "target_directories", "directoryPath"),
)
_DIRECTORY_MEMBERS = ("cwd", "working_directory", "workingDirectory")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|(Delete)) File|Move to): (.+)", re.MULTILINE)
_MAX_REJECTION_LENGTH = 1_000
_EXIT_CODE_MEMBERS = ("exitCodeV2", "exitCode", "exit_code")
_EXIT_IN_TEXT = re.compile(r"\s{0,4}Exit code: (-?\d{1,10})")
_OUTCOMES_BY_STATUS = {
    "success": Outcome.SUCCEEDED,
    "error": Outcome.FAILED,
    "failed": Outcome.FAILED,
    "rejected": Outcome.REJECTED,
    "cancelled": Outcome.CANCELLED,
    "aborted": Outcome.CANCELLED,
    "completed": Outcome.COMPLETED,
}
_OUTCOMES_AFTER_RUNNING = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.COMPLETED)
_FETCH_TOOLS = ("webfetch", "fetch", "fetchurl", "readurl")
_WEB_SEARCH_TOOLS = ("websearch", "searchweb", "web", "tool18")
_MCP_RESOURCE_TOOLS = ("readmcpresource", "fetchmcpresource")


@lru_cache(maxsize=1024)
def _normalized_name(name: str) -> str:
    """Returns a tool's name in lower case, without separators or a version suffix."""
    return _VERSION_OR_SEPARATOR.sub("", name.lower())


def _act_by_name(name: str) -> ActionKind | None:
    """Returns the kind of action that a tool's name stands for, or None for an unknown tool."""
    name = _normalized_name(name)
    return ActionKind.MCP if name.startswith("mcp") else _ACTS_BY_NAME.get(name)


def act_of(call: ToolCall) -> ActionKind:
    """Returns the kind of action that a tool call performed.

    An unknown tool that was given a command is taken to have run it.
    """
    if act := _act_by_name(call.name):
        return act
    return ActionKind.COMMAND if command_of(call) else ActionKind.OTHER


def is_understood(call: ToolCall) -> bool:
    """Returns True if cursorkit can tell what a tool call did.

    It can't if the tool has no name, or if it finds no command in the arguments of a shell call, or
    no path in those of an edit or a deletion.
    """
    if call.is_result:
        return True
    act = _act_by_name(call.name)
    if act is None:
        return not call.name.startswith(("tool ", UNKNOWN_TOOL, "unknown"))
    if not call.arguments:
        return True
    if act is ActionKind.COMMAND:
        return command_of(call) is not None
    if act in (ActionKind.CHANGE, ActionKind.DELETE):
        return bool(paths_of(call, act))
    return True


def argument(call: ToolCall, *names: str) -> str | None:
    """Returns a call's first text argument with one of these names: Cursor's, else the model's."""
    for arguments in (call.arguments, call.raw_arguments):
        if not isinstance(arguments, dict):
            continue
        for name in names:
            if text := as_text(arguments.get(name)):
                return text
    return None


def command_of(call: ToolCall) -> str | None:
    """Returns the shell command that a tool call was given, or None."""
    return argument(call, "command", "cmd")


def directory_of(call: ToolCall) -> str | None:
    """Returns the working directory that a tool call was given, or None."""
    return argument(call, *_DIRECTORY_MEMBERS)


def paths_of(call: ToolCall, act: ActionKind) -> list[tuple[ActionKind, str]]:
    """Returns each path that a call names, as it is written there, with what was done to it."""
    if act not in (ActionKind.READ, ActionKind.SEARCH, ActionKind.CHANGE, ActionKind.DELETE):
        return []
    if act is ActionKind.CHANGE:
        texts = (argument(call, "patch", "input"), call.raw_arguments, call.arguments)
        patch = next(filter(None, map(as_text, texts)), "")
        if patched_files := _PATCHED_FILE.findall(patch):
            return [
                (ActionKind.DELETE if deleted else act, path.strip())
                for deleted, path in patched_files
            ]
    for arguments in (call.arguments, call.raw_arguments):
        if not isinstance(arguments, dict):
            continue
        for name in _PATH_MEMBERS:
            if value := arguments.get(name):
                paths = as_list(value) or [value]
                return [(act, path) for path in paths if as_text(path)]
    return []


def mcp_tool_of(call: ToolCall) -> McpTool:
    """Returns the MCP server and the tool that a call used.

    A name such as `mcp_my_server_list` can't be split with any certainty, so it stays whole.
    """
    listed = as_dict(next(iter(as_list(dig(call.arguments, "tools"))), None))
    server_members = ["serverName", "providerIdentifier"]
    # In a call that is named after its tool, `server` would be one of that tool's own arguments.
    is_generic = not call.name.lower().startswith("mcp") or call.name.lower() == "mcp"
    if is_generic:
        server_members.append("server")
    server = as_text(listed.get("serverName")) or argument(call, *server_members)
    tool = as_text(listed.get("name")) or argument(call, "toolName")
    return McpTool(server, tool or call.name)


def outcome_of(call: ToolCall, act: ActionKind) -> tuple[Outcome, int | None]:
    """Returns how a tool call ended, and a command's exit code if one was stored."""
    result = _result_status(call.result) if act is ActionKind.COMMAND else {}
    exit_code = None
    for name in _EXIT_CODE_MEMBERS:
        exit_code = _integer(result.get(name))
        if exit_code is not None:
            break
    if call.decision == "rejected" or result.get("rejected") or _was_rejected(call, act):
        return Outcome.REJECTED, exit_code
    status = _OUTCOMES_BY_STATUS.get(call.status or "")
    if exit_code is None and status in (None, Outcome.COMPLETED) and _has_not_begun(call):
        return Outcome.UNKNOWN, None
    if exit_code:
        return Outcome.FAILED, exit_code
    if status is None and call.error:
        return Outcome.FAILED, exit_code
    if status is not None and status is not Outcome.COMPLETED:
        return status, exit_code
    # The call's own status is absent or says only "completed", so other evidence decides.
    if exit_code == 0:
        return Outcome.SUCCEEDED, exit_code
    if detailed_status := _OUTCOMES_BY_STATUS.get(as_text(dig(call.details, "status")) or ""):
        return detailed_status, None
    if status is None and call.result is None:
        return Outcome.UNKNOWN, None
    return Outcome.COMPLETED, None


def chosen_option(call: ToolCall) -> str:
    """Returns the option that the user chose when Cursor asked to approve a call, or "".

    Until the user answers, the stored option is only the button that is preselected.
    """
    review = as_dict(dig(call.details, "reviewData"))
    option = as_text(review.get("selectedOption")) or ""
    is_preselected = review.get("status") == "None" and option.startswith("reject")
    return "" if is_preselected or review.get("status") == "Requested" else option


def awaits_approval(call: ToolCall) -> bool:
    """Returns True if a call is stored as waiting for the user's approval."""
    is_requested = dig(call.details, "reviewData", "status") == "Requested"
    return bool(is_requested or dig(call.details, "status") == "pending")


def _has_not_begun(call: ToolCall) -> bool:
    """Returns True if a call still waits for approval, and has no result, error or final status."""
    has_ended = call.error or as_text(dig(call.details, "status")) in _OUTCOMES_BY_STATUS
    return awaits_approval(call) and not has_ended and call.result in (None, "", "null", "{}")


def _was_rejected(call: ToolCall, act: ActionKind) -> bool:
    """Returns True if the user skipped or rejected a call, by its review data or its result."""
    if chosen_option(call).startswith(("skip", "reject")):
        return True
    if act in (ActionKind.COMMAND, ActionKind.READ, ActionKind.SEARCH):
        return False
    is_long = isinstance(call.result, str) and len(call.result) > _MAX_REJECTION_LENGTH
    return not is_long and _result_status(call.result).get("rejected") is True


def _result_status(result: Json) -> dict[str, Json]:
    """Extracts the exit code and the `rejected` flag from a stored result, as an object."""
    if not isinstance(result, str):
        return as_dict(result)
    if match := _EXIT_IN_TEXT.match(result):
        return {"exitCode": match[1]}
    try:
        return as_dict(parse_members(to_bytes(result), (*_EXIT_CODE_MEMBERS, "rejected")))
    except BadJsonError:
        return {}


def _integer(value: Json) -> int | None:
    """Returns a stored integer, given as a number or as digits, or None for any other value."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,10}", value):
        return int(value)
    return value if type(value) is int else None


class Approval(StrEnum):
    """Says who let a tool call run."""

    APPROVED = "approved"
    REJECTED = "rejected"
    AUTOMATIC = "automatic"
    """The call ran, and nobody was asked."""
    PENDING = "pending"
    """The user was asked, and no answer is stored."""
    UNRECORDED = "unrecorded"


def approval_of(call: ToolCall, act: ActionKind, outcome: Outcome, *, is_editors: bool) -> Approval:
    """Returns who let a tool call run. `is_editors` says that the editor stored the call.

    Only the editor stores its requests for approval, and only for commands does it store them all.
    """
    if outcome is Outcome.REJECTED:
        return Approval.REJECTED
    if awaits_approval(call) and outcome not in _OUTCOMES_AFTER_RUNNING:
        return Approval.PENDING
    review = as_dict(dig(call.details, "reviewData"))
    option = chosen_option(call)
    if option == "run" or option.startswith("allowlist") or call.decision == "accepted":
        return Approval.APPROVED
    if option == "accept" and (review.get("status") == "Done" or _is_approved_by_user(call)):
        return Approval.APPROVED  # otherwise "accept" is only the preselected button
    was_asked = review or reason_for_asking(call)
    if (
        act is ActionKind.COMMAND
        and is_editors
        and outcome in _OUTCOMES_AFTER_RUNNING
        and not was_asked
    ):
        return Approval.AUTOMATIC
    return Approval.UNRECORDED


def is_editors_call(message: Json) -> bool:
    """Returns True if a stored message has a tool call in the editor's own format."""
    return bool(dig(message, "toolFormerData"))


def _is_approved_by_user(call: ToolCall) -> bool:
    """Returns True if a call's review data says that the user approved it."""
    return bool(dig(call.details, "reviewData", "approvalType") == "user")


def reason_for_asking(call: ToolCall) -> str | None:
    """Returns Cursor's stored reason for asking the user to approve a call, or None."""
    return as_text(dig(call.details, "blockReason"))


def widened_allow_list(call: ToolCall) -> bool:
    """Returns True if the user, in approving a call, also let such calls run without asking."""
    applied = dig(call.details, "reviewData", "appliedAllowlistOptionIds")
    return bool(applied) or chosen_option(call).startswith("allowlist")


class OutboundKind(StrEnum):
    """Says how the agent sent data to another machine or service."""

    FETCH = "fetch"
    SEARCH = "search"
    MCP = "mcp"
    UPLOAD = "upload"


class Request(NamedTuple):
    """Describes what one tool call sent to another machine or service."""

    kind: OutboundKind
    target: str | None
    """The URL, the words of a search, or an MCP server and its tool."""
    arguments: Json = None


def request_of(call: ToolCall, act: ActionKind) -> Request | None:
    """Returns what a call to a fetch, web search or MCP tool sent, or None for any other call.

    Shell commands are not covered here: what one sends is in the command's text.
    """
    if act is ActionKind.MCP:
        target = ": ".join(filter(None, mcp_tool_of(call)))
        return Request(OutboundKind.MCP, target, _mcp_arguments(call))
    if act is not ActionKind.OTHER:
        return None
    name = _normalized_name(call.name)
    if name in _FETCH_TOOLS:
        return Request(OutboundKind.FETCH, argument(call, "url", "uri"))
    if name in _WEB_SEARCH_TOOLS:
        return Request(OutboundKind.SEARCH, argument(call, "searchTerm", "search_term", "query"))
    if name in _MCP_RESOURCE_TOOLS:
        return Request(OutboundKind.MCP, argument(call, "server") or call.name, call.arguments)
    return None


def _mcp_arguments(call: ToolCall) -> Json:
    """Returns an MCP call's arguments, without the envelope that names the server and the tool."""
    listed = next(iter(as_list(dig(call.arguments, "tools"))), None)
    candidates = [dig(listed, "parameters")]
    for stored in (call.raw_arguments, call.arguments):
        if dig(stored, "toolName") or dig(stored, "serverName"):
            candidates += [dig(stored, "arguments"), dig(stored, "args")]
        elif not dig(stored, "tools"):
            candidates.append(stored)
    arguments = next(filter(None, candidates), None)
    if isinstance(arguments, str):
        return try_parse(arguments) or arguments
    return arguments
