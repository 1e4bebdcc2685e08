"""The report as one HTML page that needs nothing else."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator
from datetime import datetime
from importlib import resources
from typing import NamedTuple

from markupsafe import Markup

from cursorkit.chats.profile import Profile
from cursorkit.commands.report import (
    Report,
    SavedReport,
    check_destination,
    gather_report,
    save_report,
)
from cursorkit.output import report_charts, report_tables
from cursorkit.output.audit_sections import Section, audit_sections
from cursorkit.output.tables import Cell
from cursorkit.output.text import escape_controls, html_environment
from cursorkit.secrets.masking import Masker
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


def render_report(report: Report) -> Iterator[str]:
    inventory, mask = report.inventory, report.mask
    environment = html_environment(finalize=lambda v: escape_controls(v) if type(v) is str else v)
    environment.filters.update(
        mask=lambda value: mask(str(value)),
        cell=lambda cell: _shown(cell, mask),
        column_classes=_column_classes,
        count=count,
        size=size,
        slug=lambda title: title.lower().replace(" ", "-"),
        timestamp=timestamp,
    )
    style, script = _asset("report.css"), _asset("report.js")
    projects = [
        (_project_name(mask(each.location or each.id)), each.bytes) for each in inventory.workspaces
    ]
    projects.append(("(no workspace)", sum(c.bytes for c in report.chats if not c.workspace_id)))
    started = (chat.created_at or chat.updated_at for chat in report.chats if chat.messages)
    return environment.get_template("report.html").generate(
        report=report,
        inventory=inventory,
        version=__version__,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}; base-uri 'none'; form-action 'none'",
        rows_at_first=ROWS_AT_FIRST,
        most_warnings=_MOST_WARNINGS,
        key_bars=report_charts.size_bars((mask(k.family), k.bytes) for k in inventory.key_types),
        project_bars=report_charts.size_bars(projects),
        state_arcs=list(report_charts.state_arcs(inventory.conversations)),
        activity=report_charts.activity(started),
        tables=[report_tables.workspace_table(inventory), report_tables.chat_table(report)],
        audit_tables=list(audit_sections(report.audit, with_sources=True)) if report.audit else [],
        source_tables=[
            report_tables.source_table(inventory),
            report_tables.key_type_table(inventory),
        ],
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


def _shown(cell: Cell, mask: Masker) -> _Shown:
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
        if isinstance(first, int | datetime):
            classes.append("number" if isinstance(first, int) else "time")
        elif header in ("Id", "Fingerprint", "Message", "Member", "Source", "Where"):
            classes.append("id")
        elif header in ("State", "Status", "Kind", "Outcome", "Risk", "Role", "Mode"):
            classes.append("word")
        else:
            classes.append("code" if header == "Command" else "")
    return classes


def write_report(
    profile: Profile,
    file: str | os.PathLike[str],
    *,
    audit: bool = False,
    prompts: bool = False,
    rules: str | os.PathLike[str] | None = None,
) -> SavedReport:
    """Write one self-contained HTML page. Only an earlier report is ever replaced."""
    path = absolute_path(file)
    check_destination(profile.layout, path)
    report = gather_report(profile, audit=audit, prompts=prompts, rules=rules)
    profile.reader.check_unchanged()
    return save_report(profile.layout, path, report, render_report(report))
