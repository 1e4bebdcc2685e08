"""Gathers what the HTML report shows, and saves the page."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from cursorkit.chats.profile import Profile
from cursorkit.commands.audit.examine import audit_with
from cursorkit.commands.audit.model import Audit
from cursorkit.commands.doctor.diagnosis import diagnose
from cursorkit.commands.doctor.findings import Diagnosis
from cursorkit.commands.inventory import Inventory, take_inventory
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.format.model import Conversation
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.survey import survey_secrets
from cursorkit.sources.layout import Layout
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories

MARK = '<!DOCTYPE html>\n<html lang="en" data-format="cursorkit.report/'
"""How every report begins, before its version. No other file is ever replaced."""

_LONGEST_PROMPT = 300


@dataclass(frozen=True)
class Report:
    """What the page shows. Except in `prompts` and `audit`, texts have yet to pass `mask`."""

    made_at: datetime
    inventory: Inventory
    chats: list[Conversation]
    locations: dict[str, str | None]
    """By chat id."""
    prompts: dict[str, str] | None
    diagnosis: Diagnosis
    audit: Audit | None
    warnings: list[str]
    unreadable: int
    mask: Masker


@dataclass(frozen=True)
class SavedReport:
    """The HTML file that was written."""

    path: Path
    bytes: int
    conversations: int
    workspaces: int
    findings: int
    audit: bool


def gather_report(
    profile: Profile,
    *,
    audit: bool = False,
    prompts: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> Report:
    """Secrets are looked for even without `audit`, to keep them out of titles and paths."""
    with survey_secrets(profile, rules) as survey, _without_derived_titles(profile, unless=prompts):
        inventory = take_inventory(profile)
        chats = list(map(replace, profile.conversations()))
        diagnosis = diagnose(profile)
        first_prompts = _first_prompts(profile, chats, survey.mask) if prompts else None
        audited = audit_with(survey, profile) if audit else None
    return Report(
        made_at=datetime.now(UTC),
        inventory=inventory,
        chats=chats,
        locations={chat.id: profile.catalog.display(chat.location) for chat in chats},
        prompts=first_prompts,
        diagnosis=diagnosis,
        audit=audited,
        warnings=profile.warnings.messages,
        unreadable=len(profile.warnings.unreadable),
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
        messages = profile.messages(chat) if chat.messages else ()
        if text := next((m.text for m in messages if m.role == "user" and m.text), None):
            found[chat.id] = mask.excerpt(text, _LONGEST_PROMPT)
        profile.progress("Reading prompts", done, len(chats))
    return found


def check_destination(layout: Layout, file: Path) -> None:
    require_output_directory(layout, file.parent)
    if file.is_dir():
        cause = "is a directory"
    elif os.path.lexists(file) and not _is_report(file):
        cause = "exists, and is not a report that cursorkit wrote"
    else:
        return
    raise CursorkitError(f"{file} {cause}. Name another file, such as ~/cursor-report.html.")


def _is_report(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(MARK)) == MARK.encode()


def save_report(layout: Layout, file: Path, report: Report, page: Iterable[str]) -> SavedReport:
    """The file is owner-only, and appears whole or not at all."""
    check_destination(layout, file)
    try:
        make_private_directories(file.parent)
        with (
            disk.atomic_write(file, private=True) as written,
            written.temporary.open("w", encoding="utf-8", newline="\n") as opened,
        ):
            opened.writelines(page)
    except OSError as error:
        raise CursorkitError(f"Can't write {file}. {explain_os_error(error)}") from error
    return SavedReport(
        path=file,
        bytes=file.stat().st_size,
        conversations=len(report.chats),
        workspaces=len(report.inventory.workspaces),
        findings=len(report.diagnosis.findings),
        audit=report.audit is not None,
    )
