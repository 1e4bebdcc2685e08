"""Where a chat's project was when the chat began, from the parts that a move does not rewrite."""

import re
from collections.abc import Iterator

from cursorkit.format.messages import parse_message, stated_folders
from cursorkit.format.model import StoredMessage, ToolCall
from cursorkit.format.tool_calls import act_of, paths_of

_TOLD_TO_THE_MODEL = re.compile(r"<user_info>.{0,2000}?^Workspace Path: ([^\r\n]+)", re.S | re.M)


def folders_named(stored: StoredMessage) -> Iterator[str]:
    if len(folders := stated_folders(stored.value)) == 1:
        yield folders[0]
    message = parse_message(stored.value, "", stored.id, stored.source)
    if message.role != "assistant":
        told = message.context or (message.text if message.role == "system" else "")
        yield from _TOLD_TO_THE_MODEL.findall(told)[:1]


def respelled_paths(stored: StoredMessage) -> Iterator[tuple[str, str]]:
    """A file as the model named it, and as the call's link names it now."""
    for call in parse_message(stored.value, "", stored.id, stored.source).tool_calls:
        sent = ToolCall(call.name, arguments=call.raw_arguments)
        linked = ToolCall(call.name, arguments=call.arguments)
        old, new = (paths_of(each, act_of(call)) for each in (sent, linked))
        if len(old) == len(new) == 1 and old != new:
            yield old[0][1], new[0][1]
