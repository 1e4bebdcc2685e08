"""Learns every secret in a profile, so that a job can keep them all out of its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError
from cursorkit.format.stored_credentials import StoredCredentials, read_credentials
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.patterns import is_slow
from cursorkit.secrets.scan import SecretScanner, SecretSighting


@dataclass(frozen=True)
class SecretSurvey:
    sightings: list[SecretSighting]
    credentials: StoredCredentials
    mask: Masker
    rows: int
    files: int


@contextmanager
def survey_secrets(profile: Profile) -> Iterator[SecretSurvey]:
    """On the way out, the profile's warnings and any error's message are masked as well."""
    mask = Masker()
    if is_slow():
        profile.warnings.add("google-re2 is not installed, so looking for secrets is slow.")
    try:
        scanner = SecretScanner(profile)
        scanner.scan()
        credentials = read_credentials(
            profile.layout, profile.catalog.databases, profile.reader.open, profile.warnings
        )
        mask = Masker({each.hit.value for each in scanner.sightings} | credentials.values)
        yield SecretSurvey(scanner.sightings, credentials, mask, scanner.rows, scanner.files)
    except CursorkitError as error:
        error.args = (mask(str(error)),)
        raise
    finally:
        profile.warnings.rewrite(mask)
