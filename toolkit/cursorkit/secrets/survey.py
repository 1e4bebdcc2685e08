"""Collects every secret in a profile, so that a command can keep them all out of its result."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import unquote_to_bytes

from cursorkit.chats.configuration import read_configuration
from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, UnreadableError
from cursorkit.format.configuration.credentials import (
    StoredCredentials,
    distinctive_secrets,
    named_secrets,
    read_credentials,
    without_secrets,
)
from cursorkit.format.configuration.model import Configuration, StoredConfiguration
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.model import Source
from cursorkit.secrets.decodings import unescaped
from cursorkit.secrets.gitleaks import read_gitleaks
from cursorkit.secrets.leaks import LeakCheck
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.matching import Hit, UserRules, find_hits
from cursorkit.secrets.plausible import is_base64_login
from cursorkit.secrets.redaction import Redactor
from cursorkit.secrets.rules import lacks_re2
from cursorkit.secrets.scan import SecretScanner, SecretSighting
from cursorkit.sources.layout import Layout
from cursorkit.text.jsontext import Json, dumps, to_bytes, to_text
from cursorkit.text.protobuf import decode_base64

Rules = str | os.PathLike[str] | None
"""The path of a gitleaks configuration, whose rules are used beside the built-in ones."""

# A shorter secret that stands bare in a request is more likely a word than a leak.
_MIN_LENGTH_WHEN_BARE = 8
_PRINTABLE_PASSWORD = re.compile(rb"[ -~]{8,}")
_SECRET_MEMBER_NAME = re.compile(
    r"(?i)(?:pass(?:word|wd|phrase)|secret|(?:api|access|private|secret)[_-]?key|authorization|"
    r"cookie|(?:^|auth|access|api|refresh|session)[_-]?token)$"
)


@dataclass
class SecretValues:
    """Holds the secrets that are known, without the places where they were found."""

    hits: dict[bytes, Hit] = field(default_factory=dict)
    """The secrets that are worth an alarm, by their value."""
    others: set[bytes] = field(default_factory=set)
    """What is masked without an alarm, such as the account's email address."""

    def update(self, other: "SecretValues") -> None:
        """Adds the secrets of `other`. A secret that is known already keeps its kind."""
        self.hits = other.hits | self.hits
        self.others |= other.others


@dataclass(frozen=True)
class SecretSurvey:
    """Holds the secrets that were found in one profile, and where they stand."""

    sightings: list[SecretSighting]
    """The secrets in rows and in the files of chats."""
    configured: list[SecretSighting]
    """The secrets in the agent's configuration."""
    configuration: StoredConfiguration
    credentials: StoredCredentials
    rows: int
    """The number of database rows that were searched."""
    files: int
    """The number of files that were searched."""
    values: SecretValues


class KnownSecrets:
    """Finds and masks known secrets, even where they stand bare or are encoded."""

    def __init__(
        self, values: SecretValues, user_rules: UserRules | None, survey: SecretSurvey
    ) -> None:
        self.survey = survey
        """Where the secrets stand in the profile that is examined."""
        self.hits = values.hits
        self.user_rules = user_rules
        self.mask = Masker({*values.hits, *values.others}, user_rules)

    @cached_property
    def leaks(self) -> LeakCheck:
        """Returns the check that masked output must pass."""
        return LeakCheck(self.hits.values())

    def within(self, text: str) -> list[Hit]:
        """Returns the distinct secrets in a text: what the rules find, and the known ones."""
        if self.mask(text) == text:
            return []
        hits = list(find_hits(to_bytes(text), self.user_rules))
        for value in self.mask.known_in(text):
            if value in self.hits and len(value) >= _MIN_LENGTH_WHEN_BARE:
                hits.append(self.hits[value])
        return list({hit.fingerprint: hit for hit in hits}.values())

    def within_value(self, value: Json) -> list[Hit]:
        """Returns the distinct secrets in all the strings of a JSON value."""
        texts = texts_in(to_bytes(dumps(value)), TextPlace(), ())
        hits = (hit for _, text in texts for hit in self.within(to_text(text)))
        return list({hit.fingerprint: hit for hit in hits}.values())

    def spelled(self, arguments: Json) -> str | None:
        """Formats a tool call's arguments as JSON with the secrets masked.

        A string under a name such as `password` is hidden whatever it looks like.
        """
        if not arguments:
            return None
        try:
            redacted = Redactor(self.mask)(arguments)
            masked = _hide_secret_members(redacted)
        except RecursionError:
            return HIDDEN
        return self.mask(masked if isinstance(masked, str) else dumps(masked))


def masked_configuration(configuration: Configuration, mask: Masker) -> Configuration:
    """Returns a copy of a configuration with its secrets and MCP servers' values hidden."""
    # The rules run first, since they would not recognise a token that is partly hidden.
    masked = Redactor(mask)(configuration)
    return replace(masked, mcp_servers=list(map(without_secrets, masked.mcp_servers)))


def configuration_masker(*configurations: StoredConfiguration) -> Masker:
    """Returns a masker that knows the secrets in some configurations, and reads no chat."""
    known = set()
    for stored in configurations:
        known |= _server_values(stored)
        known.update(sighting.hit.value for sighting in _sightings_in_configuration(stored, None))
    return Masker(known)


def _server_values(stored: StoredConfiguration) -> set[bytes]:
    """Returns the values in MCP servers' settings that are masked wherever they stand."""
    servers = stored.configuration.mcp_servers
    return {value for server in servers for value in distinctive_secrets(server)}


@contextmanager
def survey_secrets(
    profile: Profile, rules: Rules = None, *, also: Iterable[Profile] = ()
) -> Iterator[KnownSecrets]:
    """Gives a `with` block the secrets of a profile, of its neighbours and of the `also` profiles.

    Neighbours are the other users on the same disk or in the same collection. From here on the
    profiles' warnings are masked, and so is the message of a `CursorkitError` in the block.
    """
    profiles = list(dict.fromkeys([profile, *also]))
    for member in profiles:
        member.expect_full_scan()
    user_rules = None if rules is None else read_gitleaks(rules, profile.warnings)
    mask = Masker((), user_rules)
    if lacks_re2():
        profile.warnings.add("google-re2 is not installed, so looking for secrets is slow.")
    try:
        survey = _search(profile, user_rules)
        values = SecretValues()
        values.update(survey.values)
        for member in profiles:
            for layout in member.collection.layouts:
                values.update(_values_in(layout, member, user_rules))
        known = KnownSecrets(values, user_rules, survey)
        mask = known.mask
        yield known
    except CursorkitError as error:
        error.args = (mask(str(error)),)
        raise
    finally:
        for member in profiles:
            member.warnings.mask_with(mask)


def _values_in(layout: Layout, member: Profile, user_rules: UserRules | None) -> SecretValues:
    """Returns the secrets of one user of a profile's collection. Each user is searched once.

    Data that can't be read gives none, and whoever examines that data reports it.
    """
    found = member.collection.secrets
    if (layout.root, user_rules) not in found:
        with suppress(UnreadableError), ExitStack() as stack:
            user = member
            if layout != member.layout:
                user = stack.enter_context(member.open_beside(layout))
            found[layout.root, user_rules] = _search(user, user_rules).values
    values: SecretValues = found.setdefault((layout.root, user_rules), SecretValues())
    return values


def _search(profile: Profile, user_rules: UserRules | None) -> SecretSurvey:
    """Searches a profile's rows, files, credentials and configuration for secrets."""
    scanner = SecretScanner(profile, user_rules)
    scanner.scan()
    credentials = read_credentials(
        profile.layout, profile.catalog.databases, profile.reader.open, profile.warnings
    )
    stored = read_configuration(profile)
    configured = _sightings_in_configuration(stored, user_rules)
    server_values = _server_values(stored)
    # The account's email address is masked with the login, but sending it leaks no secret.
    hits = {
        value: Hit("cursor-credential", value)
        for value in credentials.values - server_values
        if b"@" not in value
    }
    hits |= scanner.hits
    hits.update((sighting.hit.value, sighting.hit) for sighting in configured)
    for hit in list(hits.values()):
        for password in _passwords_encoded_in(hit.value):
            hits.setdefault(password, hit._replace(value=password))
    values = SecretValues(hits, credentials.values | server_values)
    profile.collection.secrets[profile.layout.root, user_rules] = values
    return SecretSurvey(
        scanner.sightings, configured, stored, credentials, scanner.rows, scanner.files, values
    )


def _passwords_encoded_in(secret: bytes) -> Iterator[bytes]:
    """Yields what a secret reads as, if it is escaped, percent-encoded or in base64."""
    yield unescaped(secret)
    if b"%" in secret:
        yield unquote_to_bytes(secret)
    if is_base64_login(secret):
        yield decode_base64(secret).partition(b":")[2]
    decoded = decode_base64(secret, strict=True).rstrip(b"\n")
    if _PRINTABLE_PASSWORD.fullmatch(decoded):
        yield decoded


def _hide_secret_members(value: Json) -> Json:
    """Copies a JSON value, hiding each string that stands under a name such as `password`."""
    if isinstance(value, dict):
        members: dict[str, Json] = {}
        for name, member in value.items():
            if isinstance(member, str) and _SECRET_MEMBER_NAME.search(name):
                members[name] = HIDDEN
            else:
                members[name] = _hide_secret_members(member)
        return members
    if isinstance(value, list):
        return list(map(_hide_secret_members, value))
    return value


def _sightings_in_configuration(
    stored: StoredConfiguration, rules: UserRules | None
) -> list[SecretSighting]:
    """Returns the secrets in a configuration's MCP servers and file texts, once for each source."""
    sightings: dict[tuple[Source, bytes], SecretSighting] = {}

    def scan_text(source: Source, member: str | None, text: str) -> None:
        """Adds a sighting for each secret in one text that is new for that source."""
        for hit in find_hits(to_bytes(text), rules):
            sighting = SecretSighting(hit, source, member, None, None, None)
            sightings.setdefault((source, hit.identity), sighting)

    for server in stored.configuration.mcp_servers:
        for member, value in named_secrets(server):
            # Written as an assignment, so that the rules judge whether the value is a real secret.
            scan_text(server.source, member, f'SECRET="{value}"')
        scan_text(server.source, server.name, server.target)
    for source, text in stored.texts.items():
        scan_text(source, None, text)
    return list(sightings.values())
