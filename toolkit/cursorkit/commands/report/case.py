"""Adds to a user's audit what makes it one account of a case: recovered rows, and their context."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.actions import Action, action_identity, read_actions
from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.commands.audit.examine import audit_with_secrets
from cursorkit.commands.audit.model import (
    Audit,
    AuditFinding,
    AuditFindingKind,
    Severity,
    harm_order,
    undated_last,
)
from cursorkit.commands.timeline import Event, EventKind, EventSource, chat_events
from cursorkit.secrets.survey import KnownSecrets, survey_secrets

_EVENTS_ON_EACH_SIDE = 2
MAX_STORIES = 50
"""The largest number of one user's chats whose events are told around their findings."""
# Recovered rows come with no configuration, and their file's mode and made-up index say nothing.
_NOT_ABOUT_RECOVERED_ROWS = (AuditFindingKind.EXPOSED_FILE, AuditFindingKind.CHAT_DELETED)
_MOMENTS = (EventKind.PROMPT, EventKind.TOOL_CALL, EventKind.CHAT_CREATED, EventKind.CHAT_DELETED)


class Step(NamedTuple):
    """Holds one line of a chat's story: a finding, or an event near one. Its text is masked."""

    time: datetime | None
    time_is_approximate: bool
    text: str
    severity: Severity | None = None
    """None for an event that is no finding."""
    skipped_before: int = 0
    """How many events lie between the previous step and this one."""


class Story(NamedTuple):
    """Holds one chat's findings in time order, each with the events before and after it."""

    chat_id: str
    title: str | None
    steps: list[Step]


def with_recovered_rows(
    audit: Audit, profile: Profile, recovered: Profile, rules: str | os.PathLike[str] | None
) -> Audit:
    """Returns an audit with what only one database of recovered rows shows added to it."""
    chats = profile.catalog.conversations
    recovered_chats = recovered.catalog.conversations
    in_both = {chat_id: chats[chat_id] for chat_id in recovered_chats if chat_id in chats}
    known = {(action.chat_id, action_identity(action)) for action in read_actions(profile, in_both)}

    def is_new(action: Action) -> bool:
        """Returns False for an earlier state of an action that the data still has."""
        return (action.chat_id, action_identity(action)) not in known

    with survey_secrets(recovered, rules, also=[profile]) as secrets:
        more = audit_with_secrets(secrets, recovered, is_new=is_new)
    told = {(secret.conversation_id, secret.fingerprint) for secret in audit.secrets}
    findings = list(audit.findings)
    for finding in more.findings:
        places = {(finding.conversation_id, fingerprint) for fingerprint in finding.fingerprints}
        is_told = finding.kind is AuditFindingKind.SECRET_IN_CHAT and places <= told
        if not is_told and finding.kind not in _NOT_ABOUT_RECOVERED_ROWS:
            findings.append(finding)
    for finding in findings:
        chat = recovered_chats.get(finding.conversation_id or "")
        if chat and not finding.title:  # deleting a chat blanks its title
            finding.title = secrets.mask(chat.title)
    findings.sort(key=lambda finding: (undated_last(finding.time), finding.sequence))
    for sequence, finding in enumerate(findings, 1):
        finding.sequence = sequence
    new_secrets = [
        secret
        for secret in more.secrets
        if (secret.conversation_id, secret.fingerprint) not in told
    ]
    return replace(
        audit,
        findings=sorted(findings, key=harm_order),
        secrets=[*audit.secrets, *new_secrets],
        commands=sorted([*audit.commands, *more.commands], key=lambda run: undated_last(run.time)),
        outbound=sorted([*audit.outbound, *more.outbound], key=lambda out: undated_last(out.time)),
    )


def stories_of(
    findings: Sequence[AuditFinding],
    sources: list[EventSource],
    secrets: KnownSecrets,
    *,
    with_prompts: bool,
) -> list[Story]:
    """Tells each chat that has a finding, the most harmful first. `findings` are in that order."""
    by_chat: dict[str, list[AuditFinding]] = defaultdict(list)
    for finding in findings:
        chat_id = finding.conversation_id or ""
        if any(chat_id in source.profile.catalog.conversations for source in sources):
            by_chat[chat_id].append(finding)
    chat_ids = list(by_chat)[:MAX_STORIES]
    if not chat_ids:
        return []
    events: dict[str, list[Event]] = defaultdict(list)
    for kind, event in chat_events(sources, ChatFilter(chats=chat_ids), secrets, statements=False):
        if event and kind in _MOMENTS:
            events[event.conversation_id].append(event)
    stories = []
    for chat_id in chat_ids:
        in_order = _in_order_of_messages(events[chat_id], chat_id, sources)
        steps = _steps(by_chat[chat_id], in_order, with_prompts)
        title = next(filter(None, (finding.title for finding in by_chat[chat_id])), None)
        if len(steps) > 1:
            stories.append(Story(chat_id, title, _near_findings(steps)))
    return stories


def _in_order_of_messages(
    events: list[Event], chat_id: str, sources: list[EventSource]
) -> list[Event]:
    """Sorts a chat's events as its messages are, which decides between those of the same time."""
    positions: dict[str | None, int] = {}
    for profile, _ in sources:
        if chat := profile.catalog.conversations.get(chat_id):
            for message in profile.messages(chat.fullest):
                positions.setdefault(message.id, message.position)
    positions[None] = -1
    return sorted(events, key=lambda event: positions.get(event.message_id, len(positions)))


def _steps(findings: list[AuditFinding], events: Iterable[Event], with_prompts: bool) -> list[Step]:
    """Returns a chat's events in time order, with the findings in place of those they are about."""
    unplaced: dict[str | None, list[AuditFinding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: finding.sequence):
        unplaced[finding.message_id].append(finding)
    cited = set(unplaced)
    is_deletion_found = any(finding.kind is AuditFindingKind.CHAT_DELETED for finding in findings)
    steps: list[Step] = []
    for event in events:
        if event.message_id and event.message_id in cited:
            steps += map(_finding_step, unplaced.pop(event.message_id, ()))
        elif not (event.kind is EventKind.CHAT_DELETED and is_deletion_found):
            text = _event_text(event, with_prompts)
            steps.append(Step(event.datetime, event.time_is_approximate, text))
    steps += [_finding_step(finding) for rest in unplaced.values() for finding in rest]
    return sorted(steps, key=lambda step: undated_last(step.time))


def _finding_step(finding: AuditFinding) -> Step:
    """Returns the line of a story that tells one finding."""
    return Step(finding.time, finding.time_is_approximate, finding.statement, finding.severity)


def _event_text(event: Event, with_prompts: bool) -> str:
    """Returns what a story says of an event. A prompt is quoted only if that was asked for."""
    text = event.message
    if event.kind is EventKind.PROMPT:
        text = f"Prompt: {text}" if with_prompts else "The user sent a prompt"
    elif event.kind is EventKind.CHAT_CREATED:
        text = "The chat began"
    elif event.kind is EventKind.CHAT_DELETED:
        text = "The chat was deleted"
    return f"{text} (recovered: {event.recovered})" if event.recovered else text


def _near_findings(steps: list[Step]) -> list[Step]:
    """Keeps the findings and the few events on either side of each, and counts the others."""
    kept = []
    skipped = 0
    for index, step in enumerate(steps):
        nearby = steps[max(index - _EVENTS_ON_EACH_SIDE, 0) : index + _EVENTS_ON_EACH_SIDE + 1]
        if any(other.severity for other in nearby):
            kept.append(step._replace(skipped_before=skipped))
            skipped = 0
        else:
            skipped += 1
    return kept
