"""Learns every secret in a profile, so that a job can keep them all out of its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cursorkit.errors import CursorkitError
from cursorkit.jobs.secrets.masking import Masker
from cursorkit.jobs.secrets.scan import Scanner, Sighting
from cursorkit.jobs.secrets.stored import StoredCredentials, read_credentials
from cursorkit.profile import Profile


@dataclass(frozen=True)
class Survey:
    sightings: list[Sighting]
    credentials: StoredCredentials
    mask: Masker
    rows: int
    files: int


@contextmanager
def survey_secrets(profile: Profile) -> Iterator[Survey]:
    """On the way out, the profile's warnings and any error's message are masked as well."""
    mask = Masker()
    try:
        scanner = Scanner(profile)
        scanner.scan()
        credentials = read_credentials(profile)
        mask = Masker({each.hit.value for each in scanner.sightings} | credentials.values)
        yield Survey(scanner.sightings, credentials, mask, scanner.rows, scanner.files)
    except CursorkitError as error:
        error.args = (mask(str(error)),)
        raise
    finally:
        profile.warnings.rewrite(mask)
