"""Checks data that cursorkit itself stored, before anything is concluded from it."""

from dataclasses import replace
from pathlib import Path

from cursorkit.archives.reading import verify_archive
from cursorkit.chats.profile import Profile
from cursorkit.sources.layout import DataKind
from cursorkit.sources.verification import Verification, verify_snapshot
from cursorkit.text.wording import count, some


def verify_data(profile: Profile) -> Verification | None:
    """None unless it is a snapshot or an archive. A failure is also a warning."""
    layout = profile.layout
    verify = {DataKind.SNAPSHOT: verify_snapshot, DataKind.ARCHIVE: verify_archive}.get(layout.kind)
    if verify is None:
        return None
    result = verify(layout.root, profile.progress)
    result = replace(result, directory=Path(layout.as_given(str(result.directory))))
    if not result.ok:
        problems = some(f"{each.path} ({each.kind.value})" for each in result.problems)
        profile.warnings.add(
            f"{result.directory} FAILED verification, with {count(len(result.problems), 'problem')}"
            f": {problems}. What follows may not be what was captured."
        )
    return result
