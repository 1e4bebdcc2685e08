"""Whose data a profile is, and how one job covers several users."""

import getpass
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from cursorkit.chats.profile import Profile
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError

UNKNOWN = "unknown"

_Result = TypeVar("_Result")


class Subject(NamedTuple):
    user: str
    host: str


def subject_of(profile: Profile) -> Subject:
    """Only this user's own Cursor takes its names from this machine."""
    layout = profile.layout
    if layout.is_own:
        return Subject(account_name() or UNKNOWN, socket.gethostname())
    home = None if layout.user else profile.catalog.folders.home
    return Subject(layout.user or (home.name if home else UNKNOWN), layout.host or UNKNOWN)


def account_name() -> str | None:
    """Of whoever runs cursorkit."""
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):
        return None


def as_profiles(profiles: Profile | Sequence[Profile]) -> Sequence[Profile]:
    return [profiles] if isinstance(profiles, Profile) else profiles


def for_each_user(
    profiles: Sequence[Profile], job: Callable[[Profile], _Result]
) -> list[tuple[Profile, _Result]]:
    """A user for whom it fails is left out, with a warning. It raises only if it fails for all."""
    if len(profiles) == 1:
        return [(profiles[0], job(profiles[0]))]
    results, errors = [], []
    for profile in profiles:
        layout = profile.layout
        try:
            results.append((profile, job(profile)))
            profile.reader.check_unchanged()
        except DataChangedError:
            raise
        except CursorkitError as error:
            errors.append(error)
            warning = f"Left out {layout.owner_name}: {str(error).splitlines()[0]}"
            warning = warning.removesuffix(" Nearest:").removesuffix(" The nearest known paths:")
            if isinstance(error, UnreadableError):
                profile.warnings.add_unreadable(layout.root, warning)
            else:
                profile.warnings.add(warning)
        profile.forget()  # or the copies of all users would have to fit at once
    if not results:
        raise errors[0]
    return results
