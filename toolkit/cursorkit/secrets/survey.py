"""Learns every secret in a profile, so that a job can keep them all out of its result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
from cursorkit.format.stored_credentials import StoredCredentials, read_credentials
from cursorkit.secrets.gitleaks import read_gitleaks
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.patterns import is_slow
from cursorkit.secrets.scan import SecretScanner, SecretSighting
from cursorkit.secrets.user_rules import UserRules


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
