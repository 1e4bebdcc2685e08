"""Gathers what the report shows, and what it says of the evidence itself."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.archives.reading import verify_data
from cursorkit.chats.profile import Profile, account_name, for_each_user
from cursorkit.commands.audit.examine import audit_with
from cursorkit.commands.audit.model import Audit, ModesFrom
from cursorkit.commands.doctor.diagnosis import diagnose
from cursorkit.commands.doctor.findings import Diagnosis
from cursorkit.commands.inventory import Inventory, take_inventory
from cursorkit.errors import UnreadableError, UsageError, explain_os_error
from cursorkit.format.configuration.finding import is_inside_data
from cursorkit.format.model import Conversation
from cursorkit.format.stores.base import Role
from cursorkit.reporting import Progress, Topic
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.verification import Verification, parse_digest
from cursorkit.system.copying import pending_files
from cursorkit.system.hashing import hash_file
from cursorkit.text.wording import count, some


@dataclass(frozen=True)
class HashedFile:
    path: Path
    bytes: int
    sha256: str


def hash_files(paths: Iterable[Path], progress: Progress) -> list[HashedFile]:
    sizes = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
    total, done = sum(sizes.values()), 0

    def advance(length: int) -> None:
        nonlocal done
        progress("Hashing", done := done + length, total)

    try:
        return [HashedFile(path, size, hash_file(path, advance)) for path, size in sizes.items()]
    except OSError as error:
        raise UnreadableError(explain_os_error(error)) from error


def evidence_hashes(profile: Profile, inventory: Inventory, audit: Audit) -> list[HashedFile]:
    """Of each database, and each other file that a finding cites. Live data has none to keep."""
    layout, found = profile.layout, []
    databases = (p for each in inventory.databases for p in (each.path, *pending_files(each.path)))
    cited = (each.source.file for each in audit.findings)
    for path in () if layout.is_own else dict.fromkeys((*databases, *cited)):
        with suppress(UnreadableError):  # the table of databases says why
            found += hash_files([path], profile.progress) if is_inside_data(layout, path) else []
    return found


def not_examined(
    profile: Profile, inventory: Inventory, audit: Audit, verification: Verification | None
) -> Iterator[str]:
    """Of one user. What holds for all data is in `always_not_examined`."""
    yield from profile.warnings.unreadable.values()
    yield from profile.warnings.about(Topic.NOT_SEARCHED)
    if lost := audit.coverage.incomplete_conversations:
        yield f"{count(lost, 'chat')} with messages that are lost or can't be read."
    if spares := [each.path.name for each in inventory.databases if each.role is Role.SPARE]:
        yield f"Cursor's spare databases, which can hold deleted chats: {some(spares, 8)}."
    for unknown in inventory.not_understood:
        yield f"Not understood: {unknown.what} ({unknown.count:,})."
    for gap in audit.configuration.not_examined:
        yield f"Configuration, {gap.place}: {gap.reason}."
    if absent := [each.name for each in audit.credentials if not (each.collected or each.present)]:
        yield f"Credentials that were not collected: {', '.join(absent)}."
    if audit.coverage.permissions_from in (ModesFrom.NOT_READ, ModesFrom.NOT_COLLECTED):
        yield "Who else on the machine could read the files."
    for left_out in (verification.skipped, verification.not_collected) if verification else ():
        yield from (f"Left out at capture, {each.source}: {each.reason}." for each in left_out)


def always_not_examined(layout: Layout) -> Iterator[str]:
    yield "Deleted rows, in free pages and write-ahead logs."
    yield "What only Cursor's servers hold, such as the work of cloud agents."
    yield "The system's own records, such as shell history and network logs."
    if layout.is_evidence and layout.kind is DataKind.PROFILE:
        yield "Files that were not collected. One that is absent here may have been on the machine."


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
        packed=next(iter(hash_files(packed, first.progress)), None),
        expected=expected,
        not_examined=list(always_not_examined(first.layout)) if options.audit else [],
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
        hashes=evidence_hashes(profile, inventory, audit) if audit else [],
        not_examined=list(not_examined(profile, inventory, audit, verification)) if audit else [],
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
        messages = profile.messages(chat) if chat.has_messages else ()
        if text := next((m.text for m in messages if m.role == "user" and m.text), None):
            found[chat.id] = mask.excerpt(text, _LONGEST_PROMPT)
        profile.progress("Reading prompts", done, len(chats))
    return found
