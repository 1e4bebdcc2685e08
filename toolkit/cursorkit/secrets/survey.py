"""Collects every secret in a profile, so that a command can keep them all out of its result."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import quote_from_bytes

from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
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
from cursorkit.secrets.gitleaks import read_gitleaks
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.matching import Hit, UserRules, find_hits
from cursorkit.secrets.redaction import Redactor
from cursorkit.secrets.rules import lacks_re2
from cursorkit.secrets.scan import SecretScanner, SecretSighting
from cursorkit.text.jsontext import Json, dumps, to_bytes, to_text

_MIN_SUBSTRING_LENGTH = 8
_MIN_LENGTH_TO_ENCODE = 12
_SECRET_MEMBER_NAME = re.compile(
    r"(?i)(?:pass(?:word|wd|phrase)|secret|(?:api|access|private|secret)[_-]?key|authorization|"
    r"cookie|(?:^|auth|access|api|refresh|session)[_-]?token)$"
)


@dataclass(frozen=True)
class SecretSurvey:
    """Holds the secrets that were found in a profile, and a masker that hides them all."""

    sightings: list[SecretSighting]
    credentials: StoredCredentials
    mask: Masker
    rows: int
    """The number of database rows that were searched."""
    files: int
    """The number of files that were searched."""
    user_rules: UserRules | None = None
    """The user's gitleaks rules that the search used, to pass on to `find_hits`."""


@contextmanager
def survey_secrets(
    profile: Profile, rules: str | os.PathLike[str] | None = None
) -> Iterator[SecretSurvey]:
    """Searches a whole profile for secrets, and gives the result to a `with` block.

    When the block ends, the profile's warnings and the message of any `CursorkitError` are masked
    as well. `rules` is a gitleaks configuration, whose rules are used beside the built-in ones.
    """
    user_rules = None if rules is None else read_gitleaks(rules, profile.warnings)
    mask = Masker((), user_rules)
    if lacks_re2():
        profile.warnings.add("google-re2 is not installed, so looking for secrets is slow.")
    try:
        scanner = SecretScanner(profile, user_rules)
        scanner.scan()
        credentials = read_credentials(
            profile.layout, profile.catalog.databases, profile.reader.open, profile.warnings
        )
        sighted_values = {sighting.hit.value for sighting in scanner.sightings}
        mask = Masker(sighted_values | credentials.values, user_rules)
        yield SecretSurvey(
            scanner.sightings, credentials, mask, scanner.rows, scanner.files, user_rules
        )
    except CursorkitError as error:
        error.args = (mask(str(error)),)
        raise
    finally:
        profile.warnings.rewrite(mask)


class KnownSecrets:
    """Finds and masks the secrets known from surveys and configurations, even when encoded.

    `configured` lists the sightings in the configurations, and `mask` hides every known value.
    """

    def __init__(
        self, surveys: Sequence[SecretSurvey], configurations: Sequence[StoredConfiguration]
    ) -> None:
        self._user_rules = surveys[0].user_rules if surveys else None
        self.configured = [
            sighting
            for stored in configurations
            for sighting in _sightings_in_configuration(stored, self._user_rules)
        ]
        servers = (
            server for stored in configurations for server in stored.configuration.mcp_servers
        )
        server_values = {value for server in servers for value in distinctive_secrets(server)}
        credential_values = {value for survey in surveys for value in survey.credentials.values}
        surveyed = [sighting for survey in surveys for sighting in survey.sightings]
        # The account's email address is masked with the login, but sending it leaks no secret.
        hits = {
            value: Hit("cursor-credential", value)
            for value in credential_values - server_values
            if b"@" not in value
        }
        for sighting in (*surveyed, *self.configured):
            hits[sighting.hit.value] = sighting.hit
        self._hits_by_encoding = {
            encoded: hit for value, hit in hits.items() for encoded in _encodings_of(value)
        }
        known_values = {*self._hits_by_encoding, *credential_values, *server_values}
        self.mask = Masker(known_values, self._user_rules)

    def within(self, text: str) -> list[Hit]:
        """Returns the distinct secrets in a text.

        These are what the rules find, and each known secret that the text holds as it is or in
        percent-encoding, base64 or hex.
        """
        if self.mask(text) == text:
            return []
        data = to_bytes(text)
        known_hits = (
            hit
            for encoded, hit in self._hits_by_encoding.items()
            if len(encoded) >= _MIN_SUBSTRING_LENGTH and encoded in data
        )
        hits = (*find_hits(data, self._user_rules), *known_hits)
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

    def masked(self, configuration: Configuration) -> Configuration:
        """Returns a copy of a configuration with its secrets and MCP servers' values hidden."""
        # The rules run first, since they would not recognise a token that is partly hidden.
        masked = Redactor(self.mask)(configuration)
        return replace(masked, mcp_servers=list(map(without_secrets, masked.mcp_servers)))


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


def _encodings_of(value: bytes) -> Iterator[bytes]:
    """Yields a secret as it is and percent-encoded, and a long one in hex and base64 too."""
    yield value
    yield quote_from_bytes(value, safe="").encode()
    if len(value) >= _MIN_LENGTH_TO_ENCODE:
        yield value.hex().encode()
        yield base64.b64encode(value)
        for start in range(3):  # inside a longer text, base64 depends on where the value begins
            end = len(value) - (len(value) - start) % 3  # whole groups of three bytes
            yield base64.b64encode(value[start:end])


def _sightings_in_configuration(
    stored: StoredConfiguration, rules: UserRules | None
) -> Iterable[SecretSighting]:
    """Returns the secrets in a configuration's MCP servers and file texts, once for each source."""
    sightings: dict[tuple[Source, str], SecretSighting] = {}

    def scan_text(source: Source, member: str | None, text: str) -> None:
        """Adds a sighting for each secret in one text that is new for that source."""
        for hit in find_hits(to_bytes(text), rules):
            sighting = SecretSighting(hit, source, member, None, None, None)
            sightings.setdefault((source, hit.fingerprint), sighting)

    for server in stored.configuration.mcp_servers:
        for member, value in named_secrets(server):
            # Written as an assignment, so that the rules judge whether the value is a real secret.
            scan_text(server.source, member, f'SECRET="{value}"')
        scan_text(server.source, server.name, server.target)
    for source, text in stored.texts.items():
        scan_text(source, None, text)
    return sightings.values()
