"""The report as one HTML page that needs nothing else."""

import base64
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from importlib import resources
from typing import NamedTuple

from markupsafe import Markup

from cursorkit.chats.profile import Profile
from cursorkit.chats.users import as_profiles
from cursorkit.commands.audit.model import AuditFinding
from cursorkit.commands.report.gathering import Report, ReportOptions, UserReport, gather_report
from cursorkit.commands.report.saving import SavedReport, check_destination, save_report
from cursorkit.output import report_charts, report_tables
from cursorkit.output.audit_findings import gravity, in_order
from cursorkit.output.audit_sections import Section, audit_sections
from cursorkit.output.chat_parts import UNTITLED
from cursorkit.output.snapshot import verdict
from cursorkit.output.tables import Cell
from cursorkit.output.text import escape_controls, html_environment, whose
from cursorkit.system.native import absolute_path
from cursorkit.text.wording import count, size, timestamp
from cursorkit.version import __version__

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
        findings=report_tables.finding_table(report),
        hashes=report_tables.hash_table(report),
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
            "keys": report_charts.size_bars(
                (shown(k.family), k.bytes) for k in inventory.key_types
            ),
            "projects": report_charts.size_bars(projects),
            "states": list(report_charts.state_arcs(inventory.conversations)),
            "activity": report_charts.activity(started),
        },
        tables=[
            report_tables.workspace_table(inventory),
            report_tables.chat_table(user),
            *report_tables.space_tables(inventory.space),
            *(audit_sections(audit, with_sources=True) if audit else ()),
        ],
        source_tables=[
            report_tables.source_table(inventory),
            report_tables.key_type_table(inventory),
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
    if isinstance(cell, report_tables.Size):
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
        if isinstance(first, int | datetime | report_tables.Instant):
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
