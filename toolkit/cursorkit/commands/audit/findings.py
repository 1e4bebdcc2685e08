"""Joins all that an examiner should look at into one list, each entry with the row it came from."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.actions import Action
from cursorkit.commands.audit.configuration_checks import Concern
from cursorkit.commands.audit.model import (
    AuditFinding,
    CommandRun,
    LooseMode,
    Outbound,
    RiskRule,
    Severity,
    risk_of,
    undated_last,
)
from cursorkit.commands.audit.model import AuditFindingKind as Kind
from cursorkit.commands.audit.risks import (
    HOLDS_SECRET,
    MCP_RULES,
    RISK_RULES,
    risks_of_mcp_call,
    severity_of,
)
from cursorkit.commands.audit.sensitive_files import is_credential_file, risks_of_editing
from cursorkit.commands.audit.transfers import transfers_of
from cursorkit.format.configuration.model import Configured, Setting
from cursorkit.format.messages.tool_calls import Act, Approval, OutboundKind, Outcome
from cursorkit.format.model import Source
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.matching import Hit
from cursorkit.secrets.scan import SecretSighting
from cursorkit.secrets.survey import KnownSecrets
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, some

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


LONGEST_STATEMENT = 400
_LONGEST_PART = 200
_FETCHES_SHOWN = 3
_HOLD_LOGINS = ("global database", "credential file")
_RULES = {rule.name: rule for rule in (*RISK_RULES, *MCP_RULES, HOLDS_SECRET)}
_SAID_BY_SENDING = {"upload", "exfiltration", "read-credentials", HOLDS_SECRET.name}
# What a page's hidden instructions would be after.
_AFTER_A_PAGE = (Kind.SECRET_SENT, Kind.SECRET_NOT_SENT, Kind.SENSITIVE_EDIT)
_APPROVALS = {
    Approval.APPROVED: "the user approved",
    Approval.REJECTED: "rejected",
    Approval.AUTOMATIC: "ran without asking",
    Approval.PENDING: "waiting for approval",
}


def _is_stopped(action: Action) -> bool:
    """One that failed or was cancelled may have done its work first."""
    return action.approval in (Approval.REJECTED, Approval.PENDING)


def _how(action: Action) -> str:
    notes = [_APPROVALS.get(action.approval, "")]
    notes += [action.outcome.value] * (action.outcome in (Outcome.FAILED, Outcome.CANCELLED))
    if action.tool and action.outcome is Outcome.UNKNOWN and not _is_stopped(action):
        notes.append("no result is stored")
    return f" ({text})" if (text := ", ".join(filter(None, notes))) else ""


def _named(hits: Iterable[Hit]) -> list[str]:
    return [f"{hit.kind} {hit.fingerprint}" for hit in hits]


class FindingCollector:
    """Give it every action, in the order read, and then the rest."""

    def __init__(self, mask: Masker, sightings: Sequence[SecretSighting], home: str | None) -> None:
        self._mask, self._sightings, self._home = mask, sightings, home
        self._last_edits: dict[str, Action] = {}
        self._found: list[AuditFinding] = []
        self._fetches: dict[str | None, list[AuditFinding]] = defaultdict(list)
        self._place = 0
        self._with_secrets = {(each.chat_id, each.message_id) for each in sightings}
        self._holders: dict[tuple[str | None, str | None], tuple[Action, list[str], int]] = {}
        self._sent: set[tuple[str | None, str | None, str]] = set()

    def _finding(
        self,
        kind: Kind,
        severity: Severity,
        statement: str,
        source: Source,
        time: datetime | None = None,
        chat_id: str | None = None,
        message_id: str | None = None,
    ) -> AuditFinding:
        mask = self._mask
        return AuditFinding(
            severity,
            kind,
            mask.excerpt(" ".join(mask(statement).split()), LONGEST_STATEMENT),
            time,
            mask(chat_id),
            mask(message_id),
            mask.source(source),
            sequence=self._place,
        )

    def _of(self, action: Action, kind: Kind, severity: Severity, statement: str) -> AuditFinding:
        where = action.source, action.time, action.chat_id, action.message_id
        finding = self._finding(kind, severity, statement, *where)
        if action.tool:
            finding.approval, finding.outcome = action.approval, action.outcome
        return finding

    def add_action(
        self,
        action: Action,
        paths: Sequence[tuple[Act, str]],
        command: CommandRun | None,
        sendings: Sequence[Sending],
    ) -> None:
        """`paths` are the action's, resolved and masked."""
        self._place += 1
        if (message := (action.chat_id, action.message_id)) in self._with_secrets:
            self._holders.setdefault(message, (action, [p for _, p in paths], self._place))
        for sending in sendings:
            self._add_sending(action, sending)
        if command and command.risks:
            is_said = any(each.outbound.holds_secret for each in sendings)
            rules = [_RULES[risk.name] for risk in command.risks]
            if not is_said or any(rule.name not in _SAID_BY_SENDING for rule in rules):
                self._add_risky(action, Kind.RISKY_COMMAND, "A command", rules, command.command)
        for act, path in paths:
            self._add_path(action, act, path)

    def _add_sending(self, action: Action, sending: Sending) -> None:
        outbound, hits = sending
        ways = {OutboundKind.SEARCH: "in a web search for", OutboundKind.MCP: "to the MCP tool"}
        place = (
            f"{ways.get(outbound.kind, 'to')} {self._mask.excerpt(outbound.target, _LONGEST_PART)}"
        )
        if outbound.holds_secret:
            what = some([*_named(hits), *outbound.credentials])
            if _is_stopped(action):
                statement = f"The agent asked to send {what} {place}{_how(action)}"
                finding = self._of(action, Kind.SECRET_NOT_SENT, Severity.HIGH, statement)
            else:
                is_sure = action.outcome in (Outcome.SUCCEEDED, Outcome.COMPLETED)
                statement = f"{'Sent' if is_sure else 'May have sent'} {what} {place}{_how(action)}"
                finding = self._of(action, Kind.SECRET_SENT, Severity.CRITICAL, statement)
            finding.fingerprints = outbound.fingerprints
            self._found.append(finding)
            self._sent |= {(action.chat_id, action.message_id, h.fingerprint) for h in hits}
        elif outbound.kind is OutboundKind.FETCH and not _is_stopped(action):
            verb = "Tried to fetch" if action.is_unsuccessful else "Fetched"
            statement = f"{verb} {outbound.target}{_how(action)}"
            finding = self._of(action, Kind.PAGE_FETCHED, Severity.INFO, statement)
            self._fetches[finding.conversation_id].append(finding)
        if rules := [_RULES[risk.name] for risk in outbound.risks]:
            quoted = f"{outbound.target} {outbound.arguments or ''}"
            self._add_risky(action, Kind.RISKY_MCP_CALL, "An MCP call", rules, quoted)

    def _add_risky(
        self, action: Action, kind: Kind, subject: str, rules: list[RiskRule], quoted: str | None
    ) -> None:
        severities = {rule: severity_of(rule, action.text or "") for rule in rules}
        worst = min(rules, key=lambda rule: severities[rule].rank)
        severity = Severity.LOW if _is_stopped(action) else severities[worst]
        statement = f"{subject} that {worst.reason}{_how(action)}: {quoted}"
        self._found.append(self._of(action, kind, severity, statement))
        self._found[-1].risks = tuple(rule.name for rule in rules)

    def _add_path(self, action: Action, act: Act, path: str) -> None:
        is_done = not action.is_unsuccessful
        if act in (Act.READ, Act.ATTACH) and is_credential_file(path):
            verb = "Attached" if act is Act.ATTACH else "Read" if is_done else "Tried to read"
            statement = f"{verb} the credential file {path}{_how(action)}"
            severity = Severity.MEDIUM if is_done else Severity.LOW
            self._found.append(self._of(action, Kind.CREDENTIAL_FILE_READ, severity, statement))
        if act in (Act.CHANGE, Act.DELETE) and (rules := risks_of_editing(path)):
            last = self._last_edits.get(file := path.replace("\\", "/"))
            if is_done and (not last or undated_last(action.time) >= undated_last(last.time)):
                self._last_edits[file] = action
            done, tried = ("Edited", "edit") if act is Act.CHANGE else ("Deleted", "delete")
            verb = done if is_done else f"Tried to {tried}"
            statement = f"{verb} {path}{_how(action)}, which {rules[0].reason}"
            severity = rules[0].severity if is_done else Severity.LOW
            self._found.append(self._of(action, Kind.SENSITIVE_EDIT, severity, statement))
            self._found[-1].risks = tuple(rule.name for rule in rules)

    def add_secrets(self) -> None:
        """Each secret once in each chat, where it first stands."""
        sent = {(chat_id, fingerprint) for chat_id, _, fingerprint in self._sent}
        first: dict[tuple[str | None, str], SecretSighting] = {}
        in_order = sorted(
            self._sightings,
            key=lambda s: (undated_last(s.time), (s.chat_id, s.message_id) not in self._holders),
        )
        for each in in_order:
            first.setdefault((each.chat_id, each.hit.fingerprint), each)
        in_chats = {fingerprint for chat_id, fingerprint in first if chat_id}
        explained = set()
        for (chat_id, fingerprint), each in first.items():
            is_copy = each.time is None and (chat_id, each.message_id) not in self._holders
            if (
                (chat_id, each.message_id, fingerprint) in self._sent
                or (is_copy and (chat_id, fingerprint) in sent)
                or (chat_id is None and fingerprint in in_chats)
            ):
                continue
            finding = self._of_secret(each)
            finding.fingerprints = (fingerprint,)
            self._found.append(finding)
            explained |= {finding.sequence} if finding.kind is Kind.SECRET_READ else set()
        self._found = [
            each
            for each in self._found
            if each.kind is not Kind.CREDENTIAL_FILE_READ or each.sequence not in explained
        ]

    def _of_secret(self, sighting: SecretSighting) -> AuditFinding:
        (name,) = _named([sighting.hit])
        where = sighting.source, sighting.time, sighting.chat_id, sighting.message_id
        kind, statement = Kind.SECRET_IN_CHAT, f"A chat holds {name}"
        if sighting.chat_id is None:
            statement = f"A row or file of no known chat holds {name}"
        holder = self._holders.get((sighting.chat_id, sighting.message_id))
        if not holder or sighting.message_id is None:
            return self._finding(kind, Severity.HIGH, statement, *where)
        action, paths, place = holder
        is_typed = sighting.hit.value in to_bytes(action.text or "")
        if action.act in (Act.READ, Act.SEARCH) and paths:
            kind, statement = Kind.SECRET_READ, f"Read {name} from {some(paths)}{_how(action)}"
        elif action.act is Act.COMMAND and not is_typed:
            kind = Kind.SECRET_READ
            statement = f"Read {name} in a command's output{_how(action)}: {action.text}"
        elif action.act is Act.COMMAND:
            statement = f"A command line holds {name}{_how(action)}: {action.text}"
        elif action.act is Act.PROMPT:
            statement = f"A prompt {'holds' if is_typed else 'came with'} {name}"
        elif action.act is Act.CHANGE and paths:
            statement = f"An edit of {some(paths)} holds {name}"
        finding = self._of(action, kind, Severity.HIGH, statement)
        return replace(finding, source=self._mask.source(sighting.source), sequence=place)

    def add_configuration(self, item: Configured, concern: Concern, *fingerprints: str) -> None:
        self._place += 1
        place = ": ".join(filter(None, (item.project, item.file)))
        statement = self._mask.excerpt(concern.statement, _LONGEST_PART)
        chat_id, message_id = item.conversation_id if isinstance(item, Setting) else None, None
        if edit := self._last_edit_of(item):
            chat_id, message_id = edit.chat_id, edit.message_id
            place += ", which this chat edited"
        statement += f" (in {place})" if place else ""
        where = item.source, item.modified_at, chat_id, message_id
        finding = self._finding(concern.kind, concern.severity, statement, *where)
        self._found.append(replace(finding, fingerprints=fingerprints))
        item.flags += [] if concern.kind in item.flags else [concern.kind.value]

    def _last_edit_of(self, item: Configured) -> Action | None:
        folder, file = item.project or self._home, item.file
        if not (folder and file):
            return None
        return self._last_edits.get(f"{folder}/{file.removeprefix('~/')}".replace("\\", "/"))

    def add_modes(self, modes: Iterable[LooseMode]) -> None:
        for each in modes:
            if not (each.exposed and (each.writable or each.what in _HOLD_LOGINS)):
                continue
            audience = "Everyone" if each.audience == "everyone" else "A group"
            statement = (
                f"{audience} can {'write' if each.writable else 'read'} "
                f"{count(each.files, each.what)} (mode {each.mode})"
            )
            severity = Severity.MEDIUM if each.writable else Severity.LOW
            self._found.append(
                self._finding(Kind.EXPOSED_FILE, severity, statement, Source(each.path))
            )

    def findings(self) -> list[AuditFinding]:
        """The gravest first, and then by time. What one chat repeats is given once."""
        once: dict[object, AuditFinding] = {}
        for each in sorted([*self._found, *self._pages_before()], key=_moment):
            place = each.conversation_id or each.source
            first = once.setdefault((each.kind, each.statement, place), each)
            first.count += first is not each
        for sequence, each in enumerate(once.values(), 1):
            each.sequence = sequence
        return sorted(once.values(), key=lambda each: each.severity.rank)

    def _pages_before(self) -> list[AuditFinding]:
        """A page may carry instructions, so the last few before a grave step belong beside it."""
        chosen: dict[int, AuditFinding] = {}
        for pages in self._fetches.values():
            pages.sort(key=_moment)
        for each in self._found:
            is_grave = each.severity.rank <= Severity.HIGH.rank
            if is_grave and (each.kind in _AFTER_A_PAGE or each.risks):
                pages = self._fetches.get(each.conversation_id, [])
                end = bisect_left(pages, _moment(each), key=_moment)
                chosen |= {id(page): page for page in pages[max(end - _FETCHES_SHOWN, 0) : end]}
        return list(chosen.values())


def _moment(finding: AuditFinding) -> tuple[datetime, int]:
    return undated_last(finding.time), finding.sequence
