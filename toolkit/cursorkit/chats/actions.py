"""Turns a message into the actions that it records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from cursorkit.format import approvals, tool_calls
from cursorkit.format.approvals import Approval
from cursorkit.format.messages import REDACTED, attached_files
from cursorkit.format.model import Message, Source, ToolCall
from cursorkit.format.requests import Request, request_of
from cursorkit.format.tool_calls import UNSUCCESSFUL, Act, McpTool, Outcome
from cursorkit.text.jsontext import Json


@dataclass(slots=True)
class Action:
    """A prompt, a tool call or an answer. Its texts are as stored: mask them to show them."""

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
    """A prompt, a command, or what the agent said."""
    directory: str | None = None
    paths: Sequence[tuple[Act, str]] = ()
    mcp: McpTool | None = None
    outcome: Outcome = Outcome.UNKNOWN
    exit_code: int | None = None
    approval: Approval = Approval.UNRECORDED
    reason_for_asking: str | None = None
    widened_allow_list: bool = False
    request: Request | None = None

    @property
    def is_unsuccessful(self) -> bool:
        return self.outcome in UNSUCCESSFUL or self.approval is Approval.PENDING


def _action(act: Act, message: Message) -> Action:
    return Action(
        act,
        message.conversation_id,
        message.id,
        message.source,
        message.created_at,
        message.time_field,
    )


def _call_action(call: ToolCall, message: Message, *, is_editors: bool) -> Action:
    act = tool_calls.act_of(call)
    action = _action(act, message)
    action.tool, action.paths = call.name, tool_calls.paths_of(call, act)
    action.outcome, action.exit_code = tool_calls.outcome_of(call, act)
    action.approval = approvals.approval_of(call, act, action.outcome, is_editors=is_editors)
    action.request = request_of(call, act)
    if act is Act.COMMAND:
        action.reason_for_asking = approvals.reason_for_asking(call)
        action.widened_allow_list = approvals.widened_allow_list(call)
        action.text, action.directory = tool_calls.command_of(call), tool_calls.directory_of(call)
    elif act is Act.MCP:
        action.mcp = tool_calls.mcp_tool_of(call)
    return action


def actions_of(message: Message, value: Json, *, statements: bool = False) -> list[Action]:
    """`value` is the message as stored. Tool calls come first, one action each."""
    is_editors = approvals.is_editors_call(value)
    actions = [_call_action(call, message, is_editors=is_editors) for call in message.tool_calls]
    if message.role == "user" and (message.text or not actions):
        prompt = _action(Act.PROMPT, message)
        prompt.text = message.text
        prompt.paths = [(Act.ATTACH, uri) for uri in dict.fromkeys(attached_files(value))]
        actions.append(prompt)
    elif not actions:
        paths = dict.fromkeys(block.path for block in message.code_blocks if block.path)
        if paths or message.model:
            actions.append(_action(Act.ANSWER, message))
            actions[0].paths = [(Act.PROPOSE, path) for path in paths]
    if statements and message.role == "assistant" and message.text.strip() not in ("", REDACTED):
        actions.append(_action(Act.ANSWER, message))
        actions[-1].text = message.text
    if actions:
        actions[0].model = message.model
    return actions


def paired_actions(
    messages: Iterable[tuple[Message, Json]], *, statements: bool = False
) -> list[Action]:
    """The actions of one chat, in whose format a call and its result may be two messages."""
    kept: list[Action] = []
    waiting: dict[str | None, Action] = {}
    for message, value in messages:
        actions = actions_of(message, value, statements=statements)
        for call, action in zip(message.tool_calls, actions, strict=False):
            earlier = waiting.pop(call.id, None) if call.is_result else None
            if earlier:
                earlier.outcome, earlier.exit_code = tool_calls.outcome_of(call, earlier.act)
                if earlier.outcome is Outcome.REJECTED:
                    earlier.approval = Approval.REJECTED
                continue
            kept.append(action)
            if call.result is None and call.status is None:
                waiting[call.id] = action
        kept += actions[len(message.tool_calls) :]
    return kept
