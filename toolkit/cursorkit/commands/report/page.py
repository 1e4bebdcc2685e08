"""Renders the report as one self-contained HTML page, and saves it."""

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
from cursorkit.commands.audit.model import Severity
from cursorkit.commands.audit.sections import (
    PreciseTime,
    Section,
    severity_sort_key,
)
from cursorkit.commands.report.case import MAX_STORIES
from cursorkit.commands.report.gathering import Report, ReportOptions, UserReport, gather_report
from cursorkit.commands.report.tables import (
    Size,
    activity,
    audit_tables,
    change_table,
    chat_label,
    chat_table,
    database_table,
    finding_table,
    hash_table,
    key_type_table,
    size_bars,
    space_tables,
    state_arcs,
    workspace_table,
)
from cursorkit.errors import CursorkitError, UsageError, explain_os_error
from cursorkit.output.tables import Cell
from cursorkit.output.text import (
    describe_owner,
    describe_verification,
    escape_controls,
    html_environment,
)
from cursorkit.sources.layout import Layout
from cursorkit.sources.outputs import require_output_directory
from cursorkit.system import disk
from cursorkit.system.disk import make_private_directories
from cursorkit.system.files import absolute_path
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, size, timestamp
from cursorkit.version import __version__

_REPORT_SIGNATURE = '<!DOCTYPE html>\n<html lang="en" data-format="cursorkit.report/'
"""The start of every report, up to its version. Only a file that starts so is ever replaced."""
_INITIAL_ROWS = 25
"""The number of rows that a table shows until the reader asks for more."""
_MAX_WARNINGS = 200
_LAST_PATH_SEGMENT = re.compile(r"[^/\\]+(?=[/\\]?$)")
# Columns with these headers get the CSS classes `id` and `word`.
_ID_HEADERS = ("Id", "Fingerprint", "Message", "Member", "Source", "Where", "SHA-256")
_WORD_HEADERS = (
    "State", "Status", "Kind", "Outcome", "Risk", "Role", "Mode", "Severity", "User", "Host",
    "Change",
)  # fmt: skip

_OTHER_FORMATS = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".md", ".txt", ".csv", ".json", ".xlsx")


@dataclass(frozen=True)
class SavedReport:
    """Describes the HTML report that was written."""

    path: Path
    bytes: int
    conversations: int
    workspaces: int
    findings: int
    audit: bool
    users: int = 1
    audit_findings: dict[str, int] = field(default_factory=dict)
    """The number of audit findings of each severity. `findings` counts those of the doctor."""
    verified: bool | None = None
    """None if there were no checksums and no expected digest to check the data against."""
    is_complete: bool = True
    """False if the audit could not examine part of the data."""


class _FormattedCell(NamedTuple):
    """Holds a table cell as the page shows it."""

    text: str
    order: int | None = None
    """The number to sort the cell by, where its text would sort wrongly."""


class _UserPage(NamedTuple):
    """Holds what the templates need to render one user's part of the page."""

    of: UserReport
    """The data gathered about the user."""
    name: str
    suffix: str
    """Appended to the HTML ids of this user's sections, to keep them unique."""
    shown: Callable[[object], str]
    """Turns a value into text that is safe to show, with the user's secrets masked."""
    charts: dict[str, object]
    """Empty in a report with an audit."""
    tables: list[Section]
    changes: Section | None
    """The table of what differs from the snapshot that was given."""
    may_advise: bool
    """True if the page may suggest fixes. False for evidence, which must not be repaired."""


def check_destination(layout: Layout, file: Path) -> None:
    """Raises an error unless a report may be written to a path, replacing only an older report."""
    require_output_directory(layout, file.parent)
    if file.is_dir():
        cause = "is a directory"
    elif os.path.lexists(file) and not _is_report(file):
        cause = "exists, and is not a report that cursorkit wrote"
    else:
        return
    raise CursorkitError(f"{file} {cause}. Name another file, such as ~/cursor-report.html.")


def _is_report(file: Path) -> bool:
    """Returns whether a path is a regular file that starts as cursorkit's reports do."""
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(_REPORT_SIGNATURE)) == _REPORT_SIGNATURE.encode()


def save_report(file: Path, report: Report, page: Iterable[str]) -> SavedReport:
    """Writes a rendered page atomically to a file that only its owner can read, and sums it up."""
    users = report.users
    for user in users:
        check_destination(user.layout, file)
    try:
        make_private_directories(file.parent)
        with (
            disk.atomic_write(file, private=True) as written,
            written.temporary.open("w", encoding="utf-8", newline="\n") as opened,
        ):
            for chunk in page:
                users[0].secrets.leaks.require_none(to_bytes(chunk), file)
                opened.write(chunk)
    except OSError as error:
        raise CursorkitError(f"Can't write {file}. {explain_os_error(error)}") from error
    audits = [user.audit for user in users if user.audit]
    audit_findings = {}
    if audits:
        counts = Counter(finding.severity for audit in audits for finding in audit.findings)
        audit_findings = {severity.value: counts[severity] for severity in Severity}
    return SavedReport(
        path=file,
        bytes=file.stat().st_size,
        conversations=sum(len(user.chats) for user in users),
        workspaces=sum(len(user.inventory.workspaces) for user in users),
        findings=sum(len(user.diagnosis.findings) for user in users),
        audit=bool(audits),
        users=len(users),
        audit_findings=audit_findings,
        verified=report.is_verified,
        is_complete=all(audit.is_complete for audit in audits),
    )


def render_report(report: Report) -> Iterator[str]:
    """Renders a report as chunks of HTML, with the users who have the worst findings first."""
    environment = html_environment(
        finalize=lambda value: escape_controls(value) if type(value) is str else value
    )
    environment.filters.update(
        cell=_format_cell,
        chat_label=chat_label,
        precise_time=PreciseTime.of,
        column_classes=_column_classes,
        count=count,
        size=size,
        slug=lambda title: title.lower().replace(" ", "-"),
        timestamp=timestamp,
        describe_verification=describe_verification,
    )
    style = _read_asset("report.css")
    script = _read_asset("report.js")
    users = sorted(
        report.users, key=lambda user: severity_sort_key(user.audit.findings if user.audit else [])
    )
    pages = []
    for number, user in enumerate(users, 1):
        id_suffix = f"-{number}" if number > 1 else ""
        pages.append(_user_page(user, id_suffix))
    return environment.get_template("report.html").generate(
        report=report,
        pages=pages,
        is_audit=users[0].audit is not None,
        version=__version__,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_policy_hash(style)}; "
        f"script-src {_policy_hash(script)}; base-uri 'none'; form-action 'none'",
        rows_at_first=_INITIAL_ROWS,
        most_stories=MAX_STORIES,
        most_warnings=_MAX_WARNINGS,
        findings=finding_table(report),
        hashes=hash_table(report),
    )


def _user_page(user: UserReport, suffix: str) -> _UserPage:
    """Builds the charts and tables of one user's part of the page."""
    inventory = user.inventory
    layout = user.layout
    audit = user.audit

    def display(value: object) -> str:
        """Returns a value as masked text, with paths spelled as the caller gave them."""
        return user.mask(layout.as_given(str(value)))

    if audit:
        charts = {}
        tables = [*audit_tables(user, audit), chat_table(user)]
    else:
        charts = _charts(user, display)
        tables = [workspace_table(inventory), chat_table(user)]
    tables += space_tables(inventory.space)
    if not audit:
        tables += [database_table(inventory), key_type_table(inventory)]
    is_evidence = layout.is_frozen or layout.is_evidence or (audit and not layout.is_own)
    return _UserPage(
        of=user,
        name=display(describe_owner(inventory.user, inventory.host)),
        suffix=suffix,
        shown=display,
        charts=charts,
        tables=[table for table in tables if table.rows or table.legend],
        changes=change_table(user.changes) if user.changes else None,
        may_advise=not is_evidence,
    )


def _charts(user: UserReport, display: Callable[[object], str]) -> dict[str, object]:
    """Builds the charts of one user's space, chat states and activity."""
    inventory = user.inventory
    project_sizes = [
        (_project_name(display(workspace.location or workspace.id)), workspace.bytes)
        for workspace in inventory.workspaces
    ]
    unattributed_bytes = sum(chat.bytes for chat in user.chats if not chat.workspace_id)
    project_sizes.append(("(no workspace)", unattributed_bytes))
    key_sizes = ((display(key_type.family), key_type.bytes) for key_type in inventory.key_types)
    start_times = (chat.created_at or chat.updated_at for chat in user.chats if chat.messages)
    return {
        "keys": size_bars(key_sizes),
        "projects": size_bars(project_sizes),
        "states": list(state_arcs(inventory.conversations)),
        "activity": activity(start_times),
    }


def _read_asset(name: str) -> Markup:
    """Reads a stylesheet or a script from the templates folder, to be inlined unescaped."""
    file = resources.files("cursorkit.output") / "templates" / name
    return Markup(file.read_text(encoding="utf-8"))


def _policy_hash(text: str) -> str:
    """Returns the Content Security Policy hash that lets only this inline style or script run."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _project_name(location: str) -> str:
    """Returns the last segment of a workspace's path, as a short label for a chart."""
    match = _LAST_PATH_SEGMENT.search(location[-200:])
    return match[0] if match else location


def _format_cell(cell: Cell, mask: Callable[[str], str]) -> _FormattedCell:
    """Formats a table cell as a size, a number, a time to the minute, or masked text."""
    if isinstance(cell, Size):
        return _FormattedCell(size(cell), int(cell))
    if isinstance(cell, int):
        return _FormattedCell(f"{cell:,}", cell if cell >= 1000 else None)
    if isinstance(cell, datetime):
        return _FormattedCell(timestamp(cell)[:16].replace("T", " "))
    return _FormattedCell("" if cell is None else mask(str(cell)))


def _column_classes(section: Section) -> list[str]:
    """Returns the CSS class of each column of a table, chosen by its first value or its header."""
    classes = []
    for index, header in enumerate(section.headers):
        first_value = next((row[index] for row in section.rows if row[index] is not None), None)
        if isinstance(first_value, int):
            classes.append("number")
        elif isinstance(first_value, datetime | PreciseTime):
            classes.append("time")
        elif header in _ID_HEADERS:
            classes.append("id")
        elif header in _WORD_HEADERS:
            classes.append("word")
        elif header == "Command":
            classes.append("code")
        else:
            classes.append("")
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
    recovered: str | os.PathLike[str] | None = None,
    since_snapshot: str | os.PathLike[str] | None = None,
) -> SavedReport:
    """Writes a self-contained HTML report on the data of one user or several.

    An existing file is replaced only if it is a report. `case` and `examiner` default to those
    that a snapshot recorded. `expect` is the digest, kept elsewhere, of the snapshot, archive or
    packed file. `recovered` is a directory made by `recover_rows`, and `since_snapshot` is earlier
    data to compare with. Each of these two implies `audit`.
    """
    path = absolute_path(file)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(
            f"A report is HTML, so it can't be {path.name}. Write {path.stem}.html. For a PDF, "
            "open that in a browser and print it."
        )
    profiles = as_profiles(profile)
    for user_profile in profiles:
        check_destination(user_profile.layout, path)
    audit = audit or recovered is not None or since_snapshot is not None
    options = ReportOptions(
        audit, prompts, space, rules, case, examiner, expect, recovered, since_snapshot
    )
    report = gather_report(profiles, options)
    for user_profile in profiles:
        user_profile.reader.check_unchanged()
    return save_report(path, report, render_report(report))
