"""Defines the `doctor` command, which finds out where chats went and how to get them back."""

import click

from cursorkit.cli.findings import render_diagnosis
from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.doctor.diagnosis import diagnose
from cursorkit.commands.doctor.findings import Diagnosis, FindingKind

search_option = click.option(
    "--search",
    metavar="DIR",
    multiple=True,
    type=click.Path(readable=False),
    help="Also look for moved folders under DIR. May be repeated.",
)


@data_command("doctor", example="cursorkit doctor --search ~/work", result=Diagnosis)
@search_option
@click.option(
    "--deep", is_flag=True, help="Also check every page, every message and the agent's memory."
)
@click.option(
    "--verbose", "-v", is_flag=True, help="Give each finding its evidence and its own command."
)
def command(run: Run, search: tuple[str, ...], deep: bool, verbose: bool) -> None:
    """Find out where chats went, and print the command that brings them back.

    It changes nothing. It exits with 4 if it finds a problem.
    """
    with run.open() as profile:
        diagnosis = diagnose(profile, search=search, deep=deep)
    problems = any(finding.kind is not FindingKind.BUSY for finding in diagnosis.findings)
    run.finish(diagnosis, lambda: render_diagnosis(diagnosis, verbose=verbose), problems=problems)
