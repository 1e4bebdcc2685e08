"""Gathers what the report shows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from cursorkit.archives.integrity import verify_data
from cursorkit.chats.profile import Profile
from cursorkit.chats.users import account_name, for_each_user
from cursorkit.commands.audit.examine import audit_with
from cursorkit.commands.audit.model import Audit
from cursorkit.commands.doctor.diagnosis import diagnose
from cursorkit.commands.doctor.findings import Diagnosis
from cursorkit.commands.inventory import Inventory, take_inventory
from cursorkit.commands.report import custody
from cursorkit.commands.report.custody import HashedFile
from cursorkit.errors import UsageError
from cursorkit.format.model import Conversation
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.verification import Verification, parse_digest

_LONGEST_PROMPT = 300
_WITH_DIGEST = (DataKind.SNAPSHOT, DataKind.ARCHIVE)


@dataclass(frozen=True)
class ReportOptions:
    audit: bool
    prompts: bool
    space: bool
    rules: str | os.PathLike[str] | None
    case: str | None
    examiner: str | None
    expect: str | None


@dataclass(frozen=True)
class UserReport:
    """Except in `prompts` and `audit`, texts have yet to pass `mask`."""

    layout: Layout
    inventory: Inventory
    chats: list[Conversation]
    locations: dict[str, str | None]
    """By chat id."""
    prompts: dict[str, str] | None
    diagnosis: Diagnosis
    audit: Audit | None
    verification: Verification | None
    hashes: list[HashedFile]
    not_examined: list[str]
    mask: Masker


@dataclass(frozen=True)
class Report:
    """What the page shows."""

    made_at: datetime
    made_by: str | None
    """The account that ran cursorkit, which is not the subject."""
    case: str | None
    examiner: str | None
    users: list[UserReport]
    packed: HashedFile | None
    expected: str | None
    not_examined: list[str]
    warnings: list[str]
    unreadable: int

    @property
    def verifications(self) -> list[Verification]:
        return [each.verification for each in self.users if each.verification]

    @property
    def is_as_expected(self) -> bool:
        digests = (each.manifest_sha256 for each in self.verifications)
        return self.expected in (None, self.packed and self.packed.sha256, *digests)

    @property
    def is_verified(self) -> bool | None:
        """None if there was nothing to check it against."""
        if not (self.expected or self.verifications):
            return None
        return self.is_as_expected and all(each.ok for each in self.verifications)


def gather_report(profiles: Sequence[Profile], options: ReportOptions) -> Report:
    first = profiles[0]
    expected = None if options.expect is None else parse_digest(options.expect)
    if expected and not (
        first.layout.kind in _WITH_DIGEST
        or (first.layout.given.is_file() and first.layout.unpacked)
    ):
        raise UsageError(
            f"{first.layout.given} has no single digest to compare with --expect. A snapshot, an "
            "archive or a packed file has."
        )
    users = [each for _, each in for_each_user(profiles, lambda each: _of_user(each, options))]
    kept = [each.verification for each in users if each.verification]
    packed = [first.layout.given] if first.layout.unpacked and (options.audit or expected) else []
    warnings = (p.layout.as_given(each) for p in profiles for each in p.warnings.messages)
    return Report(
        made_at=datetime.now(UTC),
        made_by=account_name(),
        case=options.case or next((each.case for each in kept if each.case), None),
        examiner=options.examiner or next((each.examiner for each in kept if each.examiner), None),
        users=users,
        packed=next(iter(custody.hash_files(packed, first.progress)), None),
        expected=expected,
        not_examined=list(custody.always_not_examined(first.layout)) if options.audit else [],
        warnings=list(dict.fromkeys(warnings)),
        unreadable=sum(len(each.warnings.unreadable) for each in profiles),
    )


def _of_user(profile: Profile, options: ReportOptions) -> UserReport:
    """Secrets are looked for even without an audit, to keep them out of titles and paths."""
    with (
        survey_secrets(profile, options.rules) as survey,
        _without_derived_titles(profile, unless=options.prompts),
    ):
        inventory = take_inventory(profile, space=options.space)
        chats = list(map(replace, profile.conversations()))
        diagnosis = diagnose(profile)
        prompts = _first_prompts(profile, chats, survey.mask) if options.prompts else None
        audit = audit_with(survey, profile) if options.audit else None
        verification = audit.verification if audit else verify_data(profile)
    return UserReport(
        layout=profile.layout,
        inventory=inventory,
        chats=chats,
        locations={chat.id: profile.catalog.display(chat.location) for chat in chats},
        prompts=prompts,
        diagnosis=diagnosis,
        audit=audit,
        verification=verification,
        hashes=custody.evidence_hashes(profile, inventory, audit) if audit else [],
        not_examined=list(custody.not_examined(profile, inventory, audit, verification))
        if audit
        else [],
        mask=survey.mask,
    )


@contextmanager
def _without_derived_titles(profile: Profile, *, unless: bool) -> Iterator[None]:
    """They quote prompts."""
    chats = (v for chat in profile.catalog.conversations.values() for v in (chat, *chat.versions))
    titles = [(chat, chat.title) for chat in chats if not (chat.is_named or unless)]
    for chat, _ in titles:
        chat.title = None
    try:
        yield
    finally:
        for chat, title in titles:
            chat.title = title


def _first_prompts(profile: Profile, chats: list[Conversation], mask: Masker) -> dict[str, str]:
    found = {}
    for done, chat in enumerate(chats, 1):
        messages = profile.messages(chat) if chat.messages else ()
        if text := next((m.text for m in messages if m.role == "user" and m.text), None):
            found[chat.id] = mask.excerpt(text, _LONGEST_PROMPT)
        profile.progress("Reading prompts", done, len(chats))
    return found
