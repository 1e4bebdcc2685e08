from functools import partial

import click

from cursorkit.change.preview import Preview
from cursorkit.change.undo import plan_abandonment, plan_undo
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options


@data_command("undo", example="cursorkit undo", result=Preview)
@click.argument("operation", required=False)
@click.option(
    "--abandon",
    is_flag=True,
    help="Change no data, and give up an operation that can be neither finished nor undone.",
)
@write_options
def command(run: Run, options: WriteOptions, operation: str | None, abandon: bool) -> None:
    """Take back the latest change, or the OPERATION that `log` lists.

    Chats and messages that were added since are kept. The preview names what can't be reverted
    exactly.
    """
    plan = plan_abandonment if abandon else partial(plan_undo, dry_run=options.dry_run)
    run_write_command(run, options, lambda profile: plan(profile, operation))
