"""Defines the `log` command, which lists the changes that cursorkit made."""

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.log import OperationLog, read_log
from cursorkit.output.tables import Table
from cursorkit.output.text import with_tilde
from cursorkit.text.dates import Clock


def _render_log(log: OperationLog, clock: Clock) -> str:
    """Returns a table of the operations in the log, or a sentence if there are none."""
    if not log.operations:
        return "cursorkit has made no change to this data."
    rows = [
        (
            operation.id.partition("-")[0].lstrip("0"),
            clock.minute(operation.started_at) if operation.started_at else None,
            operation.status,
            with_tilde(operation.summary or ""),
        )
        for operation in log.operations
    ]
    return Table(("Operation", f"Time ({clock.name})", "Status", "What"), rows, ["What"]).render()


@data_command("log", example="cursorkit log", result=OperationLog)
def command(run: Run) -> None:
    """List the changes that cursorkit made to this data, newest first."""
    with run.open() as profile:
        log = read_log(profile)
    run.finish(log, lambda: _render_log(log, run.clock))
