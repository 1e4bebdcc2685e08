"""Runs an audit."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from cursorkit.archives.integrity import verify_data
from cursorkit.chats.activity import read_actions
from cursorkit.chats.configuration import read_configuration
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.stored_texts import chat_files, readable_databases
from cursorkit.chats.users import subject_of
from cursorkit.commands.audit import permissions
from cursorkit.commands.audit.configuration_checks import Concern, concerns
from cursorkit.commands.audit.findings import FindingCollector
from cursorkit.commands.audit.model import (
    Audit,
    AuditFinding,
    AuditFindingKind,
    Coverage,
    ModesFrom,
    Secret,
    Severity,
    undated_last,
)
from cursorkit.commands.audit.tally import ActionTotals
from cursorkit.format.approvals import Approval
from cursorkit.format.configuration.finding import is_inside_data
from cursorkit.format.configuration.model import (
    Configuration,
    Configured,
    McpServer,
    StoredConfiguration,
)
from cursorkit.format.model import Conversation, Source, State
from cursorkit.format.provenance import provenance_of
from cursorkit.secrets.known import KnownSecrets
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.owners import attribute_blobs
from cursorkit.secrets.scan import SecretSighting
from cursorkit.secrets.survey import SecretSurvey, survey_secrets
from cursorkit.sources.layout import backup_files
from cursorkit.system.native import real_path
from cursorkit.text.jsontext import to_text
from cursorkit.text.wording import count, some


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
    modes_from, modes = permissions.loose_modes(profile, sorted(credential_files))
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
    files = (*readable_databases(profile, in_part=True), *(file for file, _ in chat_files(profile)))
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
