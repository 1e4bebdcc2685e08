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


class Act(StrEnum):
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
    """An answer held code for a file, outside any tool call. It may not have been applied."""
    ANSWER = "answer"


class Outcome(StrEnum):
    """How a tool call ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    """The tool returned, and nothing says how the work went."""
    UNKNOWN = "unknown"


UNSUCCESSFUL = (Outcome.FAILED, Outcome.REJECTED, Outcome.CANCELLED)


class McpTool(NamedTuple):
    server: str | None
    tool: str


# Names without case, underscores or a version. Numbers are for calls stored with no name.
_TOOLS = {
    Act.COMMAND: "runterminalcmd runterminalcommand runterminal shell bash terminal tool15",
    Act.READ: "readfile read readlints tool5 tool40",
    Act.SEARCH: "grep grepsearch rg ripgrep ripgrepsearch ripgreprawsearch codebasesearch "
    "semanticsearch semanticsearchfull filesearch glob globfilesearch listdir ls "
    "tool3 tool6 tool8 tool9 tool39 tool41 tool42",
    Act.CHANGE: "editfile edit write writefile createfile searchreplace strreplace multiedit "
    "multistrreplace applypatch editnotebook reapply tool7 tool38",
    Act.DELETE: "deletefile delete tool11",
    Act.MCP: "callmcptool tool19 tool49",
}
_ACTS = {name: act for act, names in _TOOLS.items() for name in names.split()}
_NOISE = re.compile(r"_v\d+$|[_ -]")
_PATH_MEMBERS = (
    *("targetFile", "target_file", "relativeWorkspacePath", "relative_workspace_path"),
    *("filePath", "file_path", "path", "paths", "target_notebook", "effectiveUri"),
    *("targetDirectory", "target_directory", "target_directories", "directoryPath"),
)
_DIRECTORY_MEMBERS = ("cwd", "working_directory", "workingDirectory")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|(Delete)) File|Move to): (.+)", re.MULTILINE)
_LONGEST_REFUSAL = 1_000
_EXIT_CODES = ("exitCodeV2", "exitCode", "exit_code")
_EXIT_IN_TEXT = re.compile(r"\s{0,4}Exit code: (-?\d{1,10})")
_STATUSES = {
    "success": Outcome.SUCCEEDED,
    "error": Outcome.FAILED,
    "failed": Outcome.FAILED,
    "rejected": Outcome.REJECTED,
    "cancelled": Outcome.CANCELLED,
    "aborted": Outcome.CANCELLED,
    "completed": Outcome.COMPLETED,
}


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return _NOISE.sub("", name.lower())


def _act_by_name(name: str) -> Act | None:
    name = plain_name(name)
    return Act.MCP if name.startswith("mcp") else _ACTS.get(name)


def act_of(call: ToolCall) -> Act:
    """A tool that we don't know, and that was given a command, is taken to have run it."""
    return _act_by_name(call.name) or (Act.COMMAND if command_of(call) else Act.OTHER)


def is_understood(call: ToolCall) -> bool:
    """Not so if we can tell neither its name, nor what a command or an edit was given."""
    if call.is_result:
        return True
    act = _act_by_name(call.name)
    if act is None:
        return not call.name.startswith(("tool ", UNKNOWN_TOOL, "unknown"))
    if act is Act.COMMAND:
        return not call.arguments or command_of(call) is not None
    return act not in (Act.CHANGE, Act.DELETE) or not call.arguments or bool(paths_of(call, act))


def argument(call: ToolCall, *names: str) -> str | None:
    for arguments in (call.arguments, call.raw_arguments):
        for name in names if isinstance(arguments, dict) else ():
            if text := as_text(arguments.get(name)):
                return text
    return None


def command_of(call: ToolCall) -> str | None:
    return argument(call, "command", "cmd")


def directory_of(call: ToolCall) -> str | None:
    return argument(call, *_DIRECTORY_MEMBERS)


def paths_of(call: ToolCall, act: Act) -> list[tuple[Act, str]]:
    """The files that a call names, as it spelled them."""
    if act not in (Act.READ, Act.SEARCH, Act.CHANGE, Act.DELETE):
        return []
    if act is Act.CHANGE:
        texts = (argument(call, "patch", "input"), call.raw_arguments, call.arguments)
        patch = next(filter(None, map(as_text, texts)), "")
        if found := _PATCHED_FILE.findall(patch):
            return [(Act.DELETE if deleted else act, path.strip()) for deleted, path in found]
    for arguments in (call.arguments, call.raw_arguments):
        for name in _PATH_MEMBERS if isinstance(arguments, dict) else ():
            if value := arguments.get(name):
                return [(act, path) for path in as_list(value) or [value] if as_text(path)]
    return []


def mcp_tool_of(call: ToolCall) -> McpTool:
    """A name such as `mcp_my_server_list` can't be split with any certainty, so it stays whole."""
    listed = as_dict(next(iter(as_list(dig(call.arguments, "tools"))), None))
    is_generic = not call.name.lower().startswith("mcp") or call.name.lower() == "mcp"
    server = as_text(listed.get("serverName")) or argument(
        call, "serverName", "providerIdentifier", *(["server"] if is_generic else [])
    )
    tool = as_text(listed.get("name")) or argument(call, "toolName")
    return McpTool(server, tool or call.name)


def outcome_of(call: ToolCall, act: Act) -> tuple[Outcome, int | None]:
    """How the call ended, and a command's exit code where one was stored."""
    result = _summary(call.result) if act is Act.COMMAND else {}
    code = next((n for name in _EXIT_CODES if (n := _integer(result.get(name))) is not None), None)
    if call.decision == "rejected" or result.get("rejected") or _was_refused(call, act):
        return Outcome.REJECTED, code
    status = _STATUSES.get(call.status or "")
    if code is None and status in (None, Outcome.COMPLETED) and _has_not_begun(call):
        return Outcome.UNKNOWN, None
    detail = _STATUSES.get(as_text(dig(call.details, "status")) or "")
    if code:
        return Outcome.FAILED, code
    status = status or (Outcome.FAILED if call.error else None)
    if status not in (None, Outcome.COMPLETED) or code is None:
        stated = detail or status if status is Outcome.COMPLETED else status or detail
        return stated or (Outcome.UNKNOWN if call.result is None else Outcome.COMPLETED), code
    return Outcome.SUCCEEDED, code


def chosen_option(call: ToolCall) -> str:
    """The user's answer to Cursor's question. Until it is given, a button is only preselected."""
    review = as_dict(dig(call.details, "reviewData"))
    option = as_text(review.get("selectedOption")) or ""
    is_preselected = review.get("status") == "None" and option.startswith("reject")
    return "" if is_preselected or review.get("status") == "Requested" else option


def is_waiting(call: ToolCall) -> bool:
    asked = dig(call.details, "reviewData", "status") == "Requested"
    return bool(asked or dig(call.details, "status") == "pending")


def _has_not_begun(call: ToolCall) -> bool:
    has_ended = call.error or as_text(dig(call.details, "status")) in _STATUSES
    return is_waiting(call) and not has_ended and call.result in (None, "", "null", "{}")


def _was_refused(call: ToolCall, act: Act) -> bool:
    if chosen_option(call).startswith(("skip", "reject")):
        return True
    if act in (Act.COMMAND, Act.READ, Act.SEARCH):
        return False
    is_long = isinstance(call.result, str) and len(call.result) > _LONGEST_REFUSAL
    return not is_long and _summary(call.result).get("rejected") is True


def _summary(result: Json) -> dict[str, Json]:
    if not isinstance(result, str):
        return as_dict(result)
    if match := _EXIT_IN_TEXT.match(result):
        return {"exitCode": match[1]}
    try:
        return as_dict(parse_members(to_bytes(result), (*_EXIT_CODES, "rejected")))
    except BadJsonError:
        return {}


def _integer(value: Json) -> int | None:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,10}", value):
        return int(value)
    return value if type(value) is int else None


_RAN = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.COMPLETED)


class Approval(StrEnum):
    """Who let a tool call run."""

    APPROVED = "approved"
    REJECTED = "rejected"
    AUTOMATIC = "automatic"
    """It ran, and nobody was asked."""
    PENDING = "pending"
    """The user was asked, and no answer is stored."""
    UNRECORDED = "unrecorded"


def approval_of(call: ToolCall, act: Act, outcome: Outcome, *, is_editors: bool) -> Approval:
    """Only the editor stores its questions, and only for commands does it store them all."""
    if outcome is Outcome.REJECTED:
        return Approval.REJECTED
    if is_waiting(call) and outcome not in _RAN:
        return Approval.PENDING
    review, option = as_dict(dig(call.details, "reviewData")), chosen_option(call)
    if option == "run" or option.startswith("allowlist") or call.decision == "accepted":
        return Approval.APPROVED
    if option == "accept" and (review.get("status") == "Done" or _is_by_user(call)):
        return Approval.APPROVED  # otherwise it is only the preselected button
    was_asked = review or reason_for_asking(call)
    if act is Act.COMMAND and is_editors and outcome in _RAN and not was_asked:
        return Approval.AUTOMATIC
    return Approval.UNRECORDED


def is_editors_call(message: Json) -> bool:
    return bool(dig(message, "toolFormerData"))


def _is_by_user(call: ToolCall) -> bool:
    return bool(dig(call.details, "reviewData", "approvalType") == "user")


def reason_for_asking(call: ToolCall) -> str | None:
    return as_text(dig(call.details, "blockReason"))


def widened_allow_list(call: ToolCall) -> bool:
    """Whether the user also let such calls run unasked from then on."""
    applied = dig(call.details, "reviewData", "appliedAllowlistOptionIds")
    return bool(applied) or chosen_option(call).startswith("allowlist")


_FETCHES = ("webfetch", "fetch", "fetchurl", "readurl")
_SEARCHES = ("websearch", "searchweb", "web", "tool18")
_RESOURCES = ("readmcpresource", "fetchmcpresource")


class OutboundKind(StrEnum):
    """How something left the agent's hands."""

    FETCH = "fetch"
    SEARCH = "search"
    MCP = "mcp"
    UPLOAD = "upload"


class Request(NamedTuple):
    kind: OutboundKind
    target: str | None
    """An address, the words of a search, or a server and its tool."""
    arguments: Json = None


def request_of(call: ToolCall, act: Act) -> Request | None:
    """For the agent's own tools. What a shell command sends is in its text."""
    if act is Act.MCP:
        target = ": ".join(filter(None, mcp_tool_of(call)))
        return Request(OutboundKind.MCP, target, _mcp_arguments(call))
    if act is not Act.OTHER:
        return None
    name = plain_name(call.name)
    if name in _FETCHES:
        return Request(OutboundKind.FETCH, argument(call, "url", "uri"))
    if name in _SEARCHES:
        return Request(OutboundKind.SEARCH, argument(call, "searchTerm", "search_term", "query"))
    if name in _RESOURCES:
        return Request(OutboundKind.MCP, argument(call, "server") or call.name, call.arguments)
    return None


def _mcp_arguments(call: ToolCall) -> Json:
    """Without the envelope that names the server and the tool."""
    listed = next(iter(as_list(dig(call.arguments, "tools"))), None)
    candidates = [dig(listed, "parameters")]
    for stored in (call.raw_arguments, call.arguments):
        if dig(stored, "toolName") or dig(stored, "serverName"):
            candidates += [dig(stored, "arguments"), dig(stored, "args")]
        elif not dig(stored, "tools"):
            candidates.append(stored)
    found = next(filter(None, candidates), None)
    return (try_parse(found) or found) if isinstance(found, str) else found
