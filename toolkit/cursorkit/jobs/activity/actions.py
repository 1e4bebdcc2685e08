"""Turns a message into the actions that it records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from cursorkit.history.model import Message, Source, ToolCall
from cursorkit.jobs.activity import tools
from cursorkit.jobs.activity.tools import Act, McpTool, Outcome
from cursorkit.jsontext import Json, as_list, dig
from cursorkit.paths.location import parse_uri_object


@dataclass(slots=True)
class Action:
    """Its texts are as stored: mask them before they are shown."""

    act: Act
    chat_id: str
    message_id: str | None
    source: Source
    time: datetime | None
    time_field: str | None
    model: str | None = None
    """On the first action of a message only, so that each message counts once."""
    tool: str | None = None
    text: str | None = None
    """A prompt, or a command."""
    directory: str | None = None
    paths: Sequence[tuple[Act, str]] = ()
    mcp: McpTool | None = None
    outcome: Outcome = Outcome.UNKNOWN
    exit_code: int | None = None


def _action(act: Act, message: Message) -> Action:
    return Action(
        act,
        message.conversation_id,
        message.id,
        message.source,
        message.created_at,
        message.time_field,
    )


def _call_action(call: ToolCall, message: Message) -> Action:
    act = tools.act_of(call)
    action = _action(act, message)
    action.tool, action.paths = call.name, tools.paths_of(call, act)
    action.outcome, action.exit_code = tools.outcome_of(call, act)
    if act is Act.COMMAND:
        action.text, action.directory = tools.command_of(call), tools.directory_of(call)
    elif act is Act.MCP:
        action.mcp = tools.mcp_tool_of(call)
    return action


def _attached(value: Json) -> Iterator[str]:
    for holder in (dig(value, "context"), value):
        for name in ("fileSelections", "selections"):
            for selection in as_list(dig(holder, name)):
                if location := parse_uri_object(dig(selection, "uri")):
                    yield location.uri()


def actions_of(message: Message, value: Json) -> list[Action]:
    """`value` is the message as stored. Tool calls come first, one action each."""
    actions = [_call_action(call, message) for call in message.tool_calls]
    if message.role == "user" and (message.text or not actions):
        prompt = _action(Act.PROMPT, message)
        prompt.text = message.text
        prompt.paths = [(Act.ATTACH, uri) for uri in dict.fromkeys(_attached(value))]
        actions.append(prompt)
    elif not actions:
        paths = dict.fromkeys(block.path for block in message.code_blocks if block.path)
        if paths or message.model:
            actions.append(_action(Act.ANSWER, message))
            actions[0].paths = [(Act.PROPOSE, path) for path in paths]
    if actions:
        actions[0].model = message.model
    return actions


def paired_actions(messages: Iterable[tuple[Message, Json]]) -> list[Action]:
    """The actions of one chat, in whose format a call and its result may be two messages."""
    kept: list[Action] = []
    waiting: dict[str | None, Action] = {}
    for message, value in messages:
        actions = actions_of(message, value)
        for call, action in zip(message.tool_calls, actions, strict=False):
            earlier = waiting.pop(call.id, None) if call.arguments is None else None
            if earlier:
                earlier.outcome, earlier.exit_code = tools.outcome_of(call, earlier.act)
                continue
            kept.append(action)
            if call.result is None and call.status is None:
                waiting[call.id] = action
        kept += actions[len(message.tool_calls) :]
    return kept
