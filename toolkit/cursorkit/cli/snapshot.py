"""Defines the `snapshot` command, and formats what it and `verify` print."""

import re
from collections.abc import Iterator

import click

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.snapshot.capture import Snapshot, take_snapshot
from cursorkit.output.text import describe_verification, one_line
from cursorkit.sources.verification import Verification
from cursorkit.text.wording import command_line, count, first_few, size


def render_snapshot(snapshot: Snapshot) -> Iterator[str]:
    """Yields what a new snapshot holds, its digest, and the command to verify it later."""
    amount = f"{count(snapshot.files, 'file')} ({size(snapshot.bytes)})"
    yield one_line(f"Captured {amount} from {snapshot.source} in {snapshot.directory}")
    if snapshot.partial:
        lost = sum(skipped.is_loss for skipped in snapshot.skipped)
        yield f"The snapshot is PARTIAL: it leaves out {count(lost, 'path')} that may hold chats."
    yield from _custody_lines(snapshot)
    yield "It holds Cursor's credentials and whatever was pasted into chats. Keep it private."
    yield f"Manifest SHA-256: {snapshot.manifest_sha256}"
    yield "Keep that digest elsewhere. To check the snapshot later:"
    yield one_line(
        f"  {command_line('verify', snapshot.directory, '--expect', snapshot.manifest_sha256)}"
    )


def _custody_lines(snapshot: Snapshot | Verification) -> Iterator[str]:
    """Yields a snapshot's case, examiner, user and host, and what it leaves out on purpose."""
    facts = {
        "Case": snapshot.case,
        "Examiner": snapshot.examiner,
        "Data of": snapshot.subject_user,
        "Data from": snapshot.subject_host,
    }
    yield from (one_line(f"{name}: {value}") for name, value in facts.items() if value)
    if snapshot.not_collected:
        names = dict.fromkeys(
            re.split(r"[/\\]", item.source)[-1] for item in snapshot.not_collected
        )
        yield one_line(f"Not collected, on purpose: {first_few(names, 6)} (--json says why).")


def render_verification(result: Verification) -> Iterator[str]:
    """Yields the problems that `verify` found, its verdict, and where the data came from."""
    for problem in result.problems:
        yield one_line(f"{problem.kind.value:<10}  {problem.path} ({problem.detail})")
    yield one_line(describe_verification(result))
    yield one_line(
        f"{'Begun' if result.is_archive else 'Taken'} {result.taken_at[:19]}Z on {result.host}."
    )
    yield from _custody_lines(result)
    for skipped in result.skipped:
        yield one_line(f"Left out when it was taken: {skipped.source}: {skipped.reason}.")
    yield f"{'Database' if result.is_archive else 'Manifest'} SHA-256: {result.manifest_sha256}"


@data_command("snapshot", example="cursorkit snapshot ~/cursor-before-update", result=Snapshot)
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option("--case", metavar="TEXT", help="The case's name or number, for the manifest.")
@click.option("--examiner", metavar="NAME", help="Who takes the snapshot, for the manifest.")
def command(run: Run, directory: str, case: str | None, examiner: str | None) -> None:
    """Copy all chat data and the agent's configuration into DIR, a new or empty directory, with a
    manifest and checksums.

    Cursor may be running. Every reading command takes the snapshot as --data. It holds Cursor's
    credentials, so only you can read it. Of a disk with several users, it takes them all.
    """
    with run.open_every_user() as profiles:
        snapshot = take_snapshot(profiles, directory, case=case, examiner=examiner)
    run.finish(snapshot, lambda: render_snapshot(snapshot))
