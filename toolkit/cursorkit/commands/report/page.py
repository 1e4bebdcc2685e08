"""Writes the report as one HTML page that needs nothing else."""

import base64
import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from cursorkit.chats.profile import Profile, as_profiles
from cursorkit.commands.audit.model import AuditFinding, Severity
from cursorkit.commands.audit.sections import Section, audit_sections, gravity, in_order
from cursorkit.commands.report.gathering import Report, ReportOptions, UserReport, gather_report
from cursorkit.commands.report.tables import (
    Instant,
    Size,
    activity,
    chat_table,
    finding_table,
    hash_table,
    key_type_table,
    size_bars,
    source_table,
    space_tables,
    state_arcs,
    workspace_table,
)
from cursorkit.errors import CursorkitError, explain_os_error
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.tables import Cell
from cursorkit.output.text import escape_controls, html_environment, verdict, whose
from cursorkit.sources.layout import Layout
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path
from cursorkit.text.wording import count, size, timestamp
from cursorkit.version import __version__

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


ROWS_AT_FIRST = 25
_MOST_WARNINGS = 200
_LAST_SEGMENT = re.compile(r"[^/\\]+(?=[/\\]?$)")


class _Shown(NamedTuple):
    text: str
    order: int | None = None
    """What to sort by, where the text won't do."""


class _UserPage(NamedTuple):
    """One user's part of the page."""

    of: UserReport
    name: str
    suffix: str
    """Makes the ids of its sections its own."""
    shown: Callable[[object], str]
    charts: dict[str, object]
    tables: list[Section]
    source_tables: list[Section]
    stories: list[tuple[str, list[AuditFinding]]]
    may_advise: bool
    """Evidence is not to be repaired."""


def render_report(report: Report) -> Iterator[str]:
    environment = html_environment(finalize=lambda v: escape_controls(v) if type(v) is str else v)
    environment.filters.update(
        cell=_shown,
        column_classes=_column_classes,
        count=count,
        size=size,
        slug=lambda title: title.lower().replace(" ", "-"),
        timestamp=timestamp,
        verdict=verdict,
    )
    style, script = _asset("report.css"), _asset("report.js")
    users = sorted(
        report.users, key=lambda each: gravity(each.audit.findings if each.audit else [])
    )
    pages = [_user_page(each, f"-{n}" if n > 1 else "") for n, each in enumerate(users, 1)]
    return environment.get_template("report.html").generate(
        report=report,
        pages=pages,
        is_audit=users[0].audit is not None,
        version=__version__,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}; base-uri 'none'; form-action 'none'",
        rows_at_first=ROWS_AT_FIRST,
        most_warnings=_MOST_WARNINGS,
        findings=finding_table(report),
        hashes=hash_table(report),
    )


def _user_page(user: UserReport, suffix: str) -> _UserPage:
    inventory, layout, audit = user.inventory, user.layout, user.audit

    def shown(value: object) -> str:
        return user.mask(layout.as_given(str(value)))

    projects = [
        (_project_name(shown(each.location or each.id)), each.bytes)
        for each in inventory.workspaces
    ]
    projects.append(("(no workspace)", sum(c.bytes for c in user.chats if not c.workspace_id)))
    started = (chat.created_at or chat.updated_at for chat in user.chats if chat.messages)
    titles = {chat.id: chat.title for chat in user.chats}
    stories = in_order(audit.findings if audit else [], with_minor=True)
    return _UserPage(
        user,
        shown(whose(inventory.user, inventory.host)),
        suffix,
        shown,
        charts={
            "keys": size_bars((shown(k.family), k.bytes) for k in inventory.key_types),
            "projects": size_bars(projects),
            "states": list(state_arcs(inventory.conversations)),
            "activity": activity(started),
        },
        tables=[
            workspace_table(inventory),
            chat_table(user),
            *space_tables(inventory.space),
            *(audit_sections(audit, with_sources=True) if audit else ()),
        ],
        source_tables=[
            source_table(inventory),
            key_type_table(inventory),
        ],
        stories=[
            (shown(f"{titles.get(chat_id or '') or UNTITLED} ({chat_id})"), steps)
            for chat_id, steps in stories.items()
        ],
        may_advise=not (layout.is_frozen or layout.is_evidence or (audit and not layout.is_own)),
    )


def _asset(name: str) -> Markup:
    file = resources.files("cursorkit.output") / "templates" / name
    return Markup(file.read_text(encoding="utf-8"))


def _digest(text: str) -> str:
    """So that the browser runs our own style and script, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _project_name(location: str) -> str:
    match = _LAST_SEGMENT.search(location[-200:])
    return match[0] if match else location


def _shown(cell: Cell, mask: Callable[[str], str]) -> _Shown:
    if isinstance(cell, Size):
        return _Shown(size(cell), int(cell))
    if isinstance(cell, int):
        return _Shown(f"{cell:,}", cell if cell >= 1000 else None)
    if isinstance(cell, datetime):
        return _Shown(timestamp(cell)[:16].replace("T", " "))
    return _Shown("" if cell is None else mask(str(cell)))


def _column_classes(section: Section) -> list[str]:
    classes = []
    for index, header in enumerate(section.headers):
        first = next((row[index] for row in section.rows if row[index] is not None), None)
        if isinstance(first, int | datetime | Instant):
            classes.append("number" if isinstance(first, int) else "time")
        elif header in ("Id", "Fingerprint", "Message", "Member", "Source", "Where", "SHA-256"):
            classes.append("id")
        elif header in (
            "State",
            "Status",
            "Kind",
            "Outcome",
            "Risk",
            "Role",
            "Mode",
            "Severity",
            "User",
            "Host",
        ):
            classes.append("word")
        else:
            classes.append("code" if header == "Command" else "")
    return classes


def write_report(
    profile: Profile | Sequence[Profile],
    file: str | os.PathLike[str],
    *,
    audit: bool = False,
    prompts: bool = False,
    space: bool = False,
    rules: str | os.PathLike[str] | None = None,
    case: str | None = None,
    examiner: str | None = None,
    expect: str | None = None,
) -> SavedReport:
    """Write one self-contained HTML page, of one user or several. It replaces only a report.

    `case` and `examiner` default to a snapshot's. `expect` is the digest, kept elsewhere, of the
    snapshot, archive or packed file.
    """
    path, profiles = absolute_path(file), as_profiles(profile)
    for each in profiles:
        check_destination(each.layout, path)
    options = ReportOptions(audit, prompts, space, rules, case, examiner, expect)
    report = gather_report(profiles, options)
    for each in profiles:
        each.reader.check_unchanged()
    return save_report(path, report, render_report(report))
