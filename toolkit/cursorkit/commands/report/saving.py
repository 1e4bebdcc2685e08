"""Saves the page."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.commands.audit.model import Severity
from cursorkit.commands.report.gathering import Report
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.sources.layout import Layout
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories

MARK = '<!DOCTYPE html>\n<html lang="en" data-format="cursorkit.report/'
"""How every report begins, before its version. No other file is ever replaced."""


@dataclass(frozen=True)
class SavedReport:
    """The HTML file that was written."""

    path: Path
    bytes: int
    conversations: int
    workspaces: int
    findings: int
    audit: bool
    users: int = 1
    audit_findings: dict[str, int] = field(default_factory=dict)
    """By severity. `findings` counts the doctor's."""
    verified: bool | None = None
    """None if there were no checksums and no expected digest to check the data against."""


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


def save_report(file: Path, report: Report, page: Iterable[str]) -> SavedReport:
    """The file is owner-only, and appears whole or not at all."""
    for user in report.users:
        check_destination(user.layout, file)
    try:
        make_private_directories(file.parent)
        with (
            disk.atomic_write(file, private=True) as written,
            written.temporary.open("w", encoding="utf-8", newline="\n") as opened,
        ):
            opened.writelines(page)
    except OSError as error:
        raise CursorkitError(f"Can't write {file}. {explain_os_error(error)}") from error
    users = report.users
    audits = [each.audit for each in users if each.audit]
    numbers = Counter(each.severity for audit in audits for each in audit.findings)
    return SavedReport(
        path=file,
        bytes=file.stat().st_size,
        conversations=sum(len(each.chats) for each in users),
        workspaces=sum(len(each.inventory.workspaces) for each in users),
        findings=sum(len(each.diagnosis.findings) for each in users),
        audit=bool(audits),
        users=len(users),
        audit_findings={each.value: numbers[each] for each in Severity if audits},
        verified=report.is_verified,
    )
