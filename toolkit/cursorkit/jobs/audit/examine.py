"""Runs an audit."""

from collections.abc import Mapping
from dataclasses import replace

from cursorkit.history.model import Conversation
from cursorkit.jobs.activity.reading import read_actions
from cursorkit.jobs.activity.scope import EVERYTHING, Scope
from cursorkit.jobs.audit import permissions
from cursorkit.jobs.audit.model import Audit, Coverage, Secret
from cursorkit.jobs.audit.tally import Tally, undated_last
from cursorkit.jobs.secrets.masking import Masker
from cursorkit.jobs.secrets.owners import attribute_blobs
from cursorkit.jobs.secrets.scan import Sighting
from cursorkit.jobs.secrets.survey import Survey, survey_secrets
from cursorkit.jsontext import to_text
from cursorkit.profile import Profile
from cursorkit.storage.layout import spare_copies
from cursorkit.wording import some


def audit(profile: Profile, scope: Scope = EVERYTHING, *, reveal: bool = False) -> Audit:
    """`reveal` fills in each secret's `value`. Cursor's own credentials are never revealed."""
    with survey_secrets(profile) as survey:
        return audit_with(survey, profile, scope, reveal=reveal)


def audit_with(
    survey: Survey, profile: Profile, scope: Scope = EVERYTHING, *, reveal: bool = False
) -> Audit:
    mask, chats = survey.mask, scope.chats(profile.catalog)
    attribute_blobs(profile, survey.sightings)
    secrets = [
        _secret(each, chats, mask, reveal)
        for each in survey.sightings
        if (scope.has_every_chat or each.chat_id in chats) and scope.includes(each.time)
    ]
    tally = Tally(profile.catalog, mask)
    for action in read_actions(profile, chats):
        if scope.includes(action.time):
            tally.add(action)
    _note_unsearched(profile)
    return Audit(
        data=mask.path(profile.layout.data_directory),
        coverage=Coverage(len(chats), survey.rows, survey.files, permissions.CAN_CHECK),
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
    sighting: Sighting, chats: Mapping[str, Conversation], mask: Masker, reveal: bool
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
    if profile.layout.user_directory and database and (spares := spare_copies(database)):
        profile.warnings.add(
            f"Not searched: {some(path.name for path in spares)}, in {database.parent}. Such a "
            "file can hold secrets of deleted chats. Give it to --data to audit it."
        )
