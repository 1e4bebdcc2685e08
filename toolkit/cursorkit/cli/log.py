from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.log import OperationLog, read_log
from cursorkit.output.tables import Table
from cursorkit.output.text import with_tilde


def _render(log: OperationLog) -> str:
    if not log.operations:
        return "cursorkit has made no change to this data."
    rows = [
        (
            each.id.partition("-")[0].lstrip("0"),
            each.started_at,
            each.status,
            with_tilde(each.summary or ""),
        )
        for each in log.operations
    ]
    return Table(("Operation", "Time (UTC)", "Status", "What"), rows, ["What"]).render()


@data_command("log", example="cursorkit log", result=OperationLog)
def command(run: Run) -> None:
    """List the changes that cursorkit made to this data, newest first."""
    with run.open() as profile:
        log = read_log(profile)
    run.finish(log, lambda: _render(log))
