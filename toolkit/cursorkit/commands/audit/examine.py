"""Runs an audit: adds up the agent's actions, and checks secrets, settings and file modes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cursorkit.archives.reading import verify_data
from cursorkit.chats.actions import Action, PathResolver, read_actions
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.configuration import read_configuration
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile, subject_of
from cursorkit.chats.scan import chat_files, text_databases
from cursorkit.commands.audit.configuration_checks import Concern, concerns
from cursorkit.commands.audit.findings import FindingCollector, sendings_of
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
from cursorkit.format.configuration.finding import is_inside_data
from cursorkit.format.configuration.model import (
    Configuration,
    Configured,
    McpServer,
    StoredConfiguration,
)
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages.tool_calls import Act, Approval
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.stores.recovered import provenance_of
from cursorkit.paths.location import Platform
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.scan import SecretSighting, attribute_blobs
from cursorkit.secrets.survey import KnownSecrets, SecretSurvey, survey_secrets
from cursorkit.sources.layout import DataKind, backup_files
from cursorkit.sources.manifest import Manifest, read_manifest
from cursorkit.system import access
from cursorkit.system.access import Access
from cursorkit.system.files import real_path, sidecar
from cursorkit.text.jsontext import to_text
from cursorkit.text.wording import count, some

Files = Iterable[tuple[str, Path]]


class _Judged(NamedTuple):
    what: str
    path: Path
    mode: str | None
    access: Access | None


def loose_modes(
    profile: Profile, credential_files: Iterable[Path]
) -> tuple[ModesFrom, list[LooseMode]]:
    """A snapshot's own modes say nothing, so those that it recorded are judged."""
    layout = profile.layout
    files = [*_files(profile), *(("credential file", path) for path in credential_files)]
    if profile.catalog.platform is Platform.WINDOWS:
        return ModesFrom.NOT_READ, []
    if layout.kind is DataKind.SNAPSHOT:
        manifest = read_manifest(layout.root)
        if not any(file.mode for file in manifest.files):
            return ModesFrom.NOT_COLLECTED, []
        return ModesFrom.CAPTURE, _grouped(_as_captured(manifest, layout.root, files))
    if layout.is_frozen:
        return ModesFrom.NOT_COLLECTED, []
    if not access.HAS_MODES:
        return ModesFrom.NOT_READ, []
    return ModesFrom.LIVE if layout.is_own else ModesFrom.COPY, _grouped(_as_they_are(files))


def _grouped(files: Iterable[_Judged]) -> list[LooseMode]:
    found: dict[object, LooseMode] = {}
    for what, path, mode, rights in files:
        if mode and rights:
            loose = LooseMode(what, mode, rights.audience, rights.writable, rights.exposed, path)
            found.setdefault((what, mode, rights), loose).files += 1
    return sorted(found.values(), key=lambda each: not each.exposed)


def _as_they_are(files: Files) -> Iterator[_Judged]:
    status_of = cache(os.stat)
    for what, path in files:
        with suppress(OSError):
            status = os.stat(path)
            rights = access.access_of(path, status, status_of)
            yield _Judged(what, path, access.mode_text(status), rights)


def _as_captured(manifest: Manifest, root: Path, files: Files) -> Iterator[_Judged]:
    recorded = {root / file.path: file for file in manifest.files}
    for what, path in files:
        if file := recorded.get(path):
            yield _Judged(what, Path(file.source), file.mode, file.access)
    for each in manifest.not_collected:
        if each.credential:
            yield _Judged("credential file", Path(each.source), each.mode, each.access)


def _files(profile: Profile) -> Iterator[tuple[str, Path]]:
    for file in profile.catalog.databases:
        for path in (file.path, sidecar(file.path, "-wal")):
            yield f"{file.role.value} database", path
    if profile.layout.user_directory and profile.layout.global_database:
        for path in backup_files(profile.layout.global_database):
            yield "spare database", path
    for path, chat_id in chat_files(profile):
        yield "transcript" if chat_id else "tool output", path


LONGEST_COMMAND = 4_000
_COUNTS = {
    Act.READ: "reads",
    Act.SEARCH: "searches",
    Act.CHANGE: "changes",
    Act.DELETE: "deletions",
    Act.ATTACH: "attachments",
    Act.PROPOSE: "proposals",
}

Usages = dict[tuple[str | None, str], Usage]


class ActionTotals:
    def __init__(self, catalog: Catalog, secrets: KnownSecrets, findings: FindingCollector) -> None:
        self._chats = catalog.conversations
        self._places = PathResolver(catalog)
        self._secrets, self._mask, self._findings = secrets, secrets.mask, findings
        self._outbound: list[Outbound] = []
        self.approvals: Counter[Approval] = Counter()
        self._commands: list[CommandRun] = []
        self._files: dict[tuple[str | None, str, bool | None], FileUse] = {}
        self.tools: Usages = {}
        self.mcp_tools: Usages = {}
        self.models: Usages = {}

    def add(self, action: Action) -> None:
        chat = self._chats[action.chat_id]
        if action.model:
            self._use(self.models, None, action.model, action)
        if action.tool:
            self._use(self.tools, None, action.tool, action)
            self.approvals[action.approval] += 1
        if action.mcp:
            self._use(self.mcp_tools, *action.mcp, action)
        command = self._command(chat, action) if action.act is Act.COMMAND else None
        self._commands += [command] if command else []
        paths = [(act, self._touch(chat, act, path, action)) for act, path in action.paths]
        sendings = [*sendings_of(action, self._secrets)] if command or action.request else []
        self._outbound += [each.outbound for each in sendings]
        self._findings.add_action(action, paths, command, sendings)

    def outbound(self) -> list[Outbound]:
        return sorted(self._outbound, key=lambda each: undated_last(each.time))

    def commands(self) -> list[CommandRun]:
        return sorted(self._commands, key=lambda each: undated_last(each.time))

    def files(self) -> list[FileUse]:
        for use in self._files.values():
            use.source = self._mask.source(use.source)
        return sorted(self._files.values(), key=lambda use: (use.path, use.workspace_id or ""))

    def most_used(self, usages: Usages) -> list[Usage]:
        for usage in usages.values():
            usage.source = self._mask.source(usage.source)
        return sorted(usages.values(), key=lambda usage: (-usage.count, usage.name))

    def _use(self, usages: Usages, server: str | None, name: str, action: Action) -> None:
        if (server, name) not in usages:
            usages[server, name] = Usage(self._mask(name), action.source, self._mask(server))
        usages[server, name].count += 1
        _extend_period(usages[server, name], action)

    def _command(self, chat: Conversation, action: Action) -> CommandRun:
        stored, mask = action.text or "", self._mask
        rules = risks_of(stored)
        if mask(stored).count(HIDDEN) > stored.count(HIDDEN):
            rules.append(HOLDS_SECRET)
        directory = self._places.directory(chat, mask(action.directory))
        return CommandRun(
            mask.excerpt(stored, LONGEST_COMMAND) or None,
            action.time,
            mask(directory),
            action.directory is not None,
            action.outcome,
            action.exit_code,
            tuple(map(risk_of, rules)),
            mask(chat.id),
            mask(action.message_id),
            mask.source(action.source),
            action.approval,
            action.reason_for_asking and mask.excerpt(action.reason_for_asking, LONGEST_COMMAND),
            action.widened_allow_list,
        )

    def _touch(self, chat: Conversation, act: Act, spelled: str, action: Action) -> str:
        path, outside = self._places.resolve(chat, self._mask(spelled))
        key = (chat.workspace_id, path, outside)
        use = self._files.get(key)
        if use is None:
            workspace_id, sensitive = self._mask(chat.workspace_id), is_credential_file(path)
            use = FileUse(self._mask(path), workspace_id, outside, sensitive, action.source)
            self._files[key] = use
        counter = "unsuccessful" if action.is_unsuccessful else _COUNTS[act]
        setattr(use, counter, getattr(use, counter) + 1)
        _extend_period(use, action)
        if act in (Act.CHANGE, Act.DELETE):
            use.risks = tuple(map(risk_of, risks_of_editing(path)))
        return use.path


def _extend_period(use: FileUse | Usage, action: Action) -> None:
    if time := action.time:
        use.first_time = min(use.first_time or time, time)
        if use.last_time is None or time > use.last_time:
            use.last_time, use.source = time, action.source


def audit_profile(
    profile: Profile,
    chosen: ChatFilter = EVERY_CHAT,
    *,
    reveal: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> Audit:
    """Report what the agent could do, what it did, who approved, and the secrets involved.

    `reveal` fills in each secret's `value`. Cursor's own credentials are never revealed.
    `rules` is a gitleaks configuration, whose rules are used beside cursorkit's.
    """
    with survey_secrets(profile, rules) as survey:
        return audit_with(survey, profile, chosen, reveal=reveal)


def audit_with(
    survey: SecretSurvey, profile: Profile, chosen: ChatFilter = EVERY_CHAT, *, reveal: bool = False
) -> Audit:
    stored, chats = read_configuration(profile), chosen.select_for_events(profile.catalog)
    known = KnownSecrets([survey], [stored])
    mask = known.mask
    attribute_blobs(profile, survey.sightings)
    sightings = [
        each
        for each in survey.sightings
        if (not chosen.names_chats or each.chat_id in chats)
        and chosen.includes(each.time)
        and each.source not in stored.texts
    ]
    findings = FindingCollector(
        mask, sightings, mask(profile.catalog.display(profile.catalog.folders.home))
    )
    tally = ActionTotals(profile.catalog, known, findings)
    for action in read_actions(profile, chats):
        if chosen.includes(action.time):
            tally.add(action)
    findings.add_secrets()
    if chosen.names_chats:
        _narrow(stored.configuration, profile, chats)
    configuration, configured = _judged(stored, known, findings)
    servers = stored.configuration.mcp_servers
    holding = {each.source for each in configured} & {each.source for each in servers}
    credential_files = {*survey.credentials.files, *(source.file for source in holding)}
    modes_from, modes = loose_modes(profile, sorted(credential_files))
    findings.add_modes(modes)
    secrets = [_secret(each, chats, mask, reveal) for each in (*sightings, *configured)]
    _note_unsearched(profile)
    _note_links(profile)
    if chosen.chats:
        profile.warnings.drop_other_chats(chats)
    incomplete = sum(
        chat.state is State.DAMAGED
        or chat.gaps > 0
        or chat.listed_messages > profile.catalog.quick_count(chat)
        for chat in chats.values()
    )
    is_checked = modes_from not in (ModesFrom.NOT_READ, ModesFrom.NOT_COLLECTED)
    subject, verification = subject_of(profile), verify_data(profile)
    profile.warnings.rewrite(mask)
    return Audit(
        data=mask.path(profile.layout.data_directory),
        coverage=Coverage(
            len(chats), survey.rows, survey.files, is_checked, incomplete, modes_from
        ),
        credentials=[
            replace(each, source=each.source and mask.source(each.source))
            for each in survey.credentials.by_name.values()
        ],
        secrets=sorted(secrets, key=lambda each: undated_last(each.time)),
        tool_calls=sum(usage.count for usage in tally.tools.values()),
        tools=tally.most_used(tally.tools),
        commands=tally.commands(),
        files=tally.files(),
        mcp_tools=tally.most_used(tally.mcp_tools),
        models=tally.most_used(tally.models),
        permissions=[replace(each, path=mask.path(each.path)) for each in modes],
        findings=_labelled(findings.findings(), profile),
        configuration=configuration,
        outbound=tally.outbound(),
        approvals={each.value: tally.approvals[each] for each in Approval},
        user=mask(subject.user),
        host=mask(subject.host),
        verification=verification,
    )


def _narrow(
    configuration: Configuration, profile: Profile, chats: Mapping[str, Conversation]
) -> None:
    """To what applies to these chats: the user's, and that of their projects."""
    catalog = profile.catalog
    workspaces = (catalog.workspaces.get(chat.workspace_id or "") for chat in chats.values())
    if any(each and each.is_file for each in workspaces):
        return  # a workspace file may name any of the projects
    kept = {None, *(catalog.display(chat.location) for chat in chats.values())}
    configuration.projects = [each for each in configuration.projects if each in kept]
    for name, members in vars(configuration).items():
        if isinstance(members, list) and name != "projects":
            members[:] = [each for each in members if each.project in kept]
    settings = configuration.settings
    settings[:] = [s for s in settings if s.conversation_id is None or s.conversation_id in chats]


def _judged(
    stored: StoredConfiguration, known: KnownSecrets, findings: FindingCollector
) -> tuple[Configuration, list[SecretSighting]]:
    """The masked configuration with its flags, and the secrets in it."""
    configuration = known.masked(stored.configuration)
    holders: dict[Source, list[tuple[Configured, Configured]]] = defaultdict(list)
    for item, shown in zip(stored.configuration.items(), configuration.items(), strict=True):
        holders[item.source].append((item, shown))
        for concern in concerns(item, shown, stored):
            findings.add_configuration(shown, concern)
    secrets = [each for each in known.configured if each.source in holders]
    for each in secrets:
        items, name = holders[each.source], f"{each.hit.kind} {each.hit.fingerprint}"
        member = f"{each.member}."
        servers = (
            s for i, s in items if isinstance(i, McpServer) and member.startswith(f"{i.name}.")
        )
        if server := next(servers, None):
            statement = f"The MCP server's setting {each.member} holds {name}"
        else:
            statement = f"The agent's configuration holds {name}"
        concern = Concern(AuditFindingKind.SECRET_IN_CONFIGURATION, Severity.HIGH, statement)
        findings.add_configuration(server or items[-1][1], concern, each.hit.fingerprint)
    return configuration, secrets


def _secret(
    sighting: SecretSighting, chats: Mapping[str, Conversation], mask: Masker, reveal: bool
) -> Secret:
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


def _note_unsearched(profile: Profile) -> None:
    database = profile.layout.global_database
    if profile.layout.user_directory and database and (spares := backup_files(database)):
        profile.warnings.add(
            f"Not searched: {some(path.name for path in spares)}, in {database.parent}. Such a "
            "file can hold secrets of deleted chats. Give it to --data to audit it."
        )


def _note_links(profile: Profile) -> None:
    """One home that is given by itself may have been moved in part to another disk."""
    layout = profile.layout
    files = (
        *text_databases(profile, with_damaged=True),
        *(file for file, _ in chat_files(profile)),
    )
    outside = (
        [] if layout.is_own or layout.tree else [f for f in files if not is_inside_data(layout, f)]
    )
    if outside:
        profile.warnings.add(
            f"Links lead out of the data to {count(len(outside), 'file')}, such as "
            f"{real_path(outside[0])}, which may not be this user's. Give --data the folder that "
            "holds the homes, and none is followed."
        )


def _labelled(findings: list[AuditFinding], profile: Profile) -> list[AuditFinding]:
    """What `recover` wrote is no firmer than it said."""
    if provenance := provenance_of(profile.layout):
        profile.warnings.add("These rows were recovered. Each finding says how sure its row is.")
        for each in findings:
            each.recovered = provenance.status_of(each.source)
            each.statement += f" (recovered: {each.recovered})"
    return findings
