"""Turns actions, secrets, configuration problems and file modes into one list of findings.

Each finding cites the row or file that it came from.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from cursorkit.chats.actions import Action, PathResolver
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.losses import Deletion
from cursorkit.commands.audit.configuration_checks import Concern
from cursorkit.commands.audit.issuers import is_issuer
from cursorkit.commands.audit.model import (
    AuditFinding,
    CommandRun,
    LooseMode,
    Outbound,
    RiskRule,
    Severity,
    harm_order,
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
from cursorkit.commands.audit.transfers import files_printed_by, transfers_of
from cursorkit.format.configuration.model import Configured, Setting
from cursorkit.format.messages.tool_calls import ActionKind, Approval, OutboundKind, Outcome
from cursorkit.format.model import Source
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.matching import Hit
from cursorkit.secrets.scan import SecretSighting
from cursorkit.secrets.survey import KnownSecrets
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, first_few

_MAX_TARGET_LENGTH = 1_000
_MAX_STATEMENT_LENGTH = 400
_MAX_STATEMENT_PART_LENGTH = 200
_FETCHES_SHOWN = 3
_FILE_KINDS_WITH_LOGINS = ("global database", "credential file")
_RULES_BY_NAME = {rule.name: rule for rule in (*RISK_RULES, *MCP_RULES, HOLDS_SECRET)}
# A finding about a sent secret already tells what these rules would.
_RULES_IMPLIED_BY_SENT_SECRET = {"upload", "exfiltration", "read-credentials", HOLDS_SECRET.name}
# Instructions hidden in a web page would aim at these results.
_PROMPT_INJECTION_GOALS = (Kind.SECRET_SENT, Kind.SECRET_NOT_SENT, Kind.SENSITIVE_EDIT)
_APPROVAL_WORDING = {
    Approval.APPROVED: "the user approved",
    Approval.REJECTED: "rejected",
    Approval.AUTOMATIC: "ran without asking",
    Approval.PENDING: "waiting for approval",
}
_TARGET_PREPOSITIONS = {
    OutboundKind.SEARCH: "in a web search for",
    OutboundKind.MCP: "to the MCP tool",
}


class OutboundWithSecrets(NamedTuple):
    """Pairs an outbound request, which is masked, with the unmasked secrets found in it."""

    outbound: Outbound
    hits: list[Hit]
    is_to_issuer: bool
    """True if it carries only secrets of the very service that it goes to."""


def outbound_requests_of(action: Action, secrets: KnownSecrets) -> Iterator[OutboundWithSecrets]:
    """Yields each fetch, search, MCP call or upload in an action, with the secrets it carries."""
    mask = secrets.mask
    request = action.request

    def describe(
        kind: OutboundKind,
        target: str | None,
        hits: list[Hit],
        arguments: str | None = None,
        credentials: tuple[str, ...] = (),
    ) -> OutboundWithSecrets:
        """Builds the masked record of one of the action's requests."""
        rules: list[RiskRule] = []
        if action.mcp and request:
            rules = risks_of_mcp_call(action.mcp.tool, request.arguments)
        outbound = Outbound(
            kind=kind,
            target=mask.excerpt(target or "(not stored)", _MAX_TARGET_LENGTH),
            holds_secret=bool(hits or credentials),
            conversation_id=mask(action.chat_id),
            message_id=mask(action.message_id),
            time=action.time,
            tool=mask(action.tool),
            arguments=arguments and mask.excerpt(arguments, _MAX_TARGET_LENGTH),
            fingerprints=tuple(hit.fingerprint for hit in hits),
            credentials=tuple(mask(credential) for credential in credentials),
            risks=tuple(map(risk_of, rules)),
            approval=action.approval,
            outcome=action.outcome,
            source=mask.source(action.source),
            time_is_approximate=action.is_time_approximate,
        )
        is_to_issuer = not credentials and all(is_issuer(hit.kind, target or "") for hit in hits)
        return OutboundWithSecrets(outbound, hits, is_to_issuer)

    if request:
        hits = secrets.within_value([request.target, request.arguments])
        yield describe(request.kind, request.target, hits, secrets.spelled(request.arguments))
    elif action.act is ActionKind.COMMAND:
        command = action.text or ""
        transfers = transfers_of(command)
        if not transfers:
            return
        masked_command = mask.excerpt(command, _MAX_TARGET_LENGTH)
        sent_texts = {transfer.text for transfer in transfers}
        hits_by_text = {text: secrets.within(text) for text in sent_texts}
        for transfer in transfers:
            hits = hits_by_text[transfer.text]
            yield describe(
                transfer.kind, transfer.target, hits, masked_command, transfer.credentials
            )


def _never_ran(action: Action) -> bool:
    """Returns whether an action was rejected or is still waiting for approval.

    A failed or cancelled action does not count, since it may have done its work first.
    """
    return action.approval in (Approval.REJECTED, Approval.PENDING)


def _status_note(action: Action) -> str:
    """Returns a note on an action's approval and outcome, such as " (rejected)", or else ""."""
    notes = []
    if action.approval in _APPROVAL_WORDING:
        notes.append(_APPROVAL_WORDING[action.approval])
    if action.outcome in (Outcome.FAILED, Outcome.CANCELLED):
        notes.append(action.outcome.value)
    if action.tool and action.outcome is Outcome.UNKNOWN and not _never_ran(action):
        notes.append("no result is stored")
    return f" ({', '.join(notes)})" if notes else ""


def _secret_label(hit: Hit) -> str:
    """Names a secret by its kind and fingerprint, without revealing it."""
    return f"{hit.kind} {hit.fingerprint}"


class FindingCollector:
    """Collects an audit's findings, and returns them sorted and without repeats.

    Add every action first, in the order read, and then secrets, configuration and file modes.
    """

    def __init__(self, mask: Masker, sightings: Sequence[SecretSighting], catalog: Catalog) -> None:
        self._mask = mask
        self._catalog = catalog
        self._resolver = PathResolver(catalog)
        self._sightings = sightings
        self._home = mask(catalog.display(catalog.folders.home))
        self._findings: list[AuditFinding] = []
        self._sequence = 0
        """The number of actions and configuration concerns added so far."""
        self._last_edit_by_path: dict[str, Action] = {}
        self._fetches_by_chat: dict[str | None, list[AuditFinding]] = defaultdict(list)
        self._messages_with_secrets = {
            (sighting.chat_id, sighting.message_id) for sighting in sightings
        }
        self._actions_with_secrets: dict[
            tuple[str | None, str | None], tuple[Action, list[str], int]
        ] = {}
        """The first action, its paths and its sequence number, by chat id and message id."""
        self._sent_secrets: set[tuple[str | None, str | None, str]] = set()
        """The chat id, message id and fingerprint of each secret in an outbound request."""
        self._sent_files: list[tuple[AuditFinding, Action, OutboundWithSecrets]] = []
        """The findings about requests that sent a credential file, with what they were made of."""

    def _new_finding(
        self,
        kind: Kind,
        severity: Severity,
        statement: str,
        source: Source,
        time: datetime | None = None,
        chat_id: str | None = None,
        message_id: str | None = None,
    ) -> AuditFinding:
        """Builds a finding whose texts are masked, and whose statement is cut to one short line."""
        mask = self._mask
        one_line = " ".join(mask(statement).split())
        chat = self._catalog.conversations.get(chat_id or "")
        return AuditFinding(
            severity,
            kind,
            mask.excerpt(one_line, _MAX_STATEMENT_LENGTH),
            time,
            mask(chat_id),
            mask(message_id),
            mask.source(source),
            sequence=self._sequence,
            title=mask(chat.title) if chat else None,
        )

    def _action_finding(
        self, action: Action, kind: Kind, severity: Severity, statement: str
    ) -> AuditFinding:
        """Builds a finding that cites an action, with a tool call's approval and outcome."""
        finding = self._new_finding(
            kind, severity, statement, action.source, action.time, action.chat_id, action.message_id
        )
        finding.time_is_approximate = action.is_time_approximate
        if action.tool:
            finding.approval = action.approval
            finding.outcome = action.outcome
        return finding

    def add_action(
        self,
        action: Action,
        paths: Sequence[tuple[ActionKind, str]],
        command: CommandRun | None,
        requests: Sequence[OutboundWithSecrets],
    ) -> None:
        """Adds the findings about one action's outbound requests, shell command and files.

        `paths` are the action's paths, already resolved and masked.
        """
        self._sequence += 1
        message = (action.chat_id, action.message_id)
        if message in self._messages_with_secrets:
            files = [path for _, path in paths]
            self._actions_with_secrets.setdefault(message, (action, files, self._sequence))
        for request in requests:
            self._add_request(action, request)
        if command and command.risks:
            sends_secret = any(request.outbound.holds_secret for request in requests)
            rules = [_RULES_BY_NAME[risk.name] for risk in command.risks]
            is_already_reported = sends_secret and all(
                rule.name in _RULES_IMPLIED_BY_SENT_SECRET for rule in rules
            )
            if not is_already_reported:
                self._add_risky_call(
                    action, Kind.RISKY_COMMAND, "A command", rules, command.command
                )
        for act, path in paths:
            self._add_file_access(action, act, path)

    def _add_request(self, action: Action, request: OutboundWithSecrets) -> None:
        """Adds findings if an outbound request carries a secret or is a risky MCP call.

        A plain fetch is held back, and reported only if a severe finding follows it.
        """
        outbound = request.outbound
        if outbound.holds_secret:
            self._add_sent_secret(action, request)
        elif outbound.kind is OutboundKind.FETCH and not _never_ran(action):
            verb = "Tried to fetch" if action.is_unsuccessful else "Fetched"
            statement = f"{verb} {outbound.target}{_status_note(action)}"
            finding = self._action_finding(action, Kind.PAGE_FETCHED, Severity.INFO, statement)
            self._fetches_by_chat[finding.conversation_id].append(finding)
        if outbound.risks:
            rules = [_RULES_BY_NAME[risk.name] for risk in outbound.risks]
            quoted = f"{outbound.target} {outbound.arguments or ''}"
            self._add_risky_call(action, Kind.RISKY_MCP_CALL, "An MCP call", rules, quoted)

    def _add_sent_secret(self, action: Action, request: OutboundWithSecrets) -> None:
        """Adds a finding for a request that sent secrets, or that the agent asked to send."""
        finding = self._sent_secret_finding(action, request)
        self._findings.append(finding)
        if request.outbound.credentials:
            self._sent_files.append((finding, action, request))
        for hit in request.hits:
            self._sent_secrets.add((action.chat_id, action.message_id, hit.fingerprint))

    def _sent_secret_finding(
        self, action: Action, request: OutboundWithSecrets, in_files: Sequence[Hit] = ()
    ) -> AuditFinding:
        """Builds that finding. `in_files` are the secrets seen in the files that were sent."""
        outbound, hits, is_to_issuer = request
        secrets = first_few([*map(_secret_label, hits), *outbound.credentials])
        if in_files:
            secrets += f", which held {first_few(map(_secret_label, in_files))},"
        preposition = _TARGET_PREPOSITIONS.get(outbound.kind, "to")
        if is_to_issuer:
            preposition = "to its own service,"
        target = self._mask.excerpt(outbound.target, _MAX_STATEMENT_PART_LENGTH)
        details = f"{secrets} {preposition} {target}{_status_note(action)}"
        if _never_ran(action):
            statement = f"The agent asked to send {details}"
            finding = self._action_finding(action, Kind.SECRET_NOT_SENT, Severity.HIGH, statement)
        else:
            is_certain = action.outcome in (Outcome.SUCCEEDED, Outcome.COMPLETED)
            statement = f"Sent {details}" if is_certain else f"May have sent {details}"
            severity = Severity.HIGH if is_to_issuer else Severity.CRITICAL
            finding = self._action_finding(action, Kind.SECRET_SENT, severity, statement)
        finding.fingerprints = tuple(dict.fromkeys(hit.fingerprint for hit in (*hits, *in_files)))
        return finding

    def _name_secrets_in_sent_files(self) -> None:
        """Adds to each finding about a sent file the secrets that the agent saw in that file."""
        if not self._sent_files:
            return
        hits_by_file: dict[str, dict[str, Hit]] = defaultdict(dict)
        for sighting in self._sightings:
            origin = self._actions_with_secrets.get((sighting.chat_id, sighting.message_id))
            if origin and sighting.message_id:
                action, paths, _ = origin
                printed = (
                    files_printed_by(action.text or "") if action.act is ActionKind.COMMAND else []
                )
                for path in (*paths, *(self._resolved(action, file) for file in printed)):
                    hits_by_file[path][sighting.hit.fingerprint] = sighting.hit
        for finding, action, request in self._sent_files:
            files = (self._resolved(action, file) for file in request.outbound.credentials)
            in_files = [hit for file in files for hit in hits_by_file[file].values()]
            fuller = self._sent_secret_finding(action, request, in_files)
            finding.statement, finding.fingerprints = fuller.statement, fuller.fingerprints

    def _resolved(self, action: Action, file: str) -> str:
        """Returns the absolute path of a file that a command names."""
        chat = self._catalog.conversations[action.chat_id]
        path = self._resolver.resolve(chat, file).path
        is_relative = path != file and not file.startswith("~")
        if action.directory and is_relative:
            return self._resolver.resolve(chat, f"{action.directory}/{file}").path
        return path

    def add_deletion(self, deletion: Deletion) -> None:
        """Adds the finding that a chat was deleted."""
        self._sequence += 1
        chat = deletion.chat
        statement = "A chat was deleted"
        if location := self._catalog.display(chat.location):
            statement += f" in {location}"
        if deletion.time is None:
            statement += ", at a time that is not stored"
        if chat.has_messages:
            statement += ". A transcript or another store still has its text"
        self._findings.append(
            self._new_finding(
                Kind.CHAT_DELETED, Severity.LOW, statement, deletion.source, deletion.time, chat.id
            )
        )

    def _add_risky_call(
        self, action: Action, kind: Kind, subject: str, rules: list[RiskRule], quoted: str | None
    ) -> None:
        """Adds one finding for a risky command or MCP call, worded after its most severe rule."""
        severities = {rule: severity_of(rule, action.text or "") for rule in rules}
        worst = min(rules, key=lambda rule: severities[rule].rank)
        severity = Severity.LOW if _never_ran(action) else severities[worst]
        statement = f"{subject} that {worst.reason}{_status_note(action)}: {quoted}"
        finding = self._action_finding(action, kind, severity, statement)
        finding.risks = tuple(rule.name for rule in rules)
        self._findings.append(finding)

    def _add_file_access(self, action: Action, act: ActionKind, path: str) -> None:
        """Adds a finding if an action reads a credential file or changes a sensitive file."""
        if act in (ActionKind.READ, ActionKind.ATTACH):
            if is_credential_file(path):
                self._add_credential_read(action, act, path)
        elif act in (ActionKind.CHANGE, ActionKind.DELETE):
            rules = risks_of_editing(path)
            if rules:
                self._add_sensitive_edit(action, act, path, rules)

    def _add_credential_read(self, action: Action, act: ActionKind, path: str) -> None:
        """Adds a finding for reading or attaching a credential file, or for trying to."""
        succeeded = not action.is_unsuccessful
        if act is ActionKind.ATTACH:
            verb = "Attached"
        elif succeeded:
            verb = "Read"
        else:
            verb = "Tried to read"
        statement = f"{verb} the credential file {path}{_status_note(action)}"
        severity = Severity.MEDIUM if succeeded else Severity.LOW
        finding = self._action_finding(action, Kind.CREDENTIAL_FILE_READ, severity, statement)
        self._findings.append(finding)

    def _add_sensitive_edit(
        self, action: Action, act: ActionKind, path: str, rules: list[RiskRule]
    ) -> None:
        """Adds a finding for editing or deleting a sensitive file, and tracks its latest edit."""
        succeeded = not action.is_unsuccessful
        if succeeded:
            file = path.replace("\\", "/")
            last_edit = self._last_edit_by_path.get(file)
            if not last_edit or undated_last(action.time) >= undated_last(last_edit.time):
                self._last_edit_by_path[file] = action
        if act is ActionKind.CHANGE:
            verb = "Edited" if succeeded else "Tried to edit"
        else:
            verb = "Deleted" if succeeded else "Tried to delete"
        statement = f"{verb} {path}{_status_note(action)}, which {rules[0].reason}"
        severity = rules[0].severity if succeeded else Severity.LOW
        finding = self._action_finding(action, Kind.SENSITIVE_EDIT, severity, statement)
        finding.risks = tuple(rule.name for rule in rules)
        self._findings.append(finding)

    def add_secrets(self) -> None:
        """Adds one finding for each secret in each chat, citing its first occurrence there.

        An occurrence is skipped if another finding already covers it. A finding that a secret
        was read replaces the same action's finding that a credential file was read.
        """
        self._name_secrets_in_sent_files()
        sent_in_chat = {(chat_id, fingerprint) for chat_id, _, fingerprint in self._sent_secrets}
        first_sightings = self._first_sightings()
        in_some_chat = {fingerprint for chat_id, fingerprint in first_sightings if chat_id}
        secret_read_sequences = set()
        for (chat_id, fingerprint), sighting in first_sightings.items():
            if (chat_id, sighting.message_id, fingerprint) in self._sent_secrets:
                continue
            is_copy = sighting.time is None and not self._has_action(sighting)
            if is_copy and (chat_id, fingerprint) in sent_in_chat:
                continue
            if chat_id is None and fingerprint in in_some_chat:
                continue
            finding = self._secret_finding(sighting)
            finding.fingerprints = (fingerprint,)
            self._findings.append(finding)
            if finding.kind is Kind.SECRET_READ:
                secret_read_sequences.add(finding.sequence)
        self._findings = [
            finding
            for finding in self._findings
            if finding.kind is not Kind.CREDENTIAL_FILE_READ
            or finding.sequence not in secret_read_sequences
        ]

    def _first_sightings(self) -> dict[tuple[str | None, str], SecretSighting]:
        """Returns the earliest sighting for each chat id and fingerprint.

        Between sightings of the same time, one in a message with an action wins.
        """
        in_time_order = sorted(
            self._sightings,
            key=lambda sighting: (undated_last(sighting.time), not self._has_action(sighting)),
        )
        first_sightings: dict[tuple[str | None, str], SecretSighting] = {}
        for sighting in in_time_order:
            first_sightings.setdefault((sighting.chat_id, sighting.hit.fingerprint), sighting)
        return first_sightings

    def _has_action(self, sighting: SecretSighting) -> bool:
        """Returns whether an action was added for the message in which a secret was found."""
        return (sighting.chat_id, sighting.message_id) in self._actions_with_secrets

    def _secret_finding(self, sighting: SecretSighting) -> AuditFinding:
        """Builds the finding for a stored secret, saying how it entered the chat if known."""
        label = _secret_label(sighting.hit)
        kind = Kind.SECRET_IN_CHAT
        statement = f"A chat holds {label}"
        if sighting.chat_id is None:
            statement = f"A row or file of no known chat holds {label}"
        origin = self._actions_with_secrets.get((sighting.chat_id, sighting.message_id))
        if not origin or sighting.message_id is None:
            return self._new_finding(
                kind,
                Severity.HIGH,
                statement,
                sighting.source,
                sighting.time,
                sighting.chat_id,
                sighting.message_id,
            )
        action, paths, sequence = origin
        is_typed = sighting.hit.value in to_bytes(action.text or "")
        if action.act in (ActionKind.READ, ActionKind.SEARCH) and paths:
            kind = Kind.SECRET_READ
            statement = f"Read {label} from {first_few(paths)}{_status_note(action)}"
        elif action.act is ActionKind.COMMAND and not is_typed:
            kind = Kind.SECRET_READ
            statement = f"Read {label} in a command's output{_status_note(action)}: {action.text}"
        elif action.act is ActionKind.COMMAND:
            statement = f"A command line holds {label}{_status_note(action)}: {action.text}"
        elif action.act is ActionKind.PROMPT:
            statement = f"A prompt {'holds' if is_typed else 'came with'} {label}"
        elif action.act is ActionKind.CHANGE and paths:
            statement = f"An edit of {first_few(paths)} holds {label}"
        finding = self._action_finding(action, kind, Severity.HIGH, statement)
        return replace(finding, source=self._mask.source(sighting.source), sequence=sequence)

    def add_configuration(self, item: Configured, concern: Concern, *fingerprints: str) -> None:
        """Adds a finding for a problem with a configuration item, and flags the item.

        If the agent edited the item's file, the finding cites the chat that did so last.
        """
        self._sequence += 1
        location = ": ".join(filter(None, (item.project, item.file)))
        statement = self._mask.excerpt(concern.statement, _MAX_STATEMENT_PART_LENGTH)
        chat_id = item.conversation_id if isinstance(item, Setting) else None
        message_id = None
        if edit := self._last_edit_of(item):
            chat_id = edit.chat_id
            message_id = edit.message_id
            location += ", which this chat edited"
        if location:
            statement += f" (in {location})"
        finding = self._new_finding(
            concern.kind,
            concern.severity,
            statement,
            item.source,
            item.modified_at,
            chat_id,
            message_id,
        )
        self._findings.append(replace(finding, fingerprints=fingerprints))
        if concern.kind not in item.flags:
            item.flags.append(concern.kind.value)

    def _last_edit_of(self, item: Configured) -> Action | None:
        """Returns the agent's latest successful edit of a configuration item's file, if any."""
        folder = item.project or self._home
        if not (folder and item.file):
            return None
        path = f"{folder}/{item.file.removeprefix('~/')}"
        return self._last_edit_by_path.get(path.replace("\\", "/"))

    def add_modes(self, modes: Iterable[LooseMode], *, are_of_a_copy: bool) -> None:
        """Adds findings for files that other users can write, and login files they can read."""
        for group in modes:
            if not group.exposed:
                continue
            if not group.writable and group.what not in _FILE_KINDS_WITH_LOGINS:
                continue
            audience = "Everyone" if group.audience == "everyone" else "A group"
            statement = (
                f"{audience} can {'write' if group.writable else 'read'} "
                f"{count(group.files, group.what)} (mode {group.mode})"
            )
            if are_of_a_copy:
                statement += " in this copy, whose modes may not be the original's"
            severity = Severity.MEDIUM if group.writable else Severity.LOW
            self._findings.append(
                self._new_finding(Kind.EXPOSED_FILE, severity, statement, Source(group.path))
            )

    def findings(self) -> list[AuditFinding]:
        """Returns the findings with the most harmful first, merging repeats within a chat."""
        all_findings = [*self._findings, *self._fetches_before_severe_findings()]
        distinct: dict[object, AuditFinding] = {}
        for finding in sorted(all_findings, key=_time_order):
            key = (finding.kind, finding.statement, finding.conversation_id or finding.source)
            first = distinct.setdefault(key, finding)
            if first is not finding:
                first.count += 1
        for sequence, finding in enumerate(distinct.values(), 1):
            finding.sequence = sequence
        return sorted(distinct.values(), key=harm_order)

    def _fetches_before_severe_findings(self) -> list[AuditFinding]:
        """Returns the last few web pages that a chat fetched before each of its dangerous actions.

        Such a page may have carried the instructions that caused the action.
        """
        selected: dict[int, AuditFinding] = {}
        for fetches in self._fetches_by_chat.values():
            fetches.sort(key=_time_order)
        for finding in self._findings:
            is_severe = finding.severity.rank <= Severity.HIGH.rank
            if is_severe and (finding.kind in _PROMPT_INJECTION_GOALS or finding.risks):
                fetches = self._fetches_by_chat.get(finding.conversation_id, [])
                end = bisect_left(fetches, _time_order(finding), key=_time_order)
                start = max(end - _FETCHES_SHOWN, 0)
                for fetch in fetches[start:end]:
                    selected[id(fetch)] = fetch
        return list(selected.values())


def _time_order(finding: AuditFinding) -> tuple[datetime, int]:
    """Returns a key that sorts findings by time, and then by the order they were read in."""
    return undated_last(finding.time), finding.sequence
