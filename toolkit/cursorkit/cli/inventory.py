import click

from cursorkit.cli.common import Run, data_command, format_option
from cursorkit.commands.inventory import Inventory, take_inventory
from cursorkit.output.inventory import render_inventory


@data_command("inventory", example="cursorkit inventory --all", result=Inventory)
@format_option("csv", "markdown")
@click.option("--all", "everything", is_flag=True, help="Show every table, and every row of each.")
@click.option(
    "--deep", is_flag=True, help="Check every message for formats that are not understood."
)
@click.option("--space", is_flag=True, help="Read every row, to say what each chat keeps alive.")
def command(run: Run, form: str, everything: bool, deep: bool, space: bool) -> None:
    """Show what the data holds: databases, key types, conversations and workspaces."""
    with run.open() as profile:
        inventory = take_inventory(profile, deep=deep, space=space)
    doctor = run.suggest("doctor")
    run.finish(
        inventory, lambda: render_inventory(inventory, form, everything=everything, doctor=doctor)
    )
