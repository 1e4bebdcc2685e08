import click

from cursorkit.cli.common import Run, data_command, rules_option
from cursorkit.commands.report import SavedReport
from cursorkit.output.report import write_report
from cursorkit.output.text import one_line
from cursorkit.text.wording import count, size


@data_command("report", example="cursorkit report ~/cursor-report.html --audit", result=SavedReport)
@click.argument("file", type=click.Path(readable=False))
@click.option("--audit", is_flag=True, help="Add secrets, commands, files and permissions.")
@click.option("--prompts", is_flag=True, help="Add the beginning of each chat's first prompt.")
@rules_option
def command(run: Run, file: str, audit: bool, prompts: bool, rules: str | None) -> None:
    """Write one self-contained HTML page about the data, to read offline or hand over.

    It holds no message text unless you ask for it, and secrets are masked. FILE is replaced only
    if it is an earlier report.
    """
    with run.open() as profile:
        saved = write_report(profile, file, audit=audit, prompts=prompts, rules=rules)
    run.finish(
        saved,
        lambda: (
            f"Wrote {one_line(str(saved.path))} ({size(saved.bytes)}): "
            f"{count(saved.conversations, 'chat')}, {count(saved.workspaces, 'workspace')}, "
            f"{count(saved.findings, 'finding')}."
        ),
    )
