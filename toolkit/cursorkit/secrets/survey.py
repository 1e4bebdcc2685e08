"""Learns every secret in a profile, so that a command can keep them all out of its result."""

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
    distinctive_literals,
    named_literals,
    read_credentials,
    without_literals,
)
from cursorkit.format.configuration.model import Configuration, StoredConfiguration
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.model import Source
from cursorkit.secrets.gitleaks import read_gitleaks
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.matching import Hit, UserRules, find_hits
from cursorkit.secrets.redaction import Redactor
from cursorkit.secrets.rules import is_slow
from cursorkit.secrets.scan import SecretScanner, SecretSighting
from cursorkit.text.jsontext import Json, dumps, to_bytes, to_text


@dataclass(frozen=True)
class SecretSurvey:
    sightings: list[SecretSighting]
    credentials: StoredCredentials
    mask: Masker
    rows: int
    files: int
    user_rules: UserRules | None = None
    """To give to `find_hits`."""


@contextmanager
def survey_secrets(
    profile: Profile, rules: str | os.PathLike[str] | None = None
) -> Iterator[SecretSurvey]:
    """On the way out, the profile's warnings and any error's message are masked as well.

    `rules` is a gitleaks configuration, whose rules are used beside ours.
    """
    user_rules = None if rules is None else read_gitleaks(rules, profile.warnings)
    mask = Masker((), user_rules)
    if is_slow():
        profile.warnings.add("google-re2 is not installed, so looking for secrets is slow.")
    try:
        scanner = SecretScanner(profile, user_rules)
        scanner.scan()
        credentials = read_credentials(
            profile.layout, profile.catalog.databases, profile.reader.open, profile.warnings
        )
        mask = Masker(
            {each.hit.value for each in scanner.sightings} | credentials.values, user_rules
        )
        yield SecretSurvey(
            scanner.sightings, credentials, mask, scanner.rows, scanner.files, user_rules
        )
    except CursorkitError as error:
        error.args = (mask(str(error)),)
        raise
    finally:
        profile.warnings.rewrite(mask)


_SHORTEST_BARE = 8
_SHORTEST_ENCODED = 12
_NAMED = re.compile(
    r"(?i)(?:pass(?:word|wd|phrase)|secret|(?:api|access|private|secret)[_-]?key|authorization|"
    r"cookie|(?:^|auth|access|api|refresh|session)[_-]?token)$"
)


class KnownSecrets:
    def __init__(
        self, surveys: Sequence[SecretSurvey], configurations: Sequence[StoredConfiguration]
    ) -> None:
        self._rules = rules = surveys[0].user_rules if surveys else None
        self.configured = [s for stored in configurations for s in _sightings(stored, rules)]
        servers = (each for stored in configurations for each in stored.configuration.mcp_servers)
        named = {value for server in servers for value in distinctive_literals(server)}
        own = {value for survey in surveys for value in survey.credentials.values}
        seen = [*(each for survey in surveys for each in survey.sightings), *self.configured]
        # The account's address is masked with the login, and is no secret to send.
        hits = {v: Hit("cursor-credential", v) for v in own - named if b"@" not in v}
        hits |= {each.hit.value: each.hit for each in seen}
        self._hits = {spelling: hit for v, hit in hits.items() for spelling in _spellings(v)}
        self.mask = Masker({*self._hits, *own, *named}, rules)

    def within(self, text: str) -> list[Hit]:
        """Those that a text holds, as they are or in percent-encoding, base64 or hex."""
        if self.mask(text) == text:
            return []
        data = to_bytes(text)
        bare = (h for each, h in self._hits.items() if len(each) >= _SHORTEST_BARE and each in data)
        return list(
            {hit.fingerprint: hit for hit in (*find_hits(data, self._rules), *bare)}.values()
        )

    def within_value(self, value: Json) -> list[Hit]:
        """In any string of a JSON value."""
        texts = texts_in(to_bytes(dumps(value)), TextPlace(), ())
        hits = (hit for _, text in texts for hit in self.within(to_text(text)))
        return list({hit.fingerprint: hit for hit in hits}.values())

    def spelled(self, arguments: Json) -> str | None:
        """A call's arguments as masked JSON. A password is hidden for its name alone."""
        if not arguments:
            return None
        try:
            masked = _without_named(Redactor(self.mask)(arguments))
        except RecursionError:
            return HIDDEN
        return self.mask(masked if isinstance(masked, str) else dumps(masked))

    def masked(self, configuration: Configuration) -> Configuration:
        # Masked whole first, since a rule would not know what is left of a token.
        masked = Redactor(self.mask)(configuration)
        return replace(masked, mcp_servers=list(map(without_literals, masked.mcp_servers)))


def _without_named(value: Json) -> Json:
    if isinstance(value, dict):
        return {
            name: HIDDEN if isinstance(each, str) and _NAMED.search(name) else _without_named(each)
            for name, each in value.items()
        }
    return list(map(_without_named, value)) if isinstance(value, list) else value


def _spellings(value: bytes) -> Iterator[bytes]:
    yield value
    yield quote_from_bytes(value, safe="").encode()
    if len(value) >= _SHORTEST_ENCODED:
        yield value.hex().encode()
        yield base64.b64encode(value)
        for start in range(3):  # inside a longer text, base64 depends on where the value begins
            yield base64.b64encode(value[start : len(value) - (len(value) - start) % 3])


def _sightings(stored: StoredConfiguration, rules: UserRules | None) -> Iterable[SecretSighting]:
    found: dict[tuple[Source, str], SecretSighting] = {}

    def note(source: Source, member: str | None, text: str) -> None:
        for hit in find_hits(to_bytes(text), rules):
            sighting = SecretSighting(hit, source, member, None, None, None)
            found.setdefault((source, hit.fingerprint), sighting)

    for server in stored.configuration.mcp_servers:
        for member, value in named_literals(server):
            note(server.source, member, f'SECRET="{value}"')  # the rules judge if it is real
        note(server.source, server.name, server.target)
    for source, text in stored.texts.items():
        note(source, None, text)
    return found.values()
