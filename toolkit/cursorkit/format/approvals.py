"""Tells who let a tool call run, from what Cursor stored beside it."""

from enum import StrEnum

from cursorkit.format.model import ToolCall
from cursorkit.format.tool_calls import Act, Outcome, chosen_option, is_waiting
from cursorkit.text.jsontext import Json, as_dict, as_text, dig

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
