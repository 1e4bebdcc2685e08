"""Tells what a tool call sent to another program or machine."""

from enum import StrEnum
from typing import NamedTuple

from cursorkit.format.model import ToolCall
from cursorkit.format.tool_calls import Act, argument, mcp_tool_of, plain_name
from cursorkit.text.jsontext import Json, as_list, dig, try_parse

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
