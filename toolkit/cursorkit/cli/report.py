import os
from pathlib import Path

import click

from cursorkit.cli.common import Run, data_command
from cursorkit.jobs.report import SavedReport, check_destination, gather_report, save_report
from cursorkit.render.report import render_report
from cursorkit.render.text import one_line
from cursorkit.wording import count, size


@data_command("report", example="cursorkit report ~/cursor-report.html --audit", result=SavedReport)
@click.argument("file", type=click.Path(readable=False))
@click.option("--audit", is_flag=True, help="Add secrets, commands, files and permissions.")
@click.option("--prompts", is_flag=True, help="Add the beginning of each chat's first prompt.")
def command(run: Run, file: str, audit: bool, prompts: bool) -> None:
    """Write one self-contained HTML page about the data, to read offline or hand over.

    It holds no message text unless you ask for it, and secrets are masked. FILE is replaced only
    if it is an earlier report.
    """
    path = Path(os.path.abspath(os.path.expanduser(file)))
    with run.open() as profile:
        check_destination(profile.layout, path)
        report = gather_report(profile, audit=audit, prompts=prompts)
    # Only now is it known that a database read in place stayed the same.
    saved = save_report(profile.layout, path, report, render_report(report))
    run.finish(
        saved,
        lambda: (
            f"Wrote {one_line(str(path))} ({size(saved.bytes)}): "
            f"{count(saved.conversations, 'chat')}, {count(saved.workspaces, 'workspace')}, "
            f"{count(saved.findings, 'finding')}."
        ),
    )
