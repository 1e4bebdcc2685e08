"""Gathers the data that the report shows, with file hashes and a list of what was not examined."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.archives.reading import verify_data
from cursorkit.chats.profile import (
    Profile,
    account_name,
    for_each_user,
    open_every_user,
    subject_of,
)
from cursorkit.commands.audit.examine import REDACTED_NOTE, audit_with_secrets, holds_masked_chats
from cursorkit.commands.audit.model import Audit, ModesFrom
from cursorkit.commands.diff.job import diff_profiles
from cursorkit.commands.diff.result import Diff
from cursorkit.commands.doctor.diagnosis import diagnose
from cursorkit.commands.doctor.findings import Diagnosis
from cursorkit.commands.inventory import Inventory, take_inventory
from cursorkit.commands.report.case import Story, stories_of, with_recovered_rows
from cursorkit.commands.timeline import open_event_sources, owner_of_recovered_rows
from cursorkit.errors import UnreadableError, UsageError, explain_os_error
from cursorkit.format.model import Conversation
from cursorkit.format.stores.base import Role
from cursorkit.reporting import Progress, Topic
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import KnownSecrets, survey_secrets
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.manifest import SET_INDEX
from cursorkit.sources.verification import Verification, parse_digest
from cursorkit.system.copying import pending_files
from cursorkit.system.hashing import hash_file
from cursorkit.text.wording import count, first_few

_MAX_PROMPT_LENGTH = 300
_KINDS_WITH_DIGEST = (DataKind.SNAPSHOT, DataKind.ARCHIVE)


@dataclass(frozen=True)
class HashedFile:
    """Records the size and SHA-256 digest of one examined file."""

    path: Path
    bytes: int
    sha256: str


@dataclass(frozen=True)
class ReportOptions:
    """Holds the options of `write_report`, which decide what the report includes."""

    audit: bool
    prompts: bool
    space: bool
    rules: str | os.PathLike[str] | None
    case: str | None
    examiner: str | None
    expect: str | None
    recovered: str | os.PathLike[str] | None
    since_snapshot: str | os.PathLike[str] | None


@dataclass(frozen=True)
class UserReport:
    """Holds everything that the report shows about one user's data.

    Only `prompts` and `audit` are already masked. Pass any other text through `mask` to show it.
    """

    layout: Layout
    inventory: Inventory
    chats: list[Conversation]
    locations: dict[str, str | None]
    """The location of each chat's workspace, by chat id."""
    prompts: dict[str, str] | None
    """The start of each chat's first prompt, by chat id. None unless prompts were asked for."""
    diagnosis: Diagnosis
    audit: Audit | None
    verification: Verification | None
    hashes: list[HashedFile]
    not_examined: list[str]
    secrets: KnownSecrets
    stories: list[Story]
    recovered_from: list[Path]
    """The databases of recovered rows that the audit takes in."""
    changes: Diff | None = None
    """What has changed since the snapshot that was given."""

    @property
    def mask(self) -> Masker:
        """Returns the masker that knows every secret of the case."""
        return self.secrets.mask


@dataclass(frozen=True)
class Report:
    """Holds everything that the HTML page shows, for one user or several."""

    made_at: datetime
    made_by: str | None
    """The account that ran cursorkit, as opposed to the user whose data is examined."""
    case: str | None
    examiner: str | None
    users: list[UserReport]
    packed: HashedFile | None
    """The packed file that the data came from, if it was hashed."""
    expected: str | None
    """The SHA-256 digest that the caller expects the data to have."""
    not_examined: list[str]
    warnings: list[str]
    unreadable: int
    """The number of files that could not be read."""
    unsound: list[str]
    """Says of each snapshot, archive or packed file that is altered or damaged what is wrong."""
    set_digest: str | None
    """The digest that vouches for the snapshots of several users, if the data is such a set."""
    earlier: list[Verification]
    """The results of verifying the snapshots that the data is compared with."""

    @property
    def verifications(self) -> list[Verification]:
        """Returns the verification results of the users whose data is a snapshot or an archive."""
        return [user.verification for user in self.users if user.verification]

    @property
    def is_as_expected(self) -> bool:
        """Returns false if a digest was expected and no manifest or packed file has it."""
        if self.expected is None:
            return True
        if self.packed and self.packed.sha256 == self.expected:
            return True
        if self.set_digest == self.expected:
            return True
        if len(self.users) > 1:  # one user's manifest does not vouch for the others
            return False
        return self.expected in (result.manifest_sha256 for result in self.verifications)

    @property
    def is_verified(self) -> bool | None:
        """Returns whether the data matches its checksums and the expected digest.

        The answer is None if there is nothing to check the data against.
        """
        if self.unsound:
            return False
        if not (self.expected or self.verifications):
            return None
        return self.is_as_expected and all(result.ok for result in self.verifications)


def gather_report(profiles: Sequence[Profile], options: ReportOptions) -> Report:
    """Examines each profile, and collects all that the report shows about them."""
    layout = profiles[0].layout
    expected = None if options.expect is None else parse_digest(options.expect)
    if expected and not _has_single_digest(layout):
        raise UsageError(
            f"{layout.given} has no single digest to compare with --expect. A snapshot, an "
            "archive or a packed file has."
        )
    recovered_for = owner_of_recovered_rows(profiles, options.recovered)
    with ExitStack() as stack:
        snapshots: list[Profile] = []
        if options.since_snapshot is not None:
            opening = open_every_user(options.since_snapshot, progress=profiles[0].progress)
            snapshots = stack.enter_context(opening)

        def gather(profile: Profile) -> UserReport:
            """Gathers one user's part, with the recovered rows and the snapshot that are theirs."""
            own = options if profile is recovered_for else replace(options, recovered=None)
            user = _gather_user(profile, own, also=[*profiles, *snapshots])
            return _with_changes(user, profile, snapshots, len(profiles)) if snapshots else user

        users = [user for _, user in for_each_user(profiles, gather)]
    for snapshot in snapshots:
        snapshot.warnings.rewrite(snapshot.layout.as_given)
        profiles[0].warnings.update(snapshot.warnings)
    verifications = [user.verification for user in users if user.verification]
    recorded_cases = (result.case for result in verifications if result.case)
    recorded_examiners = (result.examiner for result in verifications if result.examiner)
    made_at = datetime.now(UTC)
    made_by = account_name()
    packed = None
    if layout.unpacked and (options.audit or expected):
        hashed = hash_files([layout.given], profiles[0].progress)
        packed = hashed[0] if hashed else None
    warnings = [
        profile.layout.as_given(message)
        for profile in profiles
        for message in profile.warnings.messages
    ]
    unsound = (
        profile.layout.as_given(message)
        for profile in profiles
        for message in profile.warnings.unsound
    )
    return Report(
        made_at=made_at,
        made_by=made_by,
        case=options.case or next(recorded_cases, None),
        examiner=options.examiner or next(recorded_examiners, None),
        users=users,
        packed=packed,
        expected=expected,
        not_examined=list(never_examined(layout, options)) if options.audit else [],
        warnings=list(dict.fromkeys(warnings)),
        unreadable=sum(len(profile.warnings.unreadable) for profile in profiles),
        unsound=list(dict.fromkeys(unsound)),
        set_digest=_digest_of_set(layout),
        earlier=[snapshot.verification for snapshot in snapshots if snapshot.verification],
    )


def _digest_of_set(layout: Layout) -> str | None:
    """Returns the digest of the set of users' snapshots that a snapshot belongs to, if any."""
    index = layout.root.parent / SET_INDEX
    is_in_set = layout.kind is DataKind.SNAPSHOT and index.is_file()
    return hash_file(index) if is_in_set else None


def _with_changes(
    user: UserReport, profile: Profile, snapshots: Sequence[Profile], users: int
) -> UserReport:
    """Returns a user's part with what has changed since that user's snapshot, if there is one."""
    if users > 1 or len(snapshots) > 1:
        name = subject_of(profile).user
        snapshots = [snapshot for snapshot in snapshots if subject_of(snapshot).user == name]
    if len(snapshots) != 1:
        gap = "What has changed: the snapshot has no data that is clearly this user's."
        return replace(user, not_examined=[*user.not_examined, gap])
    with _hide_titles_from_prompts([snapshots[0], profile], enabled=user.prompts is None):
        return replace(user, changes=diff_profiles(snapshots[0], profile))


def _has_single_digest(layout: Layout) -> bool:
    """Returns whether one digest covers the data, as for a snapshot, archive or packed file."""
    if layout.kind in _KINDS_WITH_DIGEST:
        return True
    return layout.given.is_file() and layout.unpacked is not None


def _gather_user(profile: Profile, options: ReportOptions, also: Sequence[Profile]) -> UserReport:
    """Takes the inventory, the diagnosis and, if asked for, the audit of one user's data.

    Secrets are searched for even without an audit, to keep them out of titles and paths.
    """
    with ExitStack() as stack:
        sources = open_event_sources(profile, options.recovered, stack)
        recovered = [source.profile for source in sources[1:]]
        secrets = stack.enter_context(
            survey_secrets(profile, options.rules, also=[*also, *recovered])
        )
        hiding = _hide_titles_from_prompts([profile, *recovered], enabled=not options.prompts)
        stack.enter_context(hiding)
        inventory = take_inventory(profile, space=options.space)
        # These are copies, so their hidden titles stay hidden after this block.
        chats = [replace(chat) for chat in profile.conversations()]
        diagnosis = diagnose(profile)
        prompts = _first_prompts(profile, chats, secrets.mask) if options.prompts else None
        verification = verify_data(profile)
        audit = None
        stories = []
        if options.audit:
            audit = audit_with_secrets(secrets, profile)
            for rows in recovered:
                audit = with_recovered_rows(audit, profile, rows, options.rules)
            stories = stories_of(audit.findings, sources, secrets, with_prompts=options.prompts)
    recovered_from = [rows.layout.root for rows in recovered]
    locations = {chat.id: profile.catalog.display(chat.location) for chat in chats}
    hashes = []
    not_examined = []
    if audit:
        hashes = evidence_hashes(profile, inventory, audit)
        hashes += hash_files(recovered_from, profile.progress)
        not_examined = list(not_examined_for_user(profile, inventory, audit, verification))
    return UserReport(
        layout=profile.layout,
        inventory=inventory,
        chats=chats,
        locations=locations,
        prompts=prompts,
        diagnosis=diagnosis,
        audit=audit,
        verification=verification,
        hashes=hashes,
        not_examined=not_examined,
        secrets=secrets,
        stories=stories,
        recovered_from=recovered_from,
    )


@contextmanager
def _hide_titles_from_prompts(profiles: Sequence[Profile], *, enabled: bool) -> Iterator[None]:
    """Temporarily clears the titles of unnamed chats, since those quote the first prompt."""
    hidden_titles = []
    for chat in (chat for profile in profiles for chat in profile.catalog.conversations.values()):
        for version in (chat, *chat.versions):
            if enabled and not version.is_named:
                hidden_titles.append((version, version.title))
    for version, _ in hidden_titles:
        version.title = None
    try:
        yield
    finally:
        for version, title in hidden_titles:
            version.title = title


def _first_prompts(profile: Profile, chats: list[Conversation], mask: Masker) -> dict[str, str]:
    """Returns the masked start of each chat's first prompt, by chat id."""
    prompts = {}
    for done, chat in enumerate(chats, 1):
        if chat.has_messages:
            for message in profile.messages(chat):
                if message.role == "user" and message.text:
                    prompts[chat.id] = mask.excerpt(message.text, _MAX_PROMPT_LENGTH)
                    break
        profile.progress("Reading prompts", done, len(chats))
    return prompts


def hash_files(paths: Iterable[Path], progress: Progress) -> list[HashedFile]:
    """Computes the SHA-256 digest of each path that is a file, reporting progress in bytes."""
    sizes = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
    total = sum(sizes.values())
    done = 0

    def report_progress(length: int) -> None:
        """Adds the length of a hashed chunk to the progress shown."""
        nonlocal done
        done += length
        progress("Hashing", done, total)

    try:
        return [
            HashedFile(path, size, hash_file(path, report_progress)) for path, size in sizes.items()
        ]
    except OSError as error:
        raise UnreadableError(explain_os_error(error)) from error


def evidence_hashes(profile: Profile, inventory: Inventory, audit: Audit) -> list[HashedFile]:
    """Hashes each database, and each other file that an audit finding cites.

    Live data is not hashed, since it keeps changing.
    """
    layout = profile.layout
    if layout.is_own:
        return []
    paths: list[Path] = []
    for database in inventory.databases:
        paths += [database.path, *pending_files(database.path)]
    paths += [finding.source.file for finding in audit.findings]
    hashes = []
    for path in dict.fromkeys(paths):
        with suppress(UnreadableError):  # the table of databases says why a file is unreadable
            if layout.contains(path):
                hashes += hash_files([path], profile.progress)
    return hashes


def not_examined_for_user(
    profile: Profile, inventory: Inventory, audit: Audit, verification: Verification | None
) -> Iterator[str]:
    """Yields a sentence for each part of one user's data that the audit could not examine.

    The limits that apply to all data come from `never_examined`.
    """
    yield from profile.warnings.unreadable.values()
    yield from profile.warnings.about(Topic.NOT_SEARCHED)
    if holds_masked_chats(profile):
        yield REDACTED_NOTE
    if incomplete := audit.coverage.incomplete_conversations:
        yield f"{count(incomplete, 'chat')} with messages that are lost or can't be read."
    backup_names = [
        database.path.name for database in inventory.databases if database.role is Role.SPARE
    ]
    if backup_names:
        listed = first_few(backup_names, 8)
        yield f"Cursor's spare databases, which can hold deleted chats: {listed}."
    for unknown in inventory.not_understood:
        yield f"Not understood: {unknown.what} ({unknown.count:,})."
    for gap in audit.configuration.not_examined:
        yield f"Configuration, {gap.place}: {gap.reason}."
    uncollected = [
        credential.name
        for credential in audit.credentials
        if not (credential.collected or credential.present)
    ]
    if uncollected:
        yield f"Credentials that were not collected: {', '.join(uncollected)}."
    if audit.coverage.permissions_from in (ModesFrom.NOT_READ, ModesFrom.NOT_COLLECTED):
        yield "Who else on the machine could read the files."
    if verification:
        for omitted_files in (verification.skipped, verification.not_collected):
            for file in omitted_files:
                yield f"Left out at capture, {file.source}: {file.reason}."


def never_examined(layout: Layout, options: ReportOptions) -> Iterator[str]:
    """Yields a sentence for each kind of evidence that no audit of such data covers."""
    if options.recovered is None:
        yield "Deleted rows, in free pages and write-ahead logs."
    else:
        yield "Deleted rows that `recover` set aside or could not find, and other users'."
    yield "What only Cursor's servers hold, such as the work of cloud agents."
    yield "The system's own records, such as shell history and network logs."
    if layout.is_evidence and layout.kind is DataKind.PROFILE:
        yield "Files that were not collected. One that is absent here may have been on the machine."
