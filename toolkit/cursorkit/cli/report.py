"""Defines the `report` command, which writes one HTML page about the data."""

from collections.abc import Iterator
from typing import Any

import click

from cursorkit.cli.options import data_command, rules_option
from cursorkit.cli.run import Run
from cursorkit.commands.report.page import SavedReport, write_report
from cursorkit.output.text import one_line
from cursorkit.text.wording import count, size


@data_command("report", example="cursorkit report ~/cursor-report.html --audit", result=SavedReport)
@click.argument("file", type=click.Path(readable=False))
@click.option("--audit", is_flag=True, help="Open with an audit's findings, and add its tables.")
@click.option("--prompts", is_flag=True, help="Add the beginning of each chat's first prompt.")
@click.option(
    "--space", is_flag=True, help="Read every row, to say how much space each chat takes."
)
@click.option("--case", metavar="TEXT", help="The case's name or number. Default: a snapshot's.")
@click.option("--examiner", metavar="NAME", help="Who examines it. Default: a snapshot's.")
@click.option(
    "--expect",
    metavar="DIGEST",
    help="The SHA-256, kept elsewhere, of the snapshot or packed file. Exit with 4 if it fails.",
)
@click.option(
    "--recovered",
    metavar="DIR",
    type=click.Path(readable=False),
    help="Take in the rows that `recover` wrote to DIR. Implies --audit.",
)
@click.option(
    "--since-snapshot",
    metavar="DIR",
    type=click.Path(readable=False),
    help="Add what has changed since the snapshot in DIR. Implies --audit.",
)
@rules_option
def command(run: Run, file: str, **options: Any) -> None:
    """Write one self-contained HTML page about the data, to read offline or hand over.

    It holds no prompt or answer unless you ask for it, and secrets are masked. FILE is replaced
    only if it is an earlier report.
    """
    with run.open_every_user() as profiles:
        saved = write_report(profiles, file, **options)
    failed_expected_digest = options["expect"] is not None and not saved.verified
    # Finding nothing is no clean result unless everything was examined.
    is_partial = not (saved.is_complete or any(saved.audit_findings.values()))
    run.finish(
        saved, lambda: _summary_lines(saved), problems=failed_expected_digest, is_partial=is_partial
    )


def _summary_lines(saved: SavedReport) -> Iterator[str]:
    """Yields where the report was written, what it covers, and how verification went."""
    amounts = []
    if saved.users > 1:
        amounts.append(count(saved.users, "user"))
    amounts.append(count(saved.conversations, "chat"))
    amounts.append(count(saved.workspaces, "workspace"))
    if not saved.audit:
        amounts.append(f"{count(saved.findings, 'finding')} by doctor")
    yield f"Wrote {one_line(str(saved.path))} ({size(saved.bytes)}): {', '.join(amounts)}."
    if saved.audit:
        finding_counts = ", ".join(
            f"{number:,} {name}" for name, number in saved.audit_findings.items() if number
        )
        none = "None" if saved.is_complete else "none in what could be examined, which is not all"
        yield f"Findings: {finding_counts or none}."
    if saved.verified is not None:
        yield f"The data {'passed' if saved.verified else 'FAILED'} verification."
