"""Runs an audit."""

from collections.abc import Mapping
from dataclasses import replace

from cursorkit.chats.activity import read_actions
from cursorkit.chats.filter import EVERY_CHAT, ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.commands.audit import permissions
from cursorkit.commands.audit.model import Audit, Coverage, Secret
from cursorkit.commands.audit.tally import ActionTotals, undated_last
from cursorkit.format.model import Conversation, State
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.owners import attribute_blobs
from cursorkit.secrets.scan import SecretSighting
from cursorkit.secrets.survey import SecretSurvey, survey_secrets
from cursorkit.sources.layout import backup_files
from cursorkit.text.jsontext import to_text
from cursorkit.text.wording import some


def audit_profile(
    profile: Profile, chosen: ChatFilter = EVERY_CHAT, *, reveal: bool = False
) -> Audit:
    """Report credentials, secrets in chats, and what the agent did.

    `reveal` fills in each secret's `value`. Cursor's own credentials are never revealed.
    """
    with survey_secrets(profile) as survey:
        return audit_with(survey, profile, chosen, reveal=reveal)


def audit_with(
    survey: SecretSurvey, profile: Profile, chosen: ChatFilter = EVERY_CHAT, *, reveal: bool = False
) -> Audit:
    mask, chats = survey.mask, chosen.select_for_events(profile.catalog)
    attribute_blobs(profile, survey.sightings)
    secrets = [
        _secret(each, chats, mask, reveal)
        for each in survey.sightings
        if (not chosen.names_chats or each.chat_id in chats) and chosen.includes(each.time)
    ]
    tally = ActionTotals(profile.catalog, mask)
    for action in read_actions(profile, chats):
        if chosen.includes(action.time):
            tally.add(action)
    _note_unsearched(profile)
    if chosen.chats:
        profile.warnings.drop_other_chats(chats)
    incomplete = sum(
        chat.state is State.DAMAGED
        or chat.gaps > 0
        or chat.listed_messages > profile.catalog.quick_count(chat)
        for chat in chats.values()
    )
    return Audit(
        data=mask.path(profile.layout.data_directory),
        coverage=Coverage(len(chats), survey.rows, survey.files, permissions.CAN_CHECK, incomplete),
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
        permissions=[
            replace(each, path=mask.path(each.path))
            for each in permissions.loose_modes(profile, survey.credentials.files)
        ],
    )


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
