"""Runs an audit: totals the agent's actions, and checks secrets, settings and file modes."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cursorkit.archives.reading import verify_data
from cursorkit.chats.actions import Action, PathResolver, read_actions
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.losses import deletions
from cursorkit.chats.profile import Profile, subject_of
from cursorkit.chats.scan import chat_files
from cursorkit.commands.audit.configuration_checks import Concern, find_concerns
from cursorkit.commands.audit.findings import FindingCollector, outbound_requests_of
from cursorkit.commands.audit.model import (
    Audit,
    AuditFinding,
    AuditFindingKind,
    CommandRun,
    Coverage,
    FileUse,
    LooseMode,
    ModesFrom,
    Outbound,
    Secret,
    Severity,
    Usage,
    risk_of,
    undated_last,
)
from cursorkit.commands.audit.risks import HOLDS_SECRET, risks_of
from cursorkit.commands.audit.sensitive_files import is_credential_file, risks_of_editing
from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.configuration.model import (
    Configuration,
    Configured,
    McpServer,
    StoredConfiguration,
)
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages.tool_calls import ActionKind, Approval
from cursorkit.format.model import Conversation, Source, State
from cursorkit.paths.location import Platform
from cursorkit.reporting import Topic
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.scan import SecretSighting, attribute_blobs
from cursorkit.secrets.survey import (
    KnownSecrets,
    masked_configuration,
    survey_secrets,
)
from cursorkit.sources.archive import is_redacted
from cursorkit.sources.layout import DataKind, backup_files
from cursorkit.sources.manifest import Manifest, read_manifest
from cursorkit.system import access
from cursorkit.system.access import Access
from cursorkit.system.files import sidecar
from cursorkit.text.jsontext import to_text
from cursorkit.text.wording import first_few

REDACTED_NOTE = "Text here is redacted, so its secrets, and where they went, can't be found."
_MAX_COMMAND_LENGTH = 4_000
# The field of `FileUse` that counts each kind of access.
_FILE_USE_COUNTERS = {
    ActionKind.READ: "reads",
    ActionKind.SEARCH: "searches",
    ActionKind.CHANGE: "changes",
    ActionKind.DELETE: "deletions",
    ActionKind.ATTACH: "attachments",
    ActionKind.PROPOSE: "proposals",
}

LabelledFiles = Iterable[tuple[str, Path]]
"""Pairs of a kind of file, such as "transcript", and a path."""
Usages = dict[tuple[str | None, str], Usage]
"""Usage counts by MCP server, if there is one, and by the name of the tool or model."""


class _FilePermissions(NamedTuple):
    """Holds one file's mode, and the access that the mode gives to other users."""

    label: str
    path: Path
    mode: str | None
    access: Access | None


def find_loose_modes(
    profile: Profile, credential_files: Iterable[Path]
) -> tuple[ModesFrom, list[LooseMode]]:
    """Finds the data files whose modes admit other users, and says where the modes came from.

    The modes of a snapshot's own files mean nothing, so those in its manifest are checked.
    """
    layout = profile.layout
    files = list(_chat_data_files(profile))
    files += [("credential file", path) for path in credential_files]
    if profile.catalog.platform is Platform.WINDOWS:
        return ModesFrom.NOT_READ, []
    if layout.kind is DataKind.SNAPSHOT:
        manifest = read_manifest(layout.root)
        if not any(file.mode for file in manifest.files):
            return ModesFrom.NOT_COLLECTED, []
        permissions = _permissions_in_manifest(manifest, layout.root, files)
        return ModesFrom.CAPTURE, _group_by_mode(permissions)
    if layout.is_frozen:
        return ModesFrom.NOT_COLLECTED, []
    if not access.HAS_MODES:
        return ModesFrom.NOT_READ, []
    modes_from = ModesFrom.LIVE if layout.is_own else ModesFrom.COPY
    return modes_from, _group_by_mode(_permissions_on_disk(files))


def _group_by_mode(files: Iterable[_FilePermissions]) -> list[LooseMode]:
    """Groups the files that are not private by kind and mode, with the exposed groups first."""
    groups: dict[object, LooseMode] = {}
    for label, path, mode, rights in files:
        if mode and rights:
            new = LooseMode(label, mode, rights.audience, rights.writable, rights.exposed, path)
            group = groups.setdefault((label, mode, rights), new)
            group.files += 1
    return sorted(groups.values(), key=lambda group: not group.exposed)


def _permissions_on_disk(files: LabelledFiles) -> Iterator[_FilePermissions]:
    """Yields the current permissions of each file, skipping files that can't be examined."""
    cached_stat = cache(os.stat)
    for label, path in files:
        with suppress(OSError):
            status = os.stat(path)
            rights = access.access_of(path, status, cached_stat)
            yield _FilePermissions(label, path, access.mode_text(status), rights)


def _permissions_in_manifest(
    manifest: Manifest, root: Path, files: LabelledFiles
) -> Iterator[_FilePermissions]:
    """Yields the permissions that a snapshot recorded for files, and for uncopied credentials."""
    recorded = {root / file.path: file for file in manifest.files}
    for label, path in files:
        if file := recorded.get(path):
            yield _FilePermissions(label, Path(file.source), file.mode, file.access)
    for omitted in manifest.not_collected:
        if omitted.credential:
            path = Path(omitted.source)
            yield _FilePermissions("credential file", path, omitted.mode, omitted.access)


def _chat_data_files(profile: Profile) -> Iterator[tuple[str, Path]]:
    """Yields the kind and path of each database, backup, transcript and tool output file."""
    for file in profile.catalog.databases:
        for path in (file.path, sidecar(file.path, "-wal")):
            yield f"{file.role.value} database", path
    if profile.layout.user_directory and profile.layout.global_database:
        for path in backup_files(profile.layout.global_database):
            yield "spare database", path
    for path, chat_id in chat_files(profile):
        label = "transcript" if chat_id else "tool output"
        yield label, path


class ActionTotals:
    """Accumulates the commands, files, requests, tools and models in the agent's actions."""

    def __init__(self, catalog: Catalog, secrets: KnownSecrets, findings: FindingCollector) -> None:
        self._chats = catalog.conversations
        self._resolver = PathResolver(catalog)
        self._secrets = secrets
        self._mask = secrets.mask
        self._findings = findings
        self._outbound: list[Outbound] = []
        self._commands: list[CommandRun] = []
        self._files: dict[tuple[str | None, str, bool | None], FileUse] = {}
        self.approvals: Counter[Approval] = Counter()
        self.tools: Usages = {}
        self.mcp_tools: Usages = {}
        self.models: Usages = {}

    def add(self, action: Action) -> None:
        """Adds one action to the totals, and passes it on to the finding collector."""
        chat = self._chats[action.chat_id]
        if action.model:
            self._count_usage(self.models, None, action.model, action)
        if action.tool:
            self._count_usage(self.tools, None, action.tool, action)
            self.approvals[action.approval] += 1
        if action.mcp:
            self._count_usage(self.mcp_tools, *action.mcp, action)
        command = None
        if action.act is ActionKind.COMMAND:
            command = self._describe_command(chat, action)
            self._commands.append(command)
        paths = []
        for act, stored_path in action.paths:
            use = self._count_file_use(chat, act, stored_path, action)
            paths.append((act, use.path))
        requests = []
        if command or action.request:
            requests = list(outbound_requests_of(action, self._secrets))
            self._outbound += [request.outbound for request in requests]
        self._findings.add_action(action, paths, command, requests)

    def outbound(self) -> list[Outbound]:
        """Returns the outbound requests in time order."""
        return sorted(self._outbound, key=lambda request: undated_last(request.time))

    def commands(self) -> list[CommandRun]:
        """Returns the shell commands in time order."""
        return sorted(self._commands, key=lambda command: undated_last(command.time))

    def files(self) -> list[FileUse]:
        """Returns the usage counts of each file, sorted by path, after masking their sources."""
        for use in self._files.values():
            use.source = self._mask.source(use.source)
        return sorted(self._files.values(), key=lambda use: (use.path, use.workspace_id or ""))

    def most_used(self, usages: Usages) -> list[Usage]:
        """Returns tool or model usages, most frequent first, after masking their sources."""
        for usage in usages.values():
            usage.source = self._mask.source(usage.source)
        return sorted(usages.values(), key=lambda usage: (-usage.count, usage.name))

    def _count_usage(self, usages: Usages, server: str | None, name: str, action: Action) -> None:
        """Counts one use of a tool or a model."""
        if (server, name) not in usages:
            usages[server, name] = Usage(self._mask(name), action.source, self._mask(server))
        usage = usages[server, name]
        usage.count += 1
        _extend_period(usage, action)

    def _describe_command(self, chat: Conversation, action: Action) -> CommandRun:
        """Builds the masked record of a shell command, with its risks and working directory."""
        mask = self._mask
        text = action.text or ""
        rules = risks_of(text)
        has_secret = mask(text).count(HIDDEN) > text.count(HIDDEN)
        if has_secret:
            rules.append(HOLDS_SECRET)
        directory = self._resolver.directory(chat, mask(action.directory))
        reason = action.reason_for_asking
        return CommandRun(
            command=mask.excerpt(text, _MAX_COMMAND_LENGTH) or None,
            time=action.time,
            directory=mask(directory),
            directory_stated=action.directory is not None,
            outcome=action.outcome,
            exit_code=action.exit_code,
            risks=tuple(map(risk_of, rules)),
            conversation_id=mask(chat.id),
            message_id=mask(action.message_id),
            source=mask.source(action.source),
            approval=action.approval,
            reason_for_asking=reason and mask.excerpt(reason, _MAX_COMMAND_LENGTH),
            widened_allow_list=action.widened_allow_list,
            time_is_approximate=action.is_time_approximate,
        )

    def _count_file_use(
        self, chat: Conversation, act: ActionKind, stored_path: str, action: Action
    ) -> FileUse:
        """Counts one access to a file, and returns that file's running totals."""
        path, is_outside = self._resolver.resolve(chat, self._mask(stored_path))
        key = (chat.workspace_id, path, is_outside)
        use = self._files.get(key)
        if use is None:
            workspace_id = self._mask(chat.workspace_id)
            is_sensitive = is_credential_file(path)
            use = FileUse(self._mask(path), workspace_id, is_outside, is_sensitive, action.source)
            self._files[key] = use
        counter = "unsuccessful" if action.is_unsuccessful else _FILE_USE_COUNTERS[act]
        setattr(use, counter, getattr(use, counter) + 1)
        _extend_period(use, action)
        if act in (ActionKind.CHANGE, ActionKind.DELETE):
            use.risks = tuple(map(risk_of, risks_of_editing(path)))
        return use


def _extend_period(use: FileUse | Usage, action: Action) -> None:
    """Widens a usage's first and last times to include an action, and cites the latest action."""
    if time := action.time:
        use.first_time = min(use.first_time or time, time)
        if use.last_time is None or time > use.last_time:
            use.last_time = time
            use.source = action.source


def audit_profile(
    profile: Profile,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    reveal: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> Audit:
    """Reports what the agent could do, what it did, who approved, and the secrets involved.

    `reveal` fills in each secret's `value`. Cursor's own credentials are never revealed.
    `rules` is a gitleaks configuration, whose rules are used beside cursorkit's.
    """
    with survey_secrets(profile, rules) as known_secrets:
        return audit_with_secrets(known_secrets, profile, chosen, reveal=reveal)


def audit_with_secrets(
    known_secrets: KnownSecrets,
    profile: Profile,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    reveal: bool = False,
    is_new: Callable[[Action], bool] = lambda action: True,
) -> Audit:
    """Audits a profile like `audit_profile`, reusing a scan for secrets that is already done.

    An action that fails `is_new` is left out, since another audit has it.
    """
    survey, mask = known_secrets.survey, known_secrets.mask
    stored = survey.configuration
    chats = chosen.select_for_events(profile.catalog)
    attribute_blobs(profile, survey.sightings)
    sightings = [
        sighting
        for sighting in _without_repeats_in_earlier_versions(survey.sightings, profile.catalog)
        if (not chosen.names_chats or sighting.chat_id in chats)
        and chosen.includes(sighting.time)
        and sighting.source not in stored.texts
    ]
    collector = FindingCollector(mask, sightings, profile.catalog)
    totals = ActionTotals(profile.catalog, known_secrets, collector)
    for action in read_actions(profile, chats):
        if chosen.includes(action.time) and is_new(action):
            totals.add(action)
    for deletion in deletions(profile, chats.values()):
        if chosen.includes(deletion.time):
            collector.add_deletion(deletion)
    collector.add_secrets()

    if chosen.names_chats:
        _restrict_configuration(stored.configuration, profile, chats)
    configuration, configured_secrets = _check_configuration(stored, known_secrets, collector)

    secret_sources = {sighting.source for sighting in configured_secrets}
    server_sources = {server.source for server in stored.configuration.mcp_servers}
    server_files_with_secrets = {source.file for source in secret_sources & server_sources}
    credential_files = {*survey.credentials.files, *server_files_with_secrets}
    modes_from, modes = find_loose_modes(profile, sorted(credential_files))
    collector.add_modes(modes, are_of_a_copy=modes_from is ModesFrom.COPY)

    secrets = [_describe_secret(sighting, chats, mask, reveal) for sighting in sightings]
    secrets += [
        replace(_describe_secret(sighting, chats, mask, reveal), is_configured=True)
        for sighting in configured_secrets
    ]
    _warn_of_unsearched_backups(profile)
    if holds_masked_chats(profile):
        profile.warnings.add(REDACTED_NOTE)
    if chosen.chats:
        profile.warnings.drop_other_chats(chats)
    incomplete_chats = sum(_is_incomplete(chat, profile.catalog) for chat in chats.values())
    modes_checked = modes_from not in (ModesFrom.NOT_READ, ModesFrom.NOT_COLLECTED)
    subject = subject_of(profile)
    verification = verify_data(profile)
    is_unsearched = profile.warnings.serious or profile.warnings.about(Topic.NOT_SEARCHED)
    return Audit(
        data=mask.path(profile.layout.data_directory),
        coverage=Coverage(
            len(chats), survey.rows, survey.files, modes_checked, incomplete_chats, modes_from
        ),
        credentials=[
            replace(credential, source=credential.source and mask.source(credential.source))
            for credential in survey.credentials.by_name.values()
        ],
        secrets=sorted(secrets, key=lambda secret: undated_last(secret.time)),
        tool_calls=sum(usage.count for usage in totals.tools.values()),
        tools=totals.most_used(totals.tools),
        commands=totals.commands(),
        files=totals.files(),
        mcp_tools=totals.most_used(totals.mcp_tools),
        models=totals.most_used(totals.models),
        permissions=[replace(group, path=mask.path(group.path)) for group in modes],
        findings=_add_recovery_status(collector.findings(), profile),
        configuration=configuration,
        outbound=totals.outbound(),
        approvals={approval.value: totals.approvals[approval] for approval in Approval},
        user=mask(subject.user),
        host=mask(subject.host),
        verification=verification,
        is_complete=not (is_unsearched or configuration.unread_files or incomplete_chats),
    )


def holds_masked_chats(profile: Profile) -> bool:
    """Returns True for a redacted archive, and for any data that has chats from one."""
    if is_redacted(profile.layout):
        return True
    with suppress(UnreadableError):  # the catalog says so
        if database := profile.global_database:
            return database.count_keys(keys.DISK_KV, keys.MASKED.prefix) > 0
    return False


def _without_repeats_in_earlier_versions(
    sightings: list[SecretSighting], catalog: Catalog
) -> Iterator[SecretSighting]:
    """Leaves out the secrets that an archive's earlier version of a chat shares with that chat."""
    originals = catalog.earlier_versions
    holders: dict[tuple[str | None, bytes], str | None] = {}
    for sighting in sorted(sightings, key=lambda sighting: sighting.chat_id in originals):
        original_id = originals.get(sighting.chat_id or "", sighting.chat_id)
        holder = holders.setdefault((original_id, sighting.hit.identity), sighting.chat_id)
        if holder == sighting.chat_id:
            yield sighting


def _is_incomplete(chat: Conversation, catalog: Catalog) -> bool:
    """Returns whether some of a chat's messages are lost or unreadable."""
    return (
        chat.state is State.DAMAGED
        or chat.gaps > 0
        or chat.listed_messages > catalog.quick_count(chat)
    )


def _restrict_configuration(
    configuration: Configuration, profile: Profile, chats: Mapping[str, Conversation]
) -> None:
    """Removes, in place, the configuration of other projects and chats than the given chats'.

    The user's own configuration stays, since it applies to every chat.
    """
    catalog = profile.catalog
    workspaces = (catalog.workspaces.get(chat.workspace_id or "") for chat in chats.values())
    if any(workspace and workspace.is_file for workspace in workspaces):
        return  # a workspace file may name any of the projects
    kept_projects = {None, *(catalog.display(chat.location) for chat in chats.values())}
    configuration.projects = [
        project for project in configuration.projects if project in kept_projects
    ]
    for name, items in vars(configuration).items():
        if isinstance(items, list) and name != "projects":
            items[:] = [item for item in items if item.project in kept_projects]
    configuration.settings[:] = [
        setting
        for setting in configuration.settings
        if setting.conversation_id is None or setting.conversation_id in chats
    ]


def _check_configuration(
    stored: StoredConfiguration, known_secrets: KnownSecrets, collector: FindingCollector
) -> tuple[Configuration, list[SecretSighting]]:
    """Adds the configuration's findings, and returns a masked, flagged copy and its secrets."""
    configuration = masked_configuration(stored.configuration, known_secrets.mask)
    sources = (file.source for file in stored.configuration.files)
    files = dict(zip(sources, configuration.files, strict=True))
    items_by_source: dict[Source, list[tuple[Configured, Configured]]] = defaultdict(list)
    for item, masked in zip(stored.configuration.items(), configuration.items(), strict=True):
        items_by_source[item.source].append((item, masked))
        for concern in find_concerns(item, masked, stored):
            script = files.get(concern.script) if concern.script else None
            collector.add_configuration(script or masked, concern)
            if concern.kind not in masked.flags:
                masked.flags.append(concern.kind.value)
    sightings = [
        sighting
        for sighting in known_secrets.survey.configured
        if sighting.source in items_by_source
    ]
    for sighting in sightings:
        items = items_by_source[sighting.source]
        label = f"{sighting.hit.kind} {sighting.hit.fingerprint}"
        flagged_item = _server_holding(sighting, items)
        if flagged_item:
            statement = f"The MCP server's setting {sighting.member} holds {label}"
        else:
            _, flagged_item = items[-1]
            statement = f"The agent's configuration holds {label}"
        concern = Concern(AuditFindingKind.SECRET_IN_CONFIGURATION, Severity.HIGH, statement)
        collector.add_configuration(flagged_item, concern, sighting.hit.fingerprint)
    return configuration, sightings


def _server_holding(
    sighting: SecretSighting, items: list[tuple[Configured, Configured]]
) -> Configured | None:
    """Returns the masked copy of the MCP server whose settings hold a secret, if one does."""
    member = f"{sighting.member}."
    for item, masked in items:
        if isinstance(item, McpServer) and member.startswith(f"{item.name}."):
            return masked
    return None


def _describe_secret(
    sighting: SecretSighting, chats: Mapping[str, Conversation], mask: Masker, reveal: bool
) -> Secret:
    """Builds the masked record of where a secret was found, with its value only if `reveal`."""
    chat = chats.get(sighting.chat_id or "")
    return Secret(
        kind=sighting.hit.kind,
        fingerprint=sighting.hit.fingerprint,
        conversation_id=mask(sighting.chat_id),
        title=mask(chat.title) if chat else None,
        message_id=mask(sighting.message_id),
        time=sighting.time,
        source=mask.source(sighting.source),
        member=mask(sighting.member),
        value=to_text(sighting.hit.value) if reveal else None,
    )


def _warn_of_unsearched_backups(profile: Profile) -> None:
    """Warns that Cursor's backups of the global database were not searched for secrets."""
    database = profile.layout.global_database
    if not (profile.layout.user_directory and database):
        return
    if backups := backup_files(database):
        profile.warnings.add(
            f"Not searched: {first_few(path.name for path in backups)}, in {database.parent}. "
            "Such a file can hold secrets of deleted chats. Give it to --data to audit it."
        )


def _add_recovery_status(findings: list[AuditFinding], profile: Profile) -> list[AuditFinding]:
    """Labels each finding with how reliable its row is, if `recover` wrote the audited data."""
    if provenance := profile.provenance:
        profile.warnings.add("Each finding from recovered rows says how sure its row is.")
        for finding in findings:
            finding.recovered = provenance.status_of(finding.source)
            finding.statement += f" (recovered: {finding.recovered})"
    return findings
