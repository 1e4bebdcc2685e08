import click

from cursorkit.change.preview import Preview
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.writing import Consent, carry_out, write_options
from cursorkit.jobs.migrate.command import plan_migration


@data_command("migrate", example="cursorkit migrate ~/code/app ~/code/shop", result=Preview)
@click.argument("old", required=False)
@click.argument("new", required=False)
@click.option("--move-folder", is_flag=True, help="Rename the folder too. One volume only.")
@write_options
def command(run: Run, consent: Consent, old: str, new: str, move_folder: bool) -> None:
    """Make chats follow a folder that was renamed or moved from OLD to NEW."""
    carry_out(run, consent, lambda p: plan_migration(p, old, new, move_folder=move_folder))
