"""Lists what an action sent out, with the secrets that went along."""

from collections.abc import Iterator
from typing import NamedTuple

from cursorkit.chats.actions import Action
from cursorkit.commands.audit.model import Outbound, risk_of
from cursorkit.commands.audit.risks import risks_of_mcp_call
from cursorkit.commands.audit.transfers import transfers_of
from cursorkit.format.requests import OutboundKind
from cursorkit.format.tool_calls import Act
from cursorkit.secrets.known import KnownSecrets
from cursorkit.secrets.matching import Hit

LONGEST_TARGET = 1_000


class Sending(NamedTuple):
    outbound: Outbound
    hits: list[Hit]


def sendings_of(action: Action, secrets: KnownSecrets) -> Iterator[Sending]:
    mask = secrets.mask

    def sending(
        kind: OutboundKind,
        target: str | None,
        hits: list[Hit],
        arguments: str | None = None,
        credentials: tuple[str, ...] = (),
    ) -> Sending:
        rules = (
            risks_of_mcp_call(action.mcp.tool, request.arguments) if action.mcp and request else []
        )
        outbound = Outbound(
            kind=kind,
            target=mask.excerpt(target or "(not stored)", LONGEST_TARGET),
            holds_secret=bool(hits or credentials),
            conversation_id=mask(action.chat_id),
            message_id=mask(action.message_id),
            time=action.time,
            tool=mask(action.tool),
            arguments=arguments and mask.excerpt(arguments, LONGEST_TARGET),
            fingerprints=tuple(hit.fingerprint for hit in hits),
            credentials=tuple(mask(each) for each in credentials),
            risks=tuple(map(risk_of, rules)),
            approval=action.approval,
            outcome=action.outcome,
            source=mask.source(action.source),
        )
        return Sending(outbound, hits)

    if request := action.request:
        hits = secrets.within_value([request.target, request.arguments])
        yield sending(request.kind, request.target, hits, secrets.spelled(request.arguments))
    elif action.act is Act.COMMAND and (transfers := transfers_of(action.text or "")):
        shown = mask.excerpt(action.text or "", LONGEST_TARGET)
        held = {text: secrets.within(text) for text in {each.text for each in transfers}}
        for each in transfers:
            yield sending(each.kind, each.target, held[each.text], shown, each.credentials)
